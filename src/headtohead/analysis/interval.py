"""An interval on a difference, which counts the noise of the test examples and of retraining."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from headtohead.analysis.alignment import Axis, Unit, units_of
from headtohead.analysis.estimate import Estimate, group_codes
from headtohead.analysis.metrics import deciding_metric
from headtohead.analysis.scoring import class_floor
from headtohead.spec.study import FOLDS

LEVEL = 0.95
ENOUGH_SEEDS = 5  # with fewer, the estimated degrees of freedom are themselves too noisy
ASSUMED_DISAGREEMENT = 0.04
# A class of fewer groups shows too little of its variance, and needs a floor of its own.
_GROUPS_PER_CLASS = 10
_FLATTERY_PER_IMBALANCE = 0.6  # in standard deviations of one example's score, by simulation
_INFLUENCE = attrgetter("influence")
_CHANGE_IF_WRONG = attrgetter("change_if_wrong")


@dataclass(frozen=True)
class Variance:
    """The parts of a mean difference's variance. A unit is a repeat, or on one split a seed."""

    examples: float
    floors: tuple[float, float]  # added to the variance below and above the estimate
    freedom: float  # of `examples`
    between: float  # from the spread of the units
    units: int
    of_seeds: float  # the part of `between` that seeds within a repeat explain
    # The part of `examples` that retesting averages away. None where no example was tested twice.
    model_by_example: float | None
    size: int  # distinct examples
    folds: bool

    def half_widths(self, comparisons: int) -> tuple[float, float]:
        """Return how far the interval reaches below and above the estimate."""
        below, above = (self._half_width(floor, comparisons) for floor in self.floors)
        return below, above

    def _half_width(self, floor: float, comparisons: int) -> float:
        """Combine the parts by Satterthwaite's rule, or with few units each by its own t."""
        rest = self.examples + floor
        between = self.between
        units = self.units
        if units < ENOUGH_SEEDS:
            of_units = t_quantile(units - 1, comparisons) ** 2 * between if units > 1 else 0.0
            return math.sqrt(of_units + t_quantile(self.freedom, comparisons) ** 2 * rest)
        total = between + rest
        uncertainty = between**2 / (units - 1) + self.examples**2 / self.freedom
        freedom = min(total**2 / uncertainty, self.freedom) if uncertainty else self.freedom
        return t_quantile(freedom, comparisons) * math.sqrt(total)


@dataclass(frozen=True)
class Difference:
    """Arm minus baseline, over the runs at which both have a value."""

    mean: float | None
    per_seed: list[float | None]
    interval: tuple[float, float] | None = None
    narrowed_by: str | None = None  # seeds, repeats or examples: whichever adds most to the width
    variance: Variance | None = None


def difference(
    arm: Sequence[Estimate],
    baseline: Sequence[Estimate],
    comparisons: int = 1,
    own_score: bool = False,
) -> Difference:
    """Return the mean difference of runs that are paired by position, with its interval.

    `comparisons` is the size of the Bonferroni family. `own_score` says that the baseline is zero.
    """
    paired = list(zip(arm, baseline, strict=False))
    per_seed = [
        None if a.value is None or b.value is None else a.value - b.value for a, b in paired
    ]
    defined = [pair for pair, value in zip(paired, per_seed, strict=True) if value is not None]
    units = units_of(defined)
    if not units:
        return Difference(None, per_seed)
    mean = float(np.mean([np.mean(unit.differences) for unit in units]))
    variance = _variance(units, own_score)
    if variance is None:
        return Difference(mean, per_seed)
    below, above = variance.half_widths(comparisons)
    examples_alone = max(replace(variance, between=0.0).half_widths(comparisons))
    narrowed_by = "examples" if examples_alone else None
    if len(units) == 1 or max(below, above) ** 2 > 2 * examples_alone**2:
        narrowed_by = "seeds" if units[0].first.repeat is None else "repeats"
    return Difference(mean, per_seed, (mean - below, mean + above), narrowed_by, variance)


