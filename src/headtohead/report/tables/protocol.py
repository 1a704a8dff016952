"""The tables that show how each arm was defined, tuned and timed."""

from headtohead.report import digits
from headtohead.report.findings import Findings, Record, dig, setting_label
from headtohead.report.tables.model import (
    Cell,
    Column,
    Table,
    amounts,
    filled,
    names,
    prose,
    scores,
)
from headtohead.report.tables.outcome import settings_text


def arms(findings: Findings) -> Table | None:
    records = findings.arms.values()
    differences = [settings_text(arm.get("differences") or {}) for arm in records]
    described = filled(
        [
            prose("description", "What it is", map(_description, records)),
            prose("differences", f"Differs from {findings.baseline} in", differences),
        ]
    )
    if not described:
        return None
    caption = "Every setting in which an arm differs from the baseline."
    return Table("Arms", caption, [names("arm", "Arm", findings.arms), *described])


def _description(arm: Record) -> str:
    note = f"Note: {arm['note'].rstrip('.')}." if arm.get("note") else ""
    description = f"{arm['description'].rstrip('.')}." if arm.get("description") else ""
    return f"{description} {note}".strip()


def tuning(findings: Findings) -> Table | None:
    rows = [
        (name, arm, setting)
        for name, arm in findings.arms.items()
        for setting in {**(arm.get("chosen") or {}), **(arm.get("search") or {})}
    ]
    if not rows:
        return None
    metric = findings.deciding
    per_arm = [
        names("arm", "Arm", (name for name, _, _ in rows)),
        amounts("trials", "Trials", (arm.get("trials") for _, arm, _ in rows)),
        amounts("diverged_trials", "Diverged", (_diverged(arm) for _, arm, _ in rows)),
        scores(
            "validation_score",
            f"Validation {metric.noun}{metric.level_unit}",
            metric,
            (arm.get("validation_score") for _, arm, _ in rows),
        ),
    ]
    first = [index == 0 or rows[index - 1][0] != row[0] for index, row in enumerate(rows)]
    columns = [
        *(_stated_once(column, first) for column in per_arm),
        names("setting", "Setting", (setting_label(setting) for _, _, setting in rows)),
        Column("range", "Range", [_range(arm, setting) for _, arm, setting in rows], "name"),
        amounts("chosen", "Chosen", (dig(arm, "chosen", setting) for _, arm, setting in rows)),
    ]
    caption = (
        "Settings were chosen on validation data; the score shown is that of the final runs. A "
        "trial that diverged still counts. For a learned scale, the setting is where it started."
    )
    if not findings.having("trials"):
        caption = "Nothing was tuned: each arm ran with its settings as given."
    return Table("Tuning protocol", caption, filled(columns), sorts=False)


def _diverged(arm: Record) -> int | None:
    trials = arm.get("tuning")
    return sum(bool(trial.get("diverged")) for trial in trials) if trials else None


def _stated_once(column: Column, first: list[bool]) -> Column:
    cells = [c if new else Cell("", c.value) for c, new in zip(column.cells, first, strict=True)]
    return Column(column.key, column.heading, cells, column.kind)


def _range(arm: Record, setting: str) -> Cell:
    span = dig(arm, "search", setting)
    if not span or not arm.get("trials"):
        return Cell("", None, {"low": None, "high": None})
    text = f"{digits.brief(span['low'])} to {digits.brief(span['high'])}"
    ends = {"low": span["low"], "high": span["high"]}
    return Cell(text + (", log" if span.get("log") else ""), None, ends)


def contract(findings: Findings) -> Table | None:
    contracts = findings.having("contract")
    if not contracts:
        return None
    terms, records = contracts.values(), [findings.arms[arm] for arm in contracts]
    columns = [
        names("arm", "Arm", contracts),
        prose("formula", "Formula", (term.get("formula") for term in terms)),
        amounts("eps", "eps", (term.get("eps") for term in terms)),
        names("axis", "Axis", (term.get("axis") for term in terms)),
        amounts("dimension", "Dimension", (term.get("dimension") for term in terms)),
        names("dtype", "Type", (term.get("dtype") for term in terms)),
        names("scale_policy", "Scale", (arm.get("scale_policy") for arm in records)),
        amounts("scale", "Final scale", (arm.get("scale") for arm in records)),
    ]
    caption = (
        "How each head turns a feature h and a class weight w into a logit. "
        "A vector shorter than eps is not brought to unit length, so its score is not a cosine."
    )
    return Table("Numerical contract", caption, filled(columns))


def cost(findings: Findings) -> Table | None:
    costs = findings.having("cost")
    if not costs:
        return None

    def count(key: str, heading: str) -> Column:
        values = [each.get(key) for each in costs.values()]
        return amounts(key, heading, (None if value is None else round(value) for value in values))

    def time(key: str, heading: str) -> Column:
        seconds = [each.get(key) for each in costs.values()]
        return Column(key, heading, [Cell(digits.brief(s and s * 1e3), s) for s in seconds])

    columns = [
        names("arm", "Arm", costs),
        count("parameters", "Parameters"),
        count("head_parameters", "In the head"),
        time("head_step_seconds", "Training step (ms)"),
        time("head_inference_seconds", "Inference (ms)"),
        count("batch_size", "Batch"),
    ]
    caption = "Times are for the head alone on one batch, and vary with the machine's load."
    return Table("Cost", caption, filled(columns))
