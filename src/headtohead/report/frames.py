"""Results as tidy records: one row an observation, with rates as fractions."""

from collections.abc import Callable, Iterator
from typing import Any

from headtohead.report.findings import Findings, Record

Rows = Iterator[dict[str, Any]]


def _metrics(findings: Findings) -> Rows:
    for arm, stats in findings.having("metrics").items():
        yield from _by_seed(findings, arm, stats)


def _by_seed(findings: Findings, arm: str, stats: Record) -> Rows:
    for metric, stat in stats.items():
        values = (stat or {}).get("per_seed") or []
        seeds = findings.arms[arm].get("seeds") or range(len(values))
        for seed, value in zip(seeds, values, strict=False):
            yield {"arm": arm, "seed": seed, "metric": metric, "value": value}


def _comparisons(findings: Findings) -> Rows:
    outcomes = [
        (findings.headline.get("comparisons") or [], findings.exploratory and not findings.planned)
    ]
    outcomes += [(findings.listed("comparisons"), True)] if findings.planned else []
    for entries, exploratory in [*outcomes, (findings.listed("secondary"), True)]:
        for entry in entries:
            low, high = entry.get("interval") or (None, None)
            kept = {
                key: entry.get(key)
                for key in ("arm", "baseline", "metric", "difference", "verdict")
            }
            yield {**kept, "low": low, "high": high, "exploratory": exploratory}


def _per_class(findings: Findings) -> Rows:
    for arm, rows in findings.having("per_class").items():
        yield from ({"arm": arm, **row} for row in rows)


def _trials(findings: Findings) -> Rows:
    for arm, trials in findings.having("tuning").items():
        for number, trial in enumerate(trials, 1):
            outcome = {key: trial.get(key) for key in ("score", "nll", "diverged", "chosen")}
            yield {**trial["settings"], "arm": arm, "trial": number, **outcome}


def _curves(findings: Findings) -> Rows:
    for arm, curves in findings.having("curves").items():
        for name, curve in curves.items():
            for at in range(len(curve["mean"])):
                values = {key: curve[key][at] for key in ("mean", "low", "high")}
                values["before_adjustment"] = arm in findings.having("adjust")
                yield {"arm": arm, "curve": name, "epoch": at + 1, **values}


def _extras(findings: Findings) -> Rows:
    for extra in findings.listed("extras"):
        about = {key: extra.get(key) for key in ("kind", "corruption", "severity")}
        for arm, stats in extra["arms"].items():
            for row in _by_seed(findings, arm, stats or {}):
                yield {"set": extra["name"], **about, **row}


# Each frame's rows, and the columns that it always has. `trials` adds its settings.
FRAMES: dict[str, tuple[Callable[[Findings], Rows], str]] = {
    "metrics": (_metrics, "arm seed metric value"),
    "comparisons": (_comparisons, "arm baseline metric difference low high verdict exploratory"),
    "per_class": (
        _per_class,
        "arm class support train_count recall precision f1 weight_norm feature_norm",
    ),
    "trials": (_trials, "arm trial score nll diverged chosen"),
    "curves": (_curves, "arm curve epoch mean low high before_adjustment"),
    "extras": (_extras, "set kind corruption severity arm seed metric value"),
}
