"""Pieces that several figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

from headtohead.report.charts.model import Axis, Key, Mark, Series
from headtohead.report.findings import Findings, Metric, Record

# Past this, colours repeat and one panel for each arm no longer fits a page.
MOST_ARMS = 12


def drawn(findings: Findings, *path: str) -> dict[str, Any]:
    """The arms that a detailed figure shows, each with its part at `path`."""
    first = list(findings.arms)[:MOST_ARMS]
    return {arm: part for arm, part in findings.having(*path).items() if arm in first}


def arm_keys(arms: Iterable[str], mark: Mark = "path") -> list[Key]:
    return [Key(arm, mark, arm) for arm in arms]


def metric_axis(metric: Metric) -> Axis:
    return Axis(metric.heading, metric.factor)


def difference_axis(metric: Metric) -> Axis:
    return Axis(f"Difference in {metric.noun}{metric.difference_unit}", metric.factor)


def spans_decades(values: Iterable[float | None]) -> bool:
    """Whether a log axis suits `values`."""
    known = [value for value in values if value is not None]
    return bool(known) and 0 < min(known) <= max(known) / 10


def nudges(count: int, span: float = 0.5) -> list[float]:
    """Offsets that set `count` series side by side at one position."""
    step = min(0.16, span / max(1, count - 1))
    return [(index - (count - 1) / 2) * step for index in range(count)]


def interval_ends(entries: Sequence[Record]) -> dict[str, Any]:
    ends = [entry.get("interval") or (None, None) for entry in entries]
    return {"low": [low for low, _ in ends], "high": [high for _, high in ends]}


def mean_and_range(stats: Sequence[Record]) -> dict[str, Any]:
    seeds = [[v for v in stat.get("per_seed") or [] if v is not None] for stat in stats]
    return {
        "y": [stat.get("mean") for stat in stats],
        "low": [min(values, default=None) for values in seeds],
        "high": [max(values, default=None) for values in seeds],
    }


def histogram(mark: Mark, counts: Record, name: str, arm: str, merge: int = 1) -> Series:
    """Shares of the series' own total, so that a rare kind is as visible as a common one."""
    starts = range(0, len(counts[name]), merge)
    low = [counts["edges"][start] for start in starts]
    high = [*low[1:], counts["edges"][-1]]
    total = sum(counts[name])
    shares = [sum(counts[name][at : at + merge]) / total if total else None for at in starts]
    middles = [(left + right) / 2 for left, right in zip(low, high, strict=True)]
    return Series(mark, name, middles, shares, arm, low, high)
