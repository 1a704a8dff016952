"""What it would take to settle an open comparison, and advice on it, the cheapest way first."""

import math
import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from headtohead.analysis.interval import Variance
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.phrases import arm_name, upper_bound
from headtohead.analysis.records import Evidence
from headtohead.prose import join_and
from headtohead.spec.limits import LIMITS
from headtohead.spec.study import FOLDS
from headtohead.store.results_schema import Comparison, Needed, Noise

Amount = TypeVar("Amount", int, float)
# Beyond these, "get more" is no advice that anyone can follow.
_MOST_RUNS = 50
_MOST_TIMES_THE_EXAMPLES = 10
_MOST_TOLERANCES = 5  # nobody would call a larger gain too little to matter
_GROWTH = [1.1**step for step in range(1, 73)]  # up to about a thousand times the examples


def advice(comparisons: Sequence[Comparison], evidence: Evidence, tested: int) -> Iterator[str]:
    """Yield the steps that could settle the open comparisons. `tested` counts the examples."""
    keys = list(dict.fromkeys(key for entry in comparisons for key in entry.settle_with))
    if keys and evidence.command:
        yield f"To get a verdict, run: {_rerun(evidence.command, keys, ['out'])}"
    close = [entry for entry in comparisons if entry.decision == "open" and entry.needed]
    if close:
        metric = METRICS[evidence.metric]
        largest = max(metric.sign * end for entry in close for end in entry.interval or ())
        baseline = arm_name(close[0].baseline, evidence.labels)
        if largest <= _MOST_TOLERANCES * max(metric.tolerance, evidence.tolerance or 0.0):
            yield (
                f"Switching would gain at most {upper_bound(largest, metric)}. If that is too "
                f"little to matter, keep {baseline}."
            )
        yield from _more_evidence({e.arm: e.needed for e in close if e.needed}, evidence, tested)
    if comparisons and evidence.scope == "one_split" and evidence.adds_repeats:
        repeated = f"headtohead compare repeats={FOLDS}, with the same data and encoder."
        if evidence.command:
            repeated = _rerun(evidence.command, [f"repeats={FOLDS}"], ["seeds", "out"])
        yield f"Another split may give another verdict. To allow for that, add repeats: {repeated}"


def _more_evidence(needed: Mapping[str, Needed], evidence: Evidence, tested: int) -> Iterator[str]:
    """Yield how many runs or examples would settle the arms, where that is within reach."""

    def question(arms: Sequence[str]) -> str:
        names = join_and([arm_name(arm, evidence.labels) for arm in arms])
        return "it" if len(arms) == len(needed) else f"it for {names}"

    runs = "seeds" if evidence.scope == "one_split" else "repeats"
    most = _MOST_TIMES_THE_EXAMPLES * tested
    by_runs = {arm: n.runs for arm, n in needed.items() if n.runs and n.runs <= _MOST_RUNS}
    by_data = {arm: n.examples for arm, n in needed.items() if n.examples and n.examples <= most}
    if by_runs:
        count = max(by_runs.values())
        chance = "may" if any(needed[arm].runs_at_least for arm in by_runs) else "should"
        line = f"Running {count} {runs} in all {chance} settle {question(list(by_runs))}"
        command = evidence.command and _rerun(evidence.command, [f"{runs}={count}"])
        yield f"{line}: {command}" if command else f"{line}."
    if by_data:
        examples = "classes" if any(e.kind == "shots" for e in evidence.extras) else "examples"
        examples = examples if evidence.scope == "splits" else f"test {examples}"
        yield (
            f"About {max(by_data.values()):,} {examples} (you have {tested:,}) should settle "
            f"{question(list(by_data))}."
        )
    if out_of_reach := [arm for arm in needed if arm not in by_runs | by_data]:
        yield (
            f"Neither {_MOST_RUNS} {runs} nor {_MOST_TIMES_THE_EXAMPLES} times the data is likely "
            f"to settle {question(out_of_reach)}, so choose on other grounds."
        )


def _rerun(command: str, settings: Sequence[str], dropped: Sequence[str] = ()) -> str:
    """Return `command` with these KEY=VALUE settings, and without the `dropped` keys."""

    def key_of(word: str) -> str:
        return word.lstrip("+").partition("=")[0]

    replaced = {*dropped, *map(key_of, settings)}
    kept = [word for word in shlex.split(command) if key_of(word) not in replaced]
    return shlex.join([*kept, *settings])


def noise_shares(variance: Variance, repeated: bool) -> Noise | None:
    """Return the shares of the variance that examples, repeats and seeds account for."""
    examples = variance.examples + max(variance.floors)
    total = examples + variance.between
    if not total:
        return None
    seeds = variance.of_seeds if repeated else variance.between
    return Noise(examples / total, (variance.between - seeds) / total, seeds / total)


def amounts_needed(
    mean: float,
    variance: Variance,
    settles: Callable[[tuple[float, float]], bool],
    comparisons: int,
) -> Needed:
    """Return how many runs, or examples, would give an interval that `settles` the question.

    This assumes that the mean difference stays as it is.
    """

    def is_enough(grown: Variance) -> bool:
        below, above = grown.half_widths(comparisons)
        return settles((mean - below, mean + above))

    def least(amounts: Sequence[Amount], grow: Callable[..., Variance]) -> Amount | None:
        # More never widens the interval, so a binary search finds the first that is enough.
        place = bisect_left(amounts, True, key=lambda amount: is_enough(grow(variance, amount)))
        return amounts[place] if place < len(amounts) else None

    units = least(range(variance.units + 1, LIMITS["repeats"] + 1), _with_units)
    factor = least(_GROWTH, _with_examples)
    return Needed(
        units,
        None if factor is None else _rounded_up(factor * variance.size),
        runs_at_least=variance.model_by_example is None and (units or 0) > FOLDS,
    )


def _with_units(now: Variance, units: int) -> Variance:
    """Return the variance to expect with this many repeats or seeds in all."""
    # Where it is not measured, all of the examples' noise may average out. That is a lower bound.
    averaged = now.examples if now.model_by_example is None else now.model_by_example
    if not now.folds:
        examples = now.examples - averaged * (1 - now.units / units)
        return replace(now, units=units, between=now.between * now.units / units, examples=examples)
    share = min(now.units, FOLDS) / min(units, FOLDS)  # up to five, each fold adds examples
    examples = (now.examples - averaged) * share + averaged * now.units / units
    floors = (now.floors[0] * share**2, now.floors[1] * share**2)
    return replace(now, units=units, between=now.between * share, examples=examples, floors=floors)


def _with_examples(now: Variance, factor: float) -> Variance:
    """Return the variance to expect with `factor` times the examples."""
    return replace(
        now,
        examples=now.examples / factor,
        floors=(now.floors[0] / factor**2, now.floors[1] / factor**2),
        freedom=now.freedom * factor,
        between=now.between / factor if now.folds else now.between,  # folds also train on more
    )


def _rounded_up(count: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit
