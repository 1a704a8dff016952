"""From intervals to a verdict, a recommendation and the sentences that state them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headtohead.analysis.estimate import UNDEFINED, Estimate, Estimates
from headtohead.analysis.interval import LEVEL, Difference, difference
from headtohead.analysis.metrics import METRICS, Metric
from headtohead.analysis.phrases import amount, with_interval
from headtohead.analysis.records import Evidence
from headtohead.analysis.runs import Run
from headtohead.analysis.summaries import on_same_examples
from headtohead.errors import InputError
from headtohead.prose import counted, listed
from headtohead.store.results import Comparison, Contrast, Decision, Recommendation, Verdict

Runs = Mapping[str, Sequence[Run]]  # by arm, the baseline first


def tolerance_of(metric: Metric, given: float | None) -> float:
    if given is None:
        return metric.tolerance
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given < math.inf:
        raise InputError(
            f"tolerance={given!r} is not a number of 0 or more. It is the difference too small to "
            f"matter, in the metric's own unit: {metric.name}'s default is {metric.tolerance}."
        )
    return float(given)


def verdict_of(interval: tuple[float, float], tolerance: float, higher_is_better: bool) -> Verdict:
    low, high = interval
    if -tolerance <= low and high <= tolerance:
        return "equivalent"
    if low > 0 or high < 0:
        return "better" if (low > 0) == higher_is_better else "worse"
    return "inconclusive"


def column(by_seed: Sequence[Estimates], name: str) -> list[Estimate]:
    return [estimates.get(name, UNDEFINED) for estimates in by_seed]


def contrast(arm: str, baseline: str, metric: str, found: Difference) -> Contrast:
    interval = found.interval and list(found.interval)
    if interval and METRICS[metric].unit == "rate":  # two erratic seeds can pass ±1
        interval = [max(interval[0], -1.0), min(interval[1], 1.0)]
    return Contrast(arm, baseline, metric, found.mean, interval or None, found.per_seed)


def same_test_set(runs: Sequence[Run]) -> bool:
    return len(on_same_examples(runs)) == sum(not run.diverged for run in runs)


def decide(evidence: Evidence, metric: Metric, runs: Runs) -> Decision:
    baseline, *others = runs
    tolerance, unmatched = tolerance_of(metric, evidence.tolerance), list(evidence.unmatched)
    if not unmatched:
        unmatched = _unmatched(runs)
    comparisons = [
        _compare(arm, baseline, runs, metric, tolerance, bool(unmatched)) for arm in others
    ]
    return Decision(
        metric=metric.name,
        tolerance=tolerance,
        level=LEVEL,
        baseline=baseline,
        comparisons=comparisons,
        verdict=_overall(comparisons, baseline, metric, tolerance),
        recommendation=_recommend(comparisons, evidence, metric),
        interval_note=_interval_note(comparisons),
        unmatched=unmatched,
    )


def _unmatched(runs: Runs) -> list[str]:
    found = []
    if not same_test_set([run for each in runs.values() for run in each]):
        found.append("The runs were not tested on the same examples.")
    if len({len(each) for each in runs.values()}) > 1:
        counts = listed([f"{arm} has {len(each)}" for arm, each in runs.items()])
        found.append(f"The arms have different numbers of seeds: {counts}.")
    return found


def _compare(
    arm: str, baseline: str, runs: Runs, metric: Metric, tolerance: float, withheld: bool
) -> Comparison:
    sides = [column([run.estimates for run in runs[name]], metric.name) for name in (arm, baseline)]
    found = difference(sides[0], sides[1], comparisons=len(runs) - 1)
    if not same_test_set([*runs[arm], *runs[baseline]]):
        found = Difference(found.mean, found.per_seed)
    verdict: Verdict | None = "inconclusive"
    reason = _obstacle(found, {name: runs[name] for name in (arm, baseline)}, metric)
    if withheld:
        verdict, reason = None, "the arms were not treated alike"
    elif reason is None and found.interval is not None:
        verdict = verdict_of(found.interval, tolerance, bool(metric.higher_is_better))
        if verdict == "inconclusive":
            reason = f"the interval includes zero and reaches beyond ±{amount(tolerance, metric)}"
    entry = Comparison(
        **vars(contrast(arm, baseline, metric.name, found)),
        verdict=verdict,
        excludes_zero=found.interval is not None
        and not found.interval[0] <= 0 <= found.interval[1],
        reason=reason,
        narrowed_by=found.narrowed_by,
        sentence="",
    )
    return replace(entry, sentence=_sentence(entry, metric, tolerance))


def _obstacle(found: Difference, runs: Runs, metric: Metric) -> str | None:
    """Why this difference is inconclusive, whatever its interval."""
    diverged = {arm: sum(run.diverged for run in each) for arm, each in runs.items()}
    if any(diverged.values()):
        parts = [f"{counted(count, 'seed')} of {arm}" for arm, count in diverged.items() if count]
        return f"{listed(parts)} diverged"
    if found.mean is None or None in found.per_seed:
        return f"{metric.noun} is undefined for some runs"
    if found.interval is None:
        return "the test set has too few independent examples for an interval"
    if len(found.per_seed) == 1:
        return "one seed cannot show how much retraining would move the result"
    return None


def _sentence(entry: Comparison, metric: Metric, tolerance: float) -> str:
    arm, baseline, verdict, on = entry.arm, entry.baseline, entry.verdict, metric.noun
    figure = ""
    if entry.difference is not None:
        figure = f" ({with_interval(entry.difference, entry.interval, metric)})"
    if verdict in ("better", "worse"):
        return f"{arm} is {verdict} than {baseline} on {on}{figure}."
    if verdict == "equivalent":
        small = ": the difference is real, but too small to matter" if entry.excludes_zero else ""
        within = amount(tolerance, metric)
        return f"{arm} is equivalent to {baseline} on {on}, to within {within}{figure}{small}."
    outcome = "has no verdict" if verdict is None else "is inconclusive"
    return f"{arm} against {baseline} {outcome} on {on}{figure}: {entry.reason}."


def _overall(
    comparisons: Sequence[Comparison], baseline: str, metric: Metric, tolerance: float
) -> str:
    if not comparisons:
        return f"{baseline} was measured alone, so there is no verdict."
    if len(comparisons) == 1:
        return comparisons[0].sentence
    if comparisons[0].verdict is None:
        return "There is no verdict, because the arms were not treated alike."
    endings = {
        "better": f"better than {baseline}",
        "worse": f"worse than {baseline}",
        "equivalent": f"equivalent to {baseline} to within {amount(tolerance, metric)}",
        "inconclusive": f"inconclusive against {baseline}",
    }
    parts = []
    for verdict, ending in endings.items():
        if arms := [entry.arm for entry in comparisons if entry.verdict == verdict]:
            parts.append(f"{listed(arms)} {'is' if len(arms) == 1 else 'are'} {ending}")
    return f"On {metric.noun}, {'; '.join(parts)}."


def _recommend(
    comparisons: Sequence[Comparison], evidence: Evidence, metric: Metric
) -> Recommendation:
    baseline = evidence.arms[0].name
    better = [entry.arm for entry in comparisons if entry.verdict == "better"]
    if not comparisons:
        return Recommendation(baseline, f"Add a second arm to compare {baseline} with.")
    if comparisons[0].verdict is None:
        return Recommendation(baseline, f"Keep {baseline} until a matched comparison is run.")
    if not better:
        return Recommendation(baseline, f"Keep {baseline}: no arm was shown to be better.")
    if len(better) == 1:
        return Recommendation(better[0], f"Use {better[0]}: it is better than {baseline}.")
    scores = {
        arm.name: arm.validation_score * (1 if metric.higher_is_better else -1)
        for arm in evidence.arms
        if arm.name in better and arm.validation_score is not None
    }
    if len(scores) < len(better):
        chosen, why = better[0], "it is listed first, and no validation score can rank them"
    else:
        chosen, why = max(scores, key=scores.__getitem__), "it scores best on validation"
    return Recommendation(chosen, f"Use {chosen}: {why}. {listed(better)} all beat {baseline}.")


def _interval_note(comparisons: Sequence[Comparison]) -> str | None:
    given = [entry for entry in comparisons if entry.interval is not None]
    if not given:
        return None
    if all(sum(value is not None for value in entry.per_seed) == 1 for entry in given):
        return (
            "With one seed an interval holds for those two trained models only, and counts only "
            "the noise of the test sample. Add seeds to get a verdict."
        )
    note = (
        "An interval counts the noise of both seeds and test examples, and holds for this training "
        "split and these chosen settings."
    )
    if len(comparisons) > 1:
        note += f" The {len(comparisons)} intervals are widened to hold together."
    advice = {
        frozenset({"seeds"}): " More seeds would narrow it most.",
        frozenset(
            {"examples"}
        ): " More test data would narrow it most; more seeds would do little.",
        frozenset({"seeds", "examples"}): " Some arms need more seeds, and others more test data.",
    }
    return note + advice.get(frozenset(filter(None, (entry.narrowed_by for entry in given))), "")
