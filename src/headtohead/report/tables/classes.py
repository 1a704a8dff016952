"""The tables about single classes and examples."""

from headtohead.report.findings import Findings, Metric
from headtohead.report.tables.model import Table, amounts, filled, names, scores

_RATE = Metric("rate", "rate", "rate")
_QUANTITIES = {
    "recall": "Recall by class (%)",
    "precision": "Precision by class (%)",
    "f1": "F1 by class (%)",
    "feature_norm": "Feature norm by class",
}


def per_class(findings: Findings, quantity: str) -> Table | None:
    arms = findings.having("per_class")
    values = {arm: [row.get(quantity) for row in rows] for arm, rows in arms.items()}
    scored = filled(
        amounts(arm, arm, column) if quantity == "feature_norm" else scores(arm, arm, _RATE, column)
        for arm, column in values.items()
    )
    if not scored:
        return None
    rows = next(iter(arms.values()))
    columns = [
        amounts("index", "#", range(len(rows))),
        names("class", "Class", (row["class"] for row in rows)),
        *filled([amounts("train_count", "Train", (row.get("train_count") for row in rows))]),
        amounts("support", "Test", (row.get("support") for row in rows)),
        *scored,
    ]
    caption = (
        "Means over seeds, beside each class's number of examples. A dash marks an undefined "
        "value. Figures use the number under # for a name that they cannot print."
    )
    return Table(_QUANTITIES[quantity], caption, columns, keys=2)


def confused(findings: Findings) -> Table:
    rows = [(arm, pair) for arm, pairs in findings.having("confused").items() for pair in pairs]
    columns = [
        names("arm", "Arm", (arm for arm, _ in rows)),
        names("class", "True class", (pair["class"] for _, pair in rows)),
        names("predicted", "Predicted", (pair["predicted"] for _, pair in rows)),
        amounts("count", "Examples", (pair["count"] for _, pair in rows)),
    ]
    return Table("Most confused pairs", "Test examples a seed, on average.", columns)


def disagreements(findings: Findings) -> Table:
    found = findings.results.get("disagreements") or {}
    columns = [
        names("arm", "Arm", found),
        amounts("only_arm", "Only the arm is right", (d["only_arm"] for d in found.values())),
        amounts(
            "only_baseline",
            f"Only {findings.baseline} is right",
            (d["only_baseline"] for d in found.values()),
        ),
    ]
    return Table("Where the arms disagree", "Test examples a seed, on average.", columns)


def disputed_examples(findings: Findings) -> Table:
    found = findings.results.get("disagreements") or {}
    rows = [(arm, example) for arm, each in found.items() for example in each.get("examples") or []]
    columns = [
        names("arm", "Arm", (arm for arm, _ in rows)),
        names("id", "Example", (example["id"] for _, example in rows)),
        names("class", "Class", (example["class"] for _, example in rows)),
        scores("arm_right", "Arm right (%)", _RATE, (e["arm_right"] for _, e in rows)),
        scores(
            "baseline_right", "Baseline right (%)", _RATE, (e["baseline_right"] for _, e in rows)
        ),
    ]
    caption = "The share of seeds in which each arm gets the example right."
    return Table("Examples that divide the arms most", caption, columns, keys=2)
