"""One arm's runs, summed up over seeds in the form that results.json holds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headtohead.analysis.calibration import BINS
from headtohead.analysis.estimate import UNDEFINED, Estimates
from headtohead.analysis.geometry import ANGLE_EDGES
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.norms import QUINTILES, VALIDITY
from headtohead.analysis.records import ArmRecord, Evidence
from headtohead.analysis.runs import Run

NORM_BINS = 40
CONFUSED_PAIRS = 10
DISAGREEMENTS = 20


def stat(per_seed: Sequence[float | None]) -> dict[str, Any]:
    values = [value for value in per_seed if value is not None and np.isfinite(value)]
    return {
        "mean": float(np.mean(values)) if values else None,
        "std": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        "per_seed": list(per_seed),
    }


def measured_names(found: Iterable[Estimates]) -> list[str]:
    """In the registry's order."""
    names = {name for estimates in found for name in estimates}
    return [name for name in METRICS if name in names]


def stats(names: Sequence[str], by_seed: Sequence[Estimates]) -> dict[str, Any]:
    return {name: stat([each.get(name, UNDEFINED).value for each in by_seed]) for name in names}


def summarise(
    arm: ArmRecord, runs: Sequence[Run], names: Sequence[str], evidence: Evidence
) -> dict[str, Any]:
    summary = {"trials": 0, "chosen": {}, **arm.info}
    summary |= {
        "seeds": [run.seed for run in runs],
        "diverged_seeds": [run.seed for run in runs if run.diverged],
        "validation_score": arm.validation_score,
        "metrics": stats(names, [run.estimates for run in runs]),
    }
    sections: dict[str, Any] = {"curves": _curves(runs), "cost": _cost(runs)}
    if any(run.norms is not None for run in runs):
        sections["validity"] = {kind: [run.counts.get(kind) for run in runs] for kind in VALIDITY}
    if any(not run.diverged for run in runs):
        alike = on_same_examples(runs)
        sections |= {
            "per_class": _per_class(alike, evidence),
            "confused": _confused(alike, evidence.classes),
            "reliability": _reliability(alike),
            "risk_coverage": {key: _mean(alike, key) for key in ("coverage", "risk")},
            "norms": _norms(runs),
            "angles": _angles(alike),
            "plane": _plane(alike[0]),
        }
    return summary | {name: part for name, part in sections.items() if part or part == []}


def on_same_examples(runs: Sequence[Run]) -> list[Run]:
    """The finished runs that share the first one's test labels."""
    tested = [(run, run.labels) for run in runs if run.labels is not None]
    return [run for run, labels in tested if np.array_equal(labels, tested[0][1])]


def right_answers(run: Run) -> np.ndarray:
    return np.asarray(run.predicted == run.labels)


def _stack(runs: Sequence[Run], key: str) -> np.ndarray | None:
    arrays = [run.arrays[key] for run in runs if key in run.arrays]
    return np.stack(arrays) if arrays else None


def _mean(runs: Sequence[Run], key: str) -> np.ndarray | None:
    stacked = _stack(runs, key)
    return None if stacked is None else _defined_mean(stacked)


def _defined_mean(stacked: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(stacked, axis=0) / (~np.isnan(stacked)).sum(axis=0)


def _per_class(runs: Sequence[Run], evidence: Evidence) -> list[dict[str, Any]]:
    columns = {
        "support": np.bincount(np.asarray(runs[0].labels), minlength=len(evidence.classes)),
        "train_count": evidence.train_counts,
        **{k: _mean(runs, k) for k in ("recall", "precision", "f1", "weight_norm", "feature_norm")},
    }
    return [
        {"class": name, **{k: None if each is None else each[index] for k, each in columns.items()}}
        for index, name in enumerate(evidence.classes)
    ]


def _confused(runs: Sequence[Run], classes: Sequence[str]) -> list[dict[str, Any]]:
    mistakes: Counter[tuple[int, int]] = Counter()
    for run in runs:
        pairs = np.stack([np.asarray(run.labels), np.asarray(run.predicted)], axis=1)
        mistakes.update(map(tuple, pairs[~right_answers(run)].tolist()))
    worst = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:CONFUSED_PAIRS]
    return [
        {"class": classes[true], "predicted": classes[given], "count": count / len(runs)}
        for (true, given), count in worst
    ]


def _reliability(runs: Sequence[Run]) -> dict[str, Any]:
    diagrams = {}
    for form in ("raw", "scaled"):
        if (sums := _mean(runs, form)) is not None:
            count, confidence, right = sums
            with np.errstate(invalid="ignore"):
                diagrams[form] = {
                    "edges": np.linspace(0, 1, BINS + 1),
                    "count": count,
                    "confidence": confidence / count,
                    "accuracy": right / count,
                }
    return diagrams


