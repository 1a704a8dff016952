"""The tables that answer the question: scores, differences and verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from headtohead.prose import counted
from headtohead.report import digits
from headtohead.report.findings import Findings, Record, comparisons_by_arm, verdict_word
from headtohead.report.tables.model import (
    Cell,
    Column,
    Table,
    difference_columns,
    filled,
    names,
    prose,
    stat_cells,
)


def main(findings: Findings) -> Table:
    if findings.planned:
        return _planned(findings, findings.planned)
    return _scores(findings)


def exploratory(findings: Findings) -> Table | None:
    return _scores(findings) if findings.planned else None


def _scores(findings: Findings) -> Table:
    arms, deciding = list(findings.arms), findings.deciding
    compared = comparisons_by_arm(findings.results)
    winners = set() if findings.exploratory else _winners(findings.baseline, compared)
    beside = [m for m in ("accuracy", "nll", "ece") if m != deciding.name and findings.measured(m)]
    columns = [
        names("arm", "Arm", arms),
        _emphasised(metric_column(findings, deciding.name), arms, winners),
        *_verdict_columns(findings, arms, compared),
        *(metric_column(findings, name) for name in beside[:2]),
    ]
    caption = spread_note(findings) + _comparison_note(findings, compared, winners)
    title = "Exploratory test results" if findings.exploratory else "Test results"
    return Table(title, caption + _arm_notes(findings, arms), columns)


def _planned(findings: Findings, planned: Record) -> Table:
    """The arms' own means describe the changed study, so the planned table holds none."""
    arms, compared = list(planned["arms"]), comparisons_by_arm(planned)
    winners = _winners(findings.baseline, compared)
    columns = [
        _emphasised(names("arm", "Arm", arms), arms, winners),
        *_verdict_columns(findings, arms, compared),
    ]
    caption = (
        f"As planned before the test set was seen: {counted(planned['seeds'], 'seed')} "
        f"and {counted(planned['trials'], 'tuning trial')} an arm."
    )
    caption += _comparison_note(findings, compared, winners) + _arm_notes(findings, arms)
    return Table("Planned test results", caption, columns)


def _winners(baseline: str, compared: Mapping[str, Record]) -> set[str]:
    verdicts = {arm: entry.get("verdict") for arm, entry in compared.items()}
    if set(verdicts.values()) == {"worse"}:
        return {baseline}
    return {arm for arm, verdict in verdicts.items() if verdict == "better"}


def _emphasised(column: Column, arms: Sequence[str], winners: set[str]) -> Column:
    cells = [replace(c, bold=arm in winners) for arm, c in zip(arms, column.cells, strict=True)]
    return replace(column, cells=cells)


def _verdict_columns(
    findings: Findings, arms: Sequence[str], compared: Mapping[str, Record]
) -> list[Column]:
    if not compared:
        return []
    entries = [(findings.deciding, compared.get(arm)) for arm in arms]
    words = [verdict_word(compared[arm]) if arm in compared else "baseline" for arm in arms]
    return [
        *difference_columns(entries, findings.deciding.difference_unit, findings.level),
        names("verdict", "Verdict", words),
    ]


def metric_column(findings: Findings, name: str) -> Column:
    metric = findings.metric(name)
    stats = [findings.stat(arm, name) for arm in findings.arms]
    return Column(name, metric.heading, stat_cells(metric, stats))


def spread_note(findings: Findings) -> str:
    if findings.seed_count < 2:
        return "One seed, so the spread over seeds is unknown."
    note = f"Mean ± standard deviation over {findings.seed_count} seeds."
    for arm, seeds in findings.having("diverged_seeds").items():
        note += f" {counted(len(seeds), 'seed')} of {arm} diverged."
    return note


def _comparison_note(findings: Findings, compared: Mapping[str, Record], winners: set[str]) -> str:
    if not compared:
        return ""
    note = (
        f" The difference is the arm's {findings.deciding.noun} minus that of {findings.baseline}; "
        "its interval allows for chance in the seeds and in the test sample"
    )
    note += f", and for {len(compared)} comparisons." if len(compared) > 1 else "."
    if findings.baseline in winners:
        note += " Bold: better than every other arm."
    elif winners:
        note += " Bold: better than the baseline."
    if findings.listed("unmatched"):
        note += " The arms were not treated alike, so there is no verdict."
    return note


def _arm_notes(findings: Findings, arms: Sequence[str]) -> str:
    notes = findings.having("note")
    return "".join(f" {arm}: {notes[arm].rstrip('.')}." for arm in arms if arm in notes)


def ablation(findings: Findings) -> Table | None:
    compared = comparisons_by_arm(findings.results)
    if not compared:
        return None
    arms, metric = list(findings.arms), findings.deciding
    entries = [(metric, compared.get(arm)) for arm in arms]
    columns = [
        names("arm", "Arm", arms),
        prose("change", "Change from the row above", _changes(findings)),
        metric_column(findings, metric.name),
        _steps(findings),
        *difference_columns(entries, metric.difference_unit, findings.level),
    ]
    caption = (
        f"{spread_note(findings)} A step is the change in {metric.noun} from the row above, and "
        f"has no interval. The difference and its interval are against {findings.baseline}."
    )
    title = "Ablation, exploratory" if findings.exploratory else "Ablation"
    return Table(title, caption, filled(columns), sorts=False)


def _changes(findings: Findings) -> list[str | None]:
    differences = [arm.get("differences") or {} for arm in findings.arms.values()]
    changes: list[str | None] = [None]
    for above, here in pairwise(differences):
        changed = {k: v for k, v in here.items() if k not in above or above[k] != v}
        undone = [f"{key} as in {findings.baseline}" for key in above if key not in here]
        changes.append(", ".join(filter(None, [settings_text(changed), *undone])))
    return changes


def settings_text(settings: Record) -> str:
    return ", ".join(
        f"{key}={'none' if value is None else digits.brief(value)}"
        for key, value in settings.items()
    )


def _steps(findings: Findings) -> Column:
    metric = findings.deciding
    stats = [findings.stat(arm, metric.name) for arm in findings.arms]
    decimals = digits.places(metric, [stat.get("std") for stat in stats])
    means = [stat.get("mean") for stat in stats]
    cells = [Cell("")]
    for above, here in pairwise(means):
        step = None if above is None or here is None else here - above
        cells.append(Cell(digits.shown(step, metric, decimals, signed=True), step))
    return Column("step", f"Step{metric.difference_unit}", cells)


def other_differences(findings: Findings) -> Table:
    entries = [(findings.metric(entry["metric"]), entry) for entry in findings.listed("secondary")]
    columns = [
        prose("metric", "Metric", (metric.difference_heading for metric, _ in entries)),
        names("arm", "Arm", (entry["arm"] for _, entry in entries)),
        *difference_columns(entries, "", findings.level),
    ]
    caption = (
        f"Each arm minus {findings.baseline}. These are exploratory: among so many intervals, some "
        "exclude zero by chance, and none of them decides."
    )
    return Table("Differences on other metrics", caption, columns, keys=2)
