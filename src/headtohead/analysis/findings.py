"""What the arrays say in words: warnings, what could not be measured, and the norm's worth."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headtohead.analysis.calibration import TEMPERATURE_BOUNDS
from headtohead.analysis.interval import Difference, level_of
from headtohead.analysis.metrics import METRICS, Metric
from headtohead.analysis.norms import common_norm
from headtohead.analysis.phrases import in_prose, with_interval
from headtohead.analysis.records import Evidence
from headtohead.analysis.runs import Run
from headtohead.analysis.verdict import Runs, column
from headtohead.prose import counted, listed

FEWEST_GROUPS = 20
INVALID = {"zero": "zero", "below_eps": "shorter than eps", "non_finite": "not finite"}


def finished(runs: Runs) -> list[Run]:
    return [run for each in runs.values() for run in each if not run.diverged]


def share_features(runs: Runs) -> bool:
    digests = {run.features_digest for run in finished(runs)}
    return len(runs) > 1 and len(digests) == 1 and None not in digests


def warnings_of(evidence: Evidence, metric: Metric, runs: Runs) -> list[str]:
    found = [*evidence.warnings, *_of_seeds(runs), *_of_test_set(evidence, runs)]
    found += [*_of_scores(runs), *_of_features(evidence, runs)]
    if metric.needs_features and share_features(runs):
        found.append(
            f"Every run has the same features, so the arms cannot differ on {in_prose(metric)}. "
            "Train the encoder, or decide on another metric."
        )
    return list(dict.fromkeys(found))


def _arms_where(runs: Runs, test: Callable[[Run], object]) -> list[str]:
    return [arm for arm, each in runs.items() if any(test(run) for run in each)]


def _of_seeds(runs: Runs) -> Iterator[str]:
    for arm, each in runs.items():
        if seeds := [str(run.seed) for run in each if run.diverged]:
            yield (
                f"{arm} diverged at {len(seeds)} of {counted(len(each), 'seed')} (seed "
                f"{listed(seeds)}). Its figures leave those out, and no comparison with it decides."
            )
    if len(runs) > 1 and all(len(each) == 1 for each in runs.values()):
        yield "Each arm has one seed, so seed noise was not measured. Use five for a verdict."


def _of_test_set(evidence: Evidence, runs: Runs) -> Iterator[str]:
    for run in finished(runs)[:1]:
        labels = np.asarray(run.labels)
        units = len(labels) if run.groups is None else int(run.groups.max()) + 1
        if units < FEWEST_GROUPS:
            size = counted(units, "example" if run.groups is None else "group")
            yield f"The test set has only {size}; an interval needs {FEWEST_GROUPS} to be trusted."
        absent = np.flatnonzero(np.bincount(labels, minlength=len(evidence.classes)) == 0)
        if len(absent):
            names = [repr(str(evidence.classes[index])) for index in absent[:5]]
            names += [f"{len(absent) - 5} more"] * (len(absent) > 5)
            yield f"The test set has no example of {listed(names)}, so recall there is undefined."


def _of_scores(runs: Runs) -> Iterator[str]:
    for arm, each in runs.items():
        tested = [run for run in each if not run.diverged]
        if tested and _at_chance(tested):
            yield f"{arm} is no better than chance. Check its settings and the labels."
    if arms := _arms_where(runs, lambda run: run.temperature_at_bound):
        low, high = TEMPERATURE_BOUNDS
        yield (
            f"The temperature of {listed(arms)} reached a bound ({low:g} or {high:g}), as it "
            "does where the examples it is fitted on hold no mistake or no signal. "
            "Do not trust the scaled figures."
        )


def _at_chance(runs: Sequence[Run]) -> bool:
    """Is balanced accuracy within two standard errors of guessing, or under it?"""
    support = np.unique(np.asarray(runs[0].labels), return_counts=True)[1]
    chance = 1 / len(runs[0].arrays["recall"])
    error = math.sqrt(chance * (1 - chance) * (1 / support).sum()) / len(support)
    score = np.mean([run.estimates["balanced_accuracy"].value or 0 for run in runs])
    return bool(score <= chance + 2 * error and score < 1)


def _of_features(evidence: Evidence, runs: Runs) -> Iterator[str]:
    for arm, each in runs.items():
        worst = {kind: max((r.counts.get(kind, 0) for r in each), default=0) for kind in INVALID}
        if parts := [f"{count:,} {INVALID[kind]}" for kind, count in worst.items() if count]:
            yield (
                f"Some test features of {arm} have no direction (at most, in one seed: "
                f"{listed(parts)}). They count in accuracy and loss, and are left out of angles "
                "and retrieval."
            )
    classes = len(evidence.classes)
    dimension = min(
        (run.counts.get("dimension", classes) for run in finished(runs)), default=classes
    )
    if dimension < classes - 1:
        yield (
            f"The feature dimension, {dimension:,}, is too small for {classes:,} classes to lie at "
            f"equal angles, which needs {classes - 1:,}. Crowding can cost a cosine head more."
        )
    eps = min(arm.eps for arm in evidence.arms)
    arms = _arms_where(runs, lambda run: run.norms is not None and _unit(run.norms, eps))
    said = any("unit norm" in text.replace("-", " ") for text in evidence.warnings)
    if arms and not said:
        yield (
            f"The features of {listed(arms)} already have unit norm, so normalising them changes "
            "nothing and their norm can say nothing."
        )


def _unit(norms: np.ndarray, eps: float) -> bool:
    return abs((common_norm(norms, eps) or 0) - 1) < 0.01


def skipped_for_lack_of_input(evidence: Evidence, runs: Runs) -> list[str]:
    lacks: dict[str, Callable[[Run], bool]] = {
        "Feature norms and validity counts need features": lambda run: run.norms is None,
        "Embedding quality and neural collapse need features": lambda r: not r.features_digest,
        "Class-weight norms and angles need weights": lambda run: "pairs" not in run.arrays,
        "Each example's angles need both features and weights": lambda r: "own" not in r.arrays,
        "Training curves need the training log": lambda run: not run.curves,
        "Parameter counts and timings need the model": lambda run: not run.cost,
    }
    skipped = []
    tested = {arm: [run for run in each if not run.diverged] for arm, each in runs.items()}
    for text, test in lacks.items():
        if arms := _arms_where(tested, test):
            skipped.append(f"{text}." if len(arms) == len(runs) else f"{text} ({listed(arms)}).")
    if evidence.train_counts is None:
        skipped.append("Shot groups and weight norm by class size need training counts.")
    kinds = {extra.kind for extra in evidence.extras}
    if not kinds & {"shifted", "corrupted"}:
        skipped.append("Accuracy under shift needs a shifted or corrupted test set.")
    if "unseen" not in kinds:
        skipped.append("Detection of unseen classes needs examples of them.")
    return skipped


def norm_finding(runs: Runs) -> str | None:
    """Judged on the first arm that has norms: the baseline, unless it lacks them."""
    for arm, each in runs.items():
        tested = [run for run in each if "feature_norm" in run.estimates]
        if not tested:
            continue
        by_seed = [run.estimates for run in tested]
        if all("norm_error_auroc" not in estimates for estimates in by_seed):
            return f"No: the features of {arm} all have one length, so the norm tells nothing."
        errors, flips = (
            level_of(column(by_seed, name))
            for name in ("norm_error_auroc", "normalised_accuracy_change")
        )
        return _about_norms(arm, errors, flips)
    return None


def _about_norms(arm: str, errors: Difference, flips: Difference) -> str:
    useful = flips.interval is not None and flips.interval[1] < 0
    if errors.mean is None or errors.interval is None:
        answer, text = "Unknown", f"{arm} has too few right or wrong answers to compare their norms"
    else:
        low, high = max(errors.interval[0], 0), min(errors.interval[1], 1)
        if low > 0.5 or high < 0.5:
            answer = "Yes" if abs(errors.mean - 0.5) >= 0.05 else "A little"
            text = f"the mistakes of {arm} have {'shorter' if low > 0.5 else 'longer'} features"
        else:
            answer = "Hardly" if low >= 0.45 and high <= 0.55 else "Not shown"
            text = f"the norm does not clearly tell the mistakes of {arm} from its right answers"
        text += f" (AUROC {errors.mean:.2f}, interval {low:.2f} to {high:.2f}; 0.5 is chance)"
    if flips.mean is None:
        return f"{answer}: {text}."
    change = with_interval(flips.mean, flips.interval, METRICS["accuracy"])
    cost = f"giving every feature one length after training changes accuracy by {change}"
    if not any(flips.per_seed):
        cost = "giving every feature one length after training leaves accuracy as it was"
    if useful and answer != "Yes":
        return f"Yes: {cost}. Yet {text}."
    return f"{answer}: {text}. {cost[0].upper()}{cost[1:]}."
