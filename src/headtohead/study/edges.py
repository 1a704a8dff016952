"""Settings whose best value may lie beyond those that were tried. Only validation is read."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Literal

from headtohead.analysis.estimate import Estimate
from headtohead.analysis.interval import sampling_variance
from headtohead.spec.study import ArmSpec, Range
from headtohead.store.manifest import Candidate, Choice, Edge
from headtohead.study.adjust import METHODS, strengths
from headtohead.study.reader import RunReader
from headtohead.study.select import best_first, estimate
from headtohead.study.tested import TestedArm

Side = Literal["low", "high"]
_FALSE_ALARMS = 0.05  # in a majority of the repeats


def majority(repeats: int) -> int:
    return repeats // 2 + 1


def gain(after: Estimate, before: Estimate) -> Estimate:
    """Paired, on the same examples."""
    if after.influence is None or before.influence is None:
        return Estimate(None)
    value = (after.value or 0.0) - (before.value or 0.0)
    return Estimate(value, after.influence - before.influence, groups=after.groups)


def beyond_noise(change: Estimate, repeats: int) -> bool:
    """The more repeats have to agree, the less each one has to show."""
    if change.value is None or change.influence is None:
        return False
    noise = math.sqrt(sampling_variance(change.influence, change.groups))
    return change.value > _errors_needed(repeats) * noise


def _errors_needed(repeats: int) -> float:
    low, high = 0.0, 0.5  # around the chance that one repeat may have of a false alarm
    for _ in range(30):
        p = (low + high) / 2
        counts = range(majority(repeats), repeats + 1)
        chance = sum(math.comb(repeats, k) * p**k * (1 - p) ** (repeats - k) for k in counts)
        low, high = (p, high) if chance < _FALSE_ALARMS else (low, p)
    return NormalDist().inv_cdf(1 - low)


def end_tried(value: float, tried: Sequence[float]) -> Side | None:
    """Which end of the values tried `value` is. Nothing lies beyond a low end of zero."""
    if min(tried) == max(tried):
        return None
    return "high" if value == max(tried) else "low" if 0 < value == min(tried) else None


def rising_edges(
    arm: ArmSpec,
    candidates: Sequence[Candidate],
    choice: Choice,
    reader: RunReader,
    metric: str,
    repeats: int,
) -> Iterator[Edge]:
    """Where the winner is the last value tried, and clearly beats a runner-up on the same side."""
    ranked = [at for at in best_first(choice.scores, metric) if not candidates[at].epochs]
    if len(ranked) < 2:
        return
    for name, span in arm.search.items():
        tried = sorted(candidate.settings[name] for candidate in candidates)
        best, second = (candidates[at].settings[name] for at in ranked[:2])
        side = end_tried(best, tried)
        outer = {
            "high": second >= tried[(len(tried) - 1) // 2],
            "low": second <= tried[len(tried) // 2],
        }
        if side is None or not outer[side] or (side == "low" and _starts_at_zero(span)):
            continue
        winner, runner_up = (
            estimate(arm, candidates[at].runs, reader, metric, choice.scores[at].strength)
            for at in ranked[:2]
        )
        if beyond_noise(rise := gain(winner, runner_up), repeats):
            yield Edge(name, side, rise.value or 0.0)


def _starts_at_zero(span: Range | str) -> bool:
    return isinstance(span, Range) and span.low == 0


def adjustment_edges(arm: TestedArm, repeats: int) -> Iterator[Edge]:
    grid = list(strengths(arm.spec))
    if arm.strength is None or not (side := end_tried(arm.strength, grid)):
        return
    last, before = (
        estimate(arm.spec, arm.finals, arm.reader, arm.metric, strength)
        for strength in (arm.strength, grid[-2 if side == "high" else 1])
    )
    if beyond_noise(rise := gain(last, before), repeats):
        yield Edge(METHODS[arm.spec.adjust].setting, side, rise.value or 0.0)


def widening(arm: ArmSpec, setting: str) -> str:
    """The remedy, with the key that widens the setting's range."""
    if setting in arm.search:
        return f"Widen search.{setting}."
    grid = strengths(arm)
    low = grid[0] / 4
    return f"Widen it: arms.{arm.name}.adjust_range=[{low:g},{2 * grid[-1]:g}]."
