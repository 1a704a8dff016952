"""The tables of measurements beyond the deciding metric."""

from collections.abc import Sequence

from headtohead.report.findings import Findings, Metric, Record, dig
from headtohead.report.tables.model import (
    Column,
    Table,
    amounts,
    difference_columns,
    names,
    prose,
    stat_cells,
)
from headtohead.report.tables.outcome import metric_column, spread_note

_FAMILY_TITLES = {
    "task": "Task metrics",
    "calibration": "All calibration metrics",
    "norms": "What the feature norm tells",
    "geometry": "Geometry",
    "embeddings": "Embedding quality",
}
_CALIBRATION = ("nll", "ece", "ece_floor", "temperature", "nll_scaled", "ece_scaled")
_VALIDITY = {
    "ordinary": "Ordinary",
    "zero": "Zero",
    "below_eps": "Below eps",
    "non_finite": "Not finite",
}


def calibration(findings: Findings) -> Table | None:
    shown = [metric_column(findings, name) for name in _CALIBRATION if findings.measured(name)]
    if not shown:
        return None
    caption = (
        f"{spread_note(findings)} Raw, then after temperature scaling. The noise floor is the ECE "
        "that perfect calibration would score on a test set of this size."
    )
    return Table("Calibration", caption, [names("arm", "Arm", findings.arms), *shown])


def family(findings: Findings, name: str) -> Table:
    every = dict.fromkeys(key for stats in findings.having("metrics").values() for key in stats)
    metrics = [findings.metric(key) for key in every if findings.measured(key)]
    rows = [
        (metric, [findings.stat(arm, metric.name) for arm in findings.arms])
        for metric in metrics
        if metric.family == name
    ]
    caption = spread_note(findings)
    if name == "geometry" and (bound := findings.results.get("simplex_angle")):
        caption += f" The smallest angle between class weights cannot exceed {bound:.1f}°."
    return Table(_FAMILY_TITLES[name], caption, _metrics_by_arm(findings, rows))


def _metrics_by_arm(
    findings: Findings, rows: Sequence[tuple[Metric, Sequence[Record]]]
) -> list[Column]:
    cells = [stat_cells(metric, stats) for metric, stats in rows]
    return [
        prose("metric", "Metric", (metric.heading for metric, _ in rows)),
        *(Column(arm, arm, [row[at] for row in cells]) for at, arm in enumerate(findings.arms)),
    ]


def validity(findings: Findings) -> Table:
    counts = findings.having("validity")
    columns = [
        amounts(key, heading, (sum(filter(None, each.get(key) or [])) for each in counts.values()))
        for key, heading in _VALIDITY.items()
    ]
    caption = (
        "Test features of each kind, summed over seeds. Zero and below-eps features stay in every "
        "score, but they have no direction and so no angle."
    )
    return Table("Validity of the features", caption, [names("arm", "Arm", counts), *columns])


def shift(findings: Findings) -> Table:
    """Accuracy alone, one row a set."""
    extras, metric = findings.extras("shifted", "corrupted"), findings.metric("accuracy")
    rows = [(metric, _extra_stats(findings, extra, metric.name)) for extra in extras]
    columns = [
        names("set", "Test set", (extra["name"] for extra in extras)),
        amounts("size", "Examples", (extra.get("size") for extra in extras)),
        *_metrics_by_arm(findings, rows)[1:],
    ]
    caption = f"{spread_note(findings)} No setting was chosen on these sets."
    return Table("Accuracy under shift (%)", caption, columns)


def extra_sets(findings: Findings, kinds: Sequence[str]) -> Table:
    sets, rows = [], []
    for extra in findings.extras(*kinds):
        for name in dict.fromkeys(key for stats in extra["arms"].values() for key in stats or {}):
            stats = _extra_stats(findings, extra, name)
            if any(stat.get("mean") is not None for stat in stats):
                sets.append(extra["name"])
                rows.append((findings.metric(name), stats))
    title = "Unseen classes" if "unseen" in kinds else "All metrics under shift"
    columns = [names("set", "Test set", sets), *_metrics_by_arm(findings, rows)]
    caption = spread_note(findings)
    if any(metric.name == "accepted_confidence" for metric, _ in rows):
        caption += (
            " Each threshold accepts 95% of the test examples. The calibrated confidence is the "
            "top probability after temperature scaling, which an exported model gives."
        )
    return Table(title, caption, columns, keys=2)


def _extra_stats(findings: Findings, extra: Record, metric: str) -> list[Record]:
    return [dig(extra, "arms", arm, metric) or {} for arm in findings.arms]


def extra_differences(findings: Findings) -> Table:
    rows = [(x["name"], c) for x in findings.listed("extras") for c in x.get("comparisons") or []]
    entries = [(findings.metric(entry["metric"]), entry) for _, entry in rows]
    columns = [
        names("set", "Test set", (name for name, _ in rows)),
        prose("metric", "Metric", (metric.difference_heading for metric, _ in entries)),
        names("arm", "Arm", (entry["arm"] for _, entry in rows)),
        *difference_columns(entries, "", findings.level),
    ]
    caption = f"Each arm minus {findings.baseline}. These are exploratory and decide nothing."
    return Table("Differences on the extra test sets", caption, columns, keys=3)