def level_of(estimates: Sequence[Estimate], comparisons: int = 1) -> Difference:
    """Return one arm's own value and interval, as its difference from zero."""

    def zeros(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.zeros_like(values)

    nothing = [
        Estimate(0.0, zeros(run.influence), change_if_wrong=zeros(run.change_if_wrong))
        for run in estimates
    ]
    return difference(estimates, nothing, comparisons, own_score=True)


def t_quantile(freedom: float, comparisons: int = 1) -> float:
    """Return Student's two-sided quantile at LEVEL, widened for so many comparisons."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - (1 - LEVEL) / (2 * comparisons)))


def sampling_variance(influence: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the variance of an estimate with these influences. Groups may be names or numbers."""
    count = len(influence) if groups is None else len(np.unique(groups))
    if count < 2:
        return 0.0
    shares = _by_group(influence, group_codes(groups))
    return float(shares @ shares) * count / (count - 1)


def _variance(units: Sequence[Unit], own_score: bool) -> Variance | None:
    """Return the parts of the mean difference's variance, or None if it has no sound interval."""
    first = units[0].first
    if first.influence is None:
        return None
    axis = Axis(units, len(first.influence))
    arm = axis.mean(0, _INFLUENCE)
    baseline = axis.mean(1, _INFLUENCE)
    groups = axis.groups
    if arm is None or baseline is None or (len(arm) < 2 if groups is None else not groups.any()):
        return None
    examples = sampling_variance(arm - baseline, groups)
    clumping = _clumping((arm, baseline), groups)
    estimates = [estimate for unit in units for pair in unit.pairs for estimate in pair]
    if groups is not None and _effective_count(groups) < _GROUPS_PER_CLASS * first.classes:
        estimates = [estimate.loosened() for estimate in estimates]
    floor = max(estimate.floor for estimate in estimates)
    floor *= (clumping * axis.share_tested) ** 2
    if own_score and first.tight and first.classes == 1:
        floor += _flattery(axis, arm) ** 2
    down, up = _nll_tail_floors(axis, _by_group(arm - baseline, groups), clumping)

    count = len(units)
    within = float(np.mean([_within(unit) for unit in units]))
    model_by_example = None
    if axis.times_tested > 1:
        excess = max(0.0, within * axis.share_tested - examples)
        model_by_example = min(excess / (axis.times_tested - 1), examples)
    spread = float(np.var([np.mean(u.differences) for u in units], ddof=1)) if count > 1 else 0.0
    # The spread of the units holds noise that `examples` has already counted.
    counted_twice = within if axis.folds else count * (model_by_example or 0.0)
    spread = max(0.0, spread - _share_taken_out(first, axis, own_score) * counted_twice)
    # Folds beyond five hold the same examples again, and so average away no more of their luck.
    between = spread / (min(count, FOLDS) if axis.folds else count)
    seeds = [np.var(u.differences, ddof=1) / len(u.pairs) for u in units if len(u.pairs) > 1]
    return Variance(
        examples=examples,
        floors=(floor + 2 * down**2, floor + 2 * up**2),
        freedom=axis.size - 1 if groups is None else max(_effective_count(groups) - 1, 1),
        between=between,
        units=count,
        of_seeds=min(float(np.mean(seeds)) / count, between) if seeds else 0.0,
        model_by_example=model_by_example,
        size=axis.size,
        folds=axis.folds,
    )


def _share_taken_out(estimate: Estimate, axis: Axis, own_score: bool) -> float:
    """Return how much of the noise that is counted twice may be taken out, by simulation.

    Folds share training examples, which hides part of their noise, and what is left in makes up
    for that. The hidden part is small beside the noise of right and wrong answers. It is large for
    a loss, and larger still for an arm's own score on groups. A few units show their spread too
    poorly to take more out of it, and on one test set even five do.
    """
    if estimate.tight and own_score and axis.groups is not None:
        return 0.0
    if not estimate.tight or own_score or len(axis.units) < ENOUGH_SEEDS:
        return 0.5 if axis.folds else 0.0
    if estimate.counts_hits and estimate.solved and axis.folds:
        # With no noise from seeds, a spread a little above the examples' own is mostly chance.
        return 1.5
    if estimate.counts_hits:
        return 1.0 if axis.folds else 0.5
    return 0.25 if axis.folds else 0.0


def _flattery(axis: Axis, influence: np.ndarray) -> float:
    """Return roughly how much an arm's own score gains from the class mix that all folds share.

    A class that happens to have more groups is both learnt better and tested more. Fresh data would
    not favour it. Both sides of a difference gain alike, and a mean over classes gains nothing.
    """
    imbalance = np.mean([unit.first.imbalance for unit in axis.units]) * axis.share_tested
    of_one_example = math.sqrt(axis.size * float(influence @ influence))
    return _FLATTERY_PER_IMBALANCE * float(imbalance) * of_one_example


def _within(unit: Unit) -> float:
    """Return the variance of one unit's difference over its own examples."""
    arm, baseline = (np.asarray(unit.mean(side, _INFLUENCE)) for side in (0, 1))
    return sampling_variance(arm - baseline, unit.first.groups)


def _by_group(influence: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each group's share of the error, corrected for the pull of large groups."""
    if groups is None:
        return influence
    sizes = np.bincount(groups)
    return np.bincount(groups, influence) * (1 - 1 / len(sizes)) / (1 - sizes / len(groups))


def _effective_count(groups: np.ndarray) -> float:
    """Return the number of groups if they are equal in size, and less if a few are large."""
    sizes = np.bincount(groups).astype(np.float64)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _clumping(influences: Sequence[np.ndarray], groups: np.ndarray | None) -> float:
    """Return how many examples go wrong together: 1 without groups, the group size for copies."""
    if groups is None:
        return 1.0
    alone = sum(float(shares @ shares) for shares in influences)
    if alone < 1e-30:  # no mistake shows how they clump, so assume the worst
        return len(groups) / _effective_count(groups)
    together = sum(float((np.bincount(groups, shares) ** 2).sum()) for shares in influences)
    return max(together / alone, 1.0)


def _nll_tail_floors(axis: Axis, shares: np.ndarray, clumping: float) -> tuple[float, float]:
    """Return how far one unlucky example could move a difference of NLL, down and up.

    A few confident mistakes make up much of NLL, and a test set that lacks them shows both too
    small a mean and too small a variance. One like the worst seen widens only its own side.
    """
    arm = axis.mean(0, _CHANGE_IF_WRONG)
    baseline = axis.mean(1, _CHANGE_IF_WRONG)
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
    """Return a best case for the interval's half-width, before anything is trained.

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
