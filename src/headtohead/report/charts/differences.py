"""Differences from the baseline, with their intervals."""

from collections.abc import Sequence
from dataclasses import replace

from headtohead.report import digits
from headtohead.report.charts.model import Axis, Chart, Guide, Key, Panel, Series
from headtohead.report.charts.parts import (
    arm_keys,
    difference_axis,
    drawn,
    interval_ends,
    nudges,
)
from headtohead.report.findings import Findings, Metric, Record, capitalised, verdict_word

ZERO = "no difference"


def difference(findings: Findings) -> Chart | None:
    return _verdicts(findings, findings.headline, "planned" if findings.planned else "")


def exploratory(findings: Findings) -> Chart | None:
    return _verdicts(findings, findings.results, "exploratory") if findings.planned else None


def _verdicts(findings: Findings, outcome: Record, standing: str) -> Chart | None:
    entries = outcome.get("comparisons") or []
    if not entries:
        return None
    metric, tolerance = findings.deciding, findings.results.get("tolerance")
    rows = [(entry["arm"], verdict_word(entry), entry) for entry in entries]
    panel = forest(rows, metric, tolerance, capitalised(standing))
    caption = (
        f"Each row is an arm's test {metric.noun} minus that of {findings.baseline}, with its "
        f"{findings.level} interval; small dots are single seeds.{favoured_side(metric)} "
    )
    caption += (
        "The arms were not treated alike, so a difference may have other causes than the head."
        if findings.listed("unmatched")
        else "An interval inside the grey band is too small to matter. One that leaves the band "
        "and crosses zero settles nothing."
    )
    title = f"Difference from {findings.baseline}" + (f", {standing}" if standing else "")
    return Chart(title, caption, [panel], forest_keys(findings.level, metric, tolerance), (1, 1))


def favoured_side(metric: Metric) -> str:
    if metric.higher_is_better is None:
        return ""
    return f" {'Right' if metric.higher_is_better else 'Left'} of zero favours the arm."


def forest(
    rows: Sequence[tuple[str, str, Record]], metric: Metric, tolerance: float | None, title: str
) -> Panel:
    """One line for each (name, remark, comparison)."""
    series = []
    for at, (name, _, entry) in enumerate(rows):
        seeds, arm = entry.get("per_seed") or [], entry["arm"]
        count, ends = len(seeds), interval_ends([entry])
        series += [
            Series("seeds", "seed", seeds, [at] * count, arm, labels=[name] * count),
            Series(
                "estimate", "difference", [entry["difference"]], [at], arm, labels=[name], **ends
            ),
        ]
    guides = [Guide("x", ZERO)]
    if tolerance:
        guides.append(Guide("x", "tolerance", -tolerance, tolerance))
    listed = Axis(categories=[row[0] for row in rows], remarks=[row[1] for row in rows])
    return Panel(difference_axis(metric), listed, series, title, guides)


def forest_keys(level: str, metric: Metric, tolerance: float | None) -> list[Key]:
    keys = [Key(f"{level} interval", "estimate"), Key("one seed", "seeds")]
    if tolerance:
        keys.append(Key(f"tolerance ±{digits.brief(tolerance * metric.factor)}", "band"))
    return keys


def _on_extra(findings: Findings, extra: Record) -> list[Record]:
    """The comparisons on the deciding metric where this set has them, else on accuracy."""
    entries = extra.get("comparisons") or []
    deciding = [entry for entry in entries if entry["metric"] == findings.deciding.name]
    return deciding or [entry for entry in entries if entry["metric"] == "accuracy"]


def shifted(findings: Findings) -> Chart | None:
    rows = [
        (extra["name"], entry["arm"], entry)
        for extra in findings.extras("shifted")
        for entry in _on_extra(findings, extra)
    ]
    if not rows:
        return None
    metric = findings.metric(rows[0][2]["metric"])
    caption = (
        f"Each arm's {metric.noun} minus that of {findings.baseline} on the shifted test sets."
        f"{favoured_side(metric)} These intervals are exploratory."
    )
    keys = forest_keys(findings.level, metric, None)
    return Chart("Shifted test sets", caption, [forest(rows, metric, None, "")], keys, (1, 1))


def severity(findings: Findings) -> Chart | None:
    found: dict[str, dict[str, dict[int, Record]]] = {}
    shown = drawn(findings, "metrics")
    for extra in findings.extras("corrupted"):
        for entry in (e for e in _on_extra(findings, extra) if e["arm"] in shown):
            by_arm = found.setdefault(extra["corruption"], {})
            by_arm.setdefault(entry["arm"], {})[extra["severity"]] = entry
            metric = findings.metric(entry["metric"])
    if not found:
        return None
    clean = {
        entry["arm"]: entry
        for entry in findings.listed("secondary") + findings.listed("comparisons")
        if entry["metric"] == metric.name
    }
    panels = [_severity_panel(name, by_arm, clean, metric) for name, by_arm in found.items()]
    caption = (
        f"Each arm's {metric.noun} minus that of {findings.baseline} as the test set is corrupted "
        "more, with exploratory intervals. Severity 0 is the clean set. A line that moves away "
        "from zero means that the two heads suffer differently."
    )
    arms = dict.fromkeys(arm for by_arm in found.values() for arm in by_arm)
    return Chart("Difference against severity", caption, panels, arm_keys(arms), (1, 2))


def _severity_panel(
    corruption: str, by_arm: dict[str, dict[int, Record]], clean: Record, metric: Metric
) -> Panel:
    series = []
    for (arm, entries), nudge in zip(by_arm.items(), nudges(len(by_arm)), strict=True):
        levels = dict(sorted((({0: clean[arm]} if arm in clean else {}) | entries).items()))
        points = list(levels.values())
        values = [point["difference"] for point in points]
        ends = interval_ends(points)
        series.append(Series("path", "difference", list(levels), values, arm, nudge=nudge, **ends))
    title = capitalised(corruption.replace("_", " "))
    axes = Axis("Severity", whole=True), replace(difference_axis(metric), shared=True)
    return Panel(*axes, series, title, [Guide("y", ZERO)])
