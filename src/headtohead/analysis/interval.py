"""An interval on a difference that counts the noise of both seeds and test examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtohead.analysis.estimate import Estimate, group_codes
from headtohead.analysis.metrics import deciding_metric
from headtohead.analysis.task import class_floor

LEVEL = 0.95
ENOUGH_SEEDS = 5  # with fewer, the estimated degrees of freedom are themselves too noisy
ASSUMED_DISAGREEMENT = 0.04


@dataclass(frozen=True)
class Difference:
    """Arm minus baseline, over the seeds at which both have a value."""

    mean: float | None
    per_seed: list[float | None]
    interval: tuple[float, float] | None = None
    narrowed_by: str | None = None  # seeds or examples: whichever adds more to the width


@dataclass(frozen=True)
class Sampling:
    """The test sample's share of the noise."""

    variance: float
    floors: tuple[float, float]  # added to the variance below and above the estimate
    freedom: float


def difference(
    arm: Sequence[Estimate], baseline: Sequence[Estimate], comparisons: int = 1
) -> Difference:
    """Seeds pair by position. `comparisons` is the size of the Bonferroni family."""
    paired = list(zip(arm, baseline, strict=False))
    per_seed = [
        None if a.value is None or b.value is None else a.value - b.value for a, b in paired
    ]
    values = np.array([value for value in per_seed if value is not None])
    if not len(values):
        return Difference(None, per_seed)
    mean, seeds = float(values.mean()), len(values)
    sampling = _sampling(
        [p for p, value in zip(paired, per_seed, strict=True) if value is not None]
    )
    if sampling is None:
        return Difference(mean, per_seed)
    seed_variance = float(values.var(ddof=1)) / seeds if seeds > 1 else 0.0
    below, above = (
        _half_width(seed_variance, seeds, sampling, floor, comparisons) for floor in sampling.floors
    )
    examples_alone = _half_width(0.0, seeds, sampling, max(sampling.floors), comparisons)
    by_seeds = seeds == 1 or max(below, above) ** 2 > 2 * examples_alone**2
    narrowed_by = "seeds" if by_seeds else "examples" if examples_alone else None
    return Difference(mean, per_seed, (mean - below, mean + above), narrowed_by)


def level_of(estimates: Sequence[Estimate], comparisons: int = 1) -> Difference:
    """One arm's own value, as its difference from zero."""
    zeros = [Estimate(0.0, None if e.influence is None else 0 * e.influence) for e in estimates]
    return difference(estimates, zeros, comparisons)


def t_quantile(freedom: float, comparisons: int = 1) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - (1 - LEVEL) / (2 * comparisons)))


def _half_width(
    seed_variance: float, seeds: int, sampling: Sampling, floor: float, comparisons: int
) -> float:
    rest = sampling.variance + floor
    if seeds < ENOUGH_SEEDS:
        of_seeds = t_quantile(seeds - 1, comparisons) ** 2 * seed_variance if seeds > 1 else 0.0
        return math.sqrt(of_seeds + t_quantile(sampling.freedom, comparisons) ** 2 * rest)
    total = seed_variance + rest
    doubt = seed_variance**2 / (seeds - 1) + sampling.variance**2 / sampling.freedom
    freedom = min(total**2 / doubt, sampling.freedom) if doubt else sampling.freedom
    return t_quantile(freedom, comparisons) * math.sqrt(total)


def _sampling(pairs: Sequence[tuple[Estimate, Estimate]]) -> Sampling | None:
    arm, baseline = (_mean([pair[side].influence for pair in pairs]) for side in (0, 1))
    if arm is None or baseline is None or arm.shape != baseline.shape:
        return None
    groups = pairs[0][0].groups
    units = len(arm) if groups is None else int(groups.max()) + 1
    if units < 2:
        return None
    shares = _by_group(arm - baseline, groups)
    clumping = _clumping((arm, baseline), groups)
    floor = clumping**2 * max(estimate.floor for pair in pairs for estimate in pair)
    down, up = _surprises(pairs, shares, clumping)
    freedom = units - 1 if groups is None else max(_effective_count(groups) - 1, 1)
    variance = float(shares @ shares) * units / (units - 1)
    return Sampling(variance, (floor + 2 * down**2, floor + 2 * up**2), freedom)


def _mean(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Over seeds. None where any is missing, or they were measured on different examples."""
    present = [array for array in arrays if array is not None]
    if len(present) < len(arrays) or len({array.shape for array in present}) > 1:
        return None
    return sum(present[1:], present[0]) / len(present)


def _by_group(influence: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Each group's share of the error. A large group pulls the mean its way, hiding part of it."""
    if groups is None:
        return influence
    sizes = np.bincount(groups)
    return np.bincount(groups, influence) * (1 - 1 / len(sizes)) / (1 - sizes / len(groups))


def _effective_count(groups: np.ndarray) -> float:
    """The number of groups if they are equal in size, and less if a few hold most examples."""
    sizes = np.bincount(groups).astype(np.float64)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _clumping(influences: Sequence[np.ndarray], groups: np.ndarray | None) -> float:
    """How many examples go wrong together: 1 without groups, the group size for copies."""
    if groups is None:
        return 1.0
    alone = sum(float(each @ each) for each in influences)
    if alone < 1e-30:  # no mistake shows how they clump, so assume the worst
        return len(groups) / _effective_count(groups)
    together = sum(float((np.bincount(groups, each) ** 2).sum()) for each in influences)
    return max(together / alone, 1.0)


def _surprises(
    pairs: Sequence[tuple[Estimate, Estimate]], shares: np.ndarray, clumping: float
) -> tuple[float, float]:
    """How far one unlucky example could move a difference of NLL, down and up.

    A few confident mistakes make up much of NLL, and a test set that lacks them shows both too
    small a mean and too small a variance. One like the worst seen widens only its own side.
    """
    arm, baseline = (_mean([pair[side].stakes for pair in pairs]) for side in (0, 1))
    if arm is None or baseline is None:
        return 0.0, 0.0
    gaps = np.abs(arm - baseline)
    # The widest gap stands for a borderline example. It is capped at one nat, since it can
    # also belong to an example so easy that it would never be missed.
    unseen = clumping * max(float(np.median(gaps)), min(float(gaps.max()), 1 / len(gaps)))
    return max(unseen, -float(shares.min())), max(unseen, float(shares.max()))


def smallest_visible_difference(
    labels: np.ndarray, groups: np.ndarray | None, metric_name: str, comparisons: int
) -> float | None:
    """Roughly the interval's half-width on this test set, before anything is trained.

    It assumes that arms disagree on 4% of examples, and that seeds and the likeness within a group
    add nothing. None for a metric that is no rate of right answers.
    """
    metric = deciding_metric(metric_name)
    codes = group_codes(groups)
    units = len(labels) if codes is None or not len(labels) else _effective_count(codes)
    if metric.unit != "rate" or not metric.higher_is_better or units < 2:
        return None
    by_class = metric.name in ("balanced_accuracy", "macro_f1")
    support = np.unique(labels, return_counts=True)[1] if by_class else np.array([len(labels)])
    variance = ASSUMED_DISAGREEMENT * float((1 / support).sum()) / len(support) ** 2
    variance += class_floor(support)
    return min(t_quantile(units - 1, max(comparisons, 1)) * math.sqrt(variance), 1.0)