def _norms(runs: Sequence[Run]) -> dict[str, Any] | None:
    found = [(r.norms, right_answers(r)) for r in runs if r.norms is not None and not r.diverged]
    if not found:
        return None
    lengths, right = (np.concatenate(parts) for parts in zip(*found, strict=True))
    lengths, right = lengths[np.isfinite(lengths)], right[np.isfinite(lengths)]
    if not len(lengths):
        return None
    edges, log = _norm_edges(lengths)
    lengths = np.clip(lengths, edges[0], edges[-1])  # on a log axis, zeros join the first bin
    undefined = np.full(QUINTILES, np.nan)
    quintiles = np.stack([run.arrays.get("quintiles", undefined) for run in runs])
    return {
        "histogram": {
            "edges": edges,
            "right": np.histogram(lengths[right], edges)[0],
            "wrong": np.histogram(lengths[~right], edges)[0],
            "log": log,
        },
        "quintile_accuracy": [stat(fifth.tolist()) for fifth in quintiles.T],
    }


def _norm_edges(lengths: np.ndarray) -> tuple[np.ndarray, bool]:
    positive = lengths[lengths > 0]
    if len(positive) and np.quantile(positive, 0.99) > 50 * np.quantile(positive, 0.01):
        return np.geomspace(positive.min(), positive.max(), NORM_BINS + 1), True
    low, high = lengths.min(), lengths.max()
    pad = 0.0 if high - low > 0.01 * high else 0.05 * high or 1.0
    return np.linspace(max(low - pad, 0), high + pad, NORM_BINS + 1), False


def _angles(runs: Sequence[Run]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, series in (("examples", ("own", "nearest")), ("weights", ("pairs",))):
        stacks = {key: _stack(runs, key) for key in series}
        counts = {key: each.sum(axis=0) for key, each in stacks.items() if each is not None}
        if counts:
            found[name] = {"edges": ANGLE_EDGES, **counts}
    if found:
        found["no_direction"] = sum(run.counts.get("no_direction", 0) for run in runs)
    return found


def _plane(run: Run) -> dict[str, np.ndarray]:
    return {key: run.arrays[key] for key in ("points", "labels", "weights") if key in run.arrays}


def _curves(runs: Sequence[Run]) -> dict[str, Any]:
    curves = {}
    for name in dict.fromkeys(name for run in runs for name in run.curves):
        lines = [np.array(run.curves.get(name, ()), dtype=np.float64) for run in runs]
        table = np.full((len(lines), max(map(len, lines))), np.nan)
        for row, line in zip(table, lines, strict=True):
            row[: len(line)] = np.where(np.isfinite(line), line, np.nan)
        if not np.isnan(table).all():
            low, high = np.fmin.reduce(table), np.fmax.reduce(table)
            curves[name] = {"mean": _defined_mean(table), "low": low, "high": high}
    return curves


def _cost(runs: Sequence[Run]) -> Mapping[str, float]:
    """The lower median over seeds, so that one interrupted timing does not count."""
    cost = {}
    for name in dict.fromkeys(name for run in runs for name in run.cost):
        values = sorted(run.cost[name] for run in runs if run.cost.get(name) is not None)
        if values:
            cost[name] = values[(len(values) - 1) // 2]
    return cost


def disagreements(
    runs: Sequence[Run], baseline: Sequence[Run], classes: Sequence[str]
) -> dict[str, Any] | None:
    """The examples that only one of the two arms gets right."""
    pairs = [pair for pair in zip(runs, baseline, strict=False) if len(on_same_examples(pair)) == 2]
    if not pairs or len(on_same_examples([run for run, _ in pairs])) < len(pairs):
        return None
    arm, base = (np.stack([right_answers(pair[side]) for pair in pairs]) for side in (0, 1))
    gap = np.abs(arm.sum(axis=0) - base.sum(axis=0))
    widest = [row for row in np.argsort(-gap, kind="stable")[:DISAGREEMENTS] if gap[row]]
    ids, labels = pairs[0][1].ids, np.asarray(pairs[0][1].labels)
    return {
        "only_arm": (arm & ~base).sum() / len(pairs),
        "only_baseline": (base & ~arm).sum() / len(pairs),
        "examples": [
            {
                "id": str(row if ids is None else ids[row]),
                "class": classes[labels[row]],
                "arm_right": arm[:, row].mean(),
                "baseline_right": base[:, row].mean(),
            }
            for row in widest
        ],
    }
