const byName = new Intl.Collator(undefined, { numeric: true }).compare;

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const cells = [...body.rows].map((row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => {
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x === undefined) return sign * byName(a.textContent, b.textContent);
    // Undefined values go last in both directions.
    if (x === "" || y === "") return (x === "") - (y === "");
    return sign * (x - y);
  });
  for (const cell of cells) body.append(cell.parentElement);
}

for (const heading of document.querySelectorAll("table.sorts th")) {
  const button = document.createElement("button");
  button.title = "Sort by this column";
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}
