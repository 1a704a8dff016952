"""The rows of CSV, TSV and JSON Lines files, as text."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from headtohead.data.limits import check_columns
from headtohead.data.problems import Problems
from headtohead.data.readers.numerals import looks_like_list, looks_numeric
from headtohead.data.readers.roles import plain_name
from headtohead.errors import InputError

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
_SAMPLE, _SAMPLE_CHARACTERS = 60, 2**20
_LONGEST_CELL = 2**27


@dataclass
class Sheet:
    names: list[str]  # empty where a column has no name
    rows: Iterator[Row]
    separator: str | None = None
    lists: set[str] = field(default_factory=set)
    empty_rows: list[int] = field(default_factory=list)  # those with separators but no values
    notes: list[str] = field(default_factory=list)


def read_delimited(
    file: IO[str], separator: str | None, expected: Collection[str], problems: Problems
) -> Sheet:
    """`expected` holds plain names that mark the header, as against a title above it."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = (_blank_if_noise(line) for line in file)
    start, characters = [], 0
    for line in islice(lines, 4 * _SAMPLE):
        start.append(line)
        characters += len(line)
        if characters > _SAMPLE_CHARACTERS and len(start) > 2:
            break
    if start and (told := re.match(r'"?sep=(.)"?[,;\s]*$', start[0], re.IGNORECASE)):
        separator, start[0] = separator or told[1], "\n"
    separator = "\t" if separator == "tab" else separator
    layouts = [_Layout.of(start, mark, expected) for mark in separator or ",;\t|"]
    layout = max(layouts, key=lambda layout: layout.score)
    if not separator and len(layout.header) == 1 and not layout.recognised:
        spaced = _Layout.of(start, " ", expected)
        layout = spaced if spaced.recognised else layout
    check_columns(len(layout.header), problems.source)
    _check_header(layout, problems)
    rows = _records(chain(start, lines), layout.separator, problems)
    filled = (number for number, cells in rows if any(map(str.strip, cells)))
    above = list(islice(filled, layout.place + 1))[:-1]
    names = [name.removeprefix("# ") for name in layout.header]
    notes = [f"Ignored the text above the header, up to row {above[-1]}."] if above else []
    sheet = Sheet(names, rows, layout.separator, notes=notes)
    sheet.rows = _fitted(rows, sheet, problems)
    return sheet


@dataclass(frozen=True)
class _Layout:
    """How the start of a file reads with one separator."""

    separator: str
    header: list[str]
    place: int  # among the rows that are not empty
    recognised: bool
    score: tuple[object, ...]

    @classmethod
    def of(cls, lines: list[str], separator: str, expected: Collection[str]) -> "_Layout":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        stripped = ([cell.strip() for cell in cells] for cells in reader)
        rows = list(islice(filter(any, stripped), _SAMPLE)) or [[]]
        filled = [sum(map(bool, cells)) for cells in rows]
        usual = Counter(reversed(filled)).most_common(1)[0][0]
        wide = [place for place, count in enumerate(filled) if 2 * count > usual] or [0]
        named = [p for p in wide if any(plain_name(c.lstrip("# ")) in expected for c in rows[p])]
        place = named[0] if named else next((p for p in wide if filled[p] >= usual - 1), 0)
        header = rows[place]
        agreeing = sum(len(cells) == len(header) for cells in rows[place:]) / len(rows[place:])
        score = (bool(named), len(header) > 1, agreeing > 0.5, -place, agreeing, len(header))
        return cls(separator, header, place, bool(named), score)


def _blank_if_noise(line: str) -> str:
    """Code fences, and DOS's end-of-file mark, are no rows."""
    return "\n" if line.startswith(("```", "\x1a")) else line


def _check_header(layout: _Layout, problems: Problems) -> None:
    names = [name for name in layout.header if name]
    if not names:
        raise InputError(f"{problems.source} is empty. Export the table again.")
    numbers = [name for name in names if looks_numeric(name) or looks_like_list(name)]
    counting = any(numbers == [str(n + i) for i in range(len(numbers))] for n in (0, 1))
    numeric = 2 * len(numbers) >= len(names) or not all(map(str.isdigit, numbers))
    if numeric and not counting and not layout.recognised:
        raise InputError(
            f"{problems.source} has no header: its first row holds numbers. Add a row that names "
            "the columns, with label for the class."
        )


def _records(lines: Iterable[str], separator: str, problems: Problems) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise InputError(
            f"Row {number + 1} of {problems.source} has a stray or unclosed quotation mark "
            f'({error}). Put the whole cell in quotes, and write "" for a quote inside it.'
        ) from None


def _fitted(rows: Iterator[Row], sheet: Sheet, problems: Problems) -> Iterator[Row]:
    """The `rows` that hold anything, each as wide as the header."""
    width = len(sheet.names)
    named = max(place for place, name in enumerate(sheet.names, 1) if name)
    ragged = []
    for number, cells in rows:
        if not any(map(str.strip, cells)):
            sheet.empty_rows += [number] if len(cells) >= named else []
        elif len(cells) < named or any(map(str.strip, cells[named:])):
            ragged.append(number)
        else:
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
    fix = "Give every row one cell for each named column, and quote cells that hold the separator."
    problems.add_rows(f"More or fewer cells than the header's {named}", np.array(ragged), fix)


def read_json(file: IO[str], problems: Problems) -> Sheet:
    """One object a line, or one array of objects. Keys that appear late extend `names`."""
    sheet = Sheet([], iter(()))
    sheet.rows = _json_rows(_json_objects(file, problems), sheet)
    return sheet


def _json_objects(file: IO[str], problems: Problems) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay text, so that the labels 1.10 and 1.1 stay apart.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    lines = (
        (number, line.strip())
        for number, line in enumerate(map(_blank_if_noise, file), 1)
        if line.strip() and not line.lstrip().startswith("//")
    )
    first = list(islice(lines, 1))
    values: Iterable[tuple[int, Any]]
    if first and first[0][1].startswith("["):
        whole = _parsed(decode, "\n".join(line for _, line in chain(first, lines)))
        values = enumerate(whole if isinstance(whole, list) else [None], 1)
    else:
        values = ((n, _parsed(decode, line.rstrip(","))) for n, line in chain(first, lines))
    faulty = []
    for number, value in values:
        if isinstance(value, dict):
            yield number, value
        else:
            faulty.append(number)
    fix = 'Write one object a line, as in {"label": "cat", "embedding": [0.1, 0.2]}.'
    problems.add_rows("No valid JSON object", np.array(faulty), fix)


def _parsed(decode: Any, text: str) -> Any:
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return None


def _json_rows(objects: Iterator[tuple[int, dict[str, Any]]], sheet: Sheet) -> Iterator[Row]:
    known: set[str] = set()
    for number, values in objects:
        sheet.names.extend(key for key in values if key not in known)
        known.update(values)
        sheet.lists.update(key for key, value in values.items() if isinstance(value, list))
        if values:
            yield number, [_json_cell(values.get(name)) for name in sheet.names]


def _json_cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").encode("utf-8", "backslashreplace").decode()
    if isinstance(value, list):
        joined = ",".join([item if type(item) is str else _json_cell(item) for item in value])
        nested = len(value) == 1 and isinstance(value[0], list)
        if nested or joined.count(",") < max(len(value), 1):
            return f"[{_json_cell(joined)}]"
    return json.dumps(value)
