"""Saved arrays in, the content of results.json out. docs/results.md describes every key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from headtohead.analysis import findings
from headtohead.analysis.estimate import Estimates
from headtohead.analysis.geometry import simplex_angle
from headtohead.analysis.interval import difference
from headtohead.analysis.metrics import METRICS, deciding_metric
from headtohead.analysis.records import ArmRecord, Evidence, ExtraInfo, SeedRecord
from headtohead.analysis.runs import Measurer, Run
from headtohead.analysis.summaries import disagreements, measured_names, stats, summarise
from headtohead.analysis.verdict import Runs, as_entry, column, decide, same_test_set
from headtohead.store.files import strict
from headtohead.store.reports import FORMAT


def judge(evidence: Evidence) -> dict[str, Any]:
    """The comparisons on the deciding metric, the verdict and the recommendation."""
    metric = deciding_metric(evidence.metric)
    runs = _measure(evidence, Measurer(evidence, metric).deciding)
    return strict(decide(evidence, metric, runs))


def analyse(evidence: Evidence) -> dict[str, Any]:
    """What `judge` gives, and every other measurement, as strict JSON."""
    metric = deciding_metric(evidence.metric)
    measurer = Measurer(evidence, metric)
    runs = _measure(evidence, measurer.everything)
    tested = findings.finished(runs)
    names = measured_names(run.estimates for run in tested) or [metric.name]
    by_arm = {arm: [run.estimates for run in each] for arm, each in runs.items()}
    others = [name for name in names if name != metric.name]
    data, notes = _data(evidence, tested), list(measurer.notes)
    if findings.share_features(runs):
        notes.append("Every run has the same features, so arms cannot differ in embedding quality.")
    used = measured_names(each for run in tested for each in (run.estimates, *run.extras.values()))
    results = {
        "format": FORMAT,
        **decide(evidence, metric, runs),
        "warnings": findings.warnings_of(evidence, metric, runs),
        "notes": notes,
        "skipped": findings.skipped_for_lack_of_input(evidence, runs),
        "norm_finding": findings.norm_finding(runs),
        "data": data,
        "metrics": {name: _describe(name) for name in (metric.name, *used)},
        "secondary": _exploratory(others, by_arm) if same_test_set(tested) else [],
        "disagreements": _disagreements(runs, evidence.classes),
        "simplex_angle": simplex_angle(len(evidence.classes), data["dimension"]),
        "extras": [_extra(info, runs) for info in evidence.extras],
        "arms": {
            arm.name: summarise(arm, runs[arm.name], names, evidence) for arm in evidence.arms
        },
    }
    return strict(results)


def _measure(evidence: Evidence, measure: Callable[[ArmRecord, SeedRecord], Run]) -> Runs:
    """Each record is visited once and let go, since it may have been loaded for the visit."""
    return {
        arm.name: [measure(arm, arm.seeds[index]) for index in range(len(arm.seeds))]
        for arm in evidence.arms
    }


def _describe(name: str) -> dict[str, Any]:
    return {
        key: getattr(METRICS[name], key) for key in ("label", "higher_is_better", "unit", "family")
    }


def _data(evidence: Evidence, tested: Sequence[Run]) -> dict[str, Any]:
    first, counts = tested[0] if tested else Run(0), evidence.train_counts
    dimensions = [run.counts["dimension"] for run in tested if "dimension" in run.counts]
    return {
        "classes": [str(name) for name in evidence.classes],
        "sizes": {
            "train": None if counts is None else np.sum(counts),
            "val": first.counts.get("val"),
            "test": None if first.labels is None else len(first.labels),
        },
        "train_counts": counts,
        "test_groups": None if first.groups is None else first.groups.max() + 1,
        "dimension": min(dimensions, default=None),
    }


def _exploratory(
    names: Sequence[str], by_arm: Mapping[str, Sequence[Estimates]]
) -> list[dict[str, Any]]:
    baseline, *others = by_arm
    entries = []
    for arm in others:
        for name in names:
            found = difference(
                column(by_arm[arm], name), column(by_arm[baseline], name), len(others)
            )
            ranks = METRICS[name].higher_is_better is not None
            if found.interval is not None or (ranks and found.mean is not None):
                entries.append(as_entry(arm, baseline, name, found))
    return entries


def _disagreements(runs: Runs, classes: Sequence[str]) -> dict[str, Any]:
    baseline, *others = runs
    found = {arm: disagreements(runs[arm], runs[baseline], classes) for arm in others}
    return {arm: each for arm, each in found.items() if each is not None}


def _extra(info: ExtraInfo, runs: Runs) -> dict[str, Any]:
    by_arm = {arm: [run.extras.get(info.name, {}) for run in each] for arm, each in runs.items()}
    names = measured_names(estimates for each in by_arm.values() for estimates in each)
    sizes = (run.extra_sizes.get(info.name) for run in findings.finished(runs))
    return asdict(info) | {
        "size": next((size for size in sizes if size is not None), None),
        "arms": {arm: stats(names, each) for arm, each in by_arm.items()},
        "comparisons": _exploratory(names, by_arm),
    }
