"""A measurement of one model, with what its interval needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A metric's value, and each example's share of its sampling error.

    The shares are `influence`, and sum to zero. For a mean they are `(x[i] - mean) / N`; for
    anything else they come from leaving example i out. Shares subtract between arms and add within
    groups, so one interval serves every metric.
    """

    value: float | None  # None: undefined
    influence: np.ndarray | None = None  # None: no sound interval
    floor: float = 0.0  # the variance of two disagreements that the test set happened to miss
    # For NLL, which has no largest step: the change in value if example i were a mistake.
    change_if_wrong: np.ndarray | None = None
    groups: np.ndarray | None = None  # each example's group, numbered from 0
    repeat: int | None = None  # runs of one repeat are averaged before the interval
    rows: np.ndarray | None = None  # in a fold, each example's number among those of all folds
    counts_hits: bool = False  # whether it rests only on which answers are right
    classes: int = 1  # that it is a mean over, each with equal weight
    solved: bool = False  # whether its model has no noise from a seed
    imbalance: float = 0.0  # in a fold, its `chance_imbalance`
    # Released versions had a looser interval, which their saved studies keep.
    tight: bool = True
    loose_floor: float | None = None  # where theirs differs

    def loosened(self) -> "Estimate":
        """Return the estimate as the released versions made it."""
        return replace(self, tight=False, floor=self.loose_floor or self.floor)


Estimates = dict[str, Estimate]
UNDEFINED = Estimate(None)


def mean_of(scores: np.ndarray, counted: np.ndarray | None = None) -> Estimate:
    """Return the mean of `scores`, over the rows marked in `counted` if that is given."""
    kept = scores if counted is None else scores[counted]
    if not len(kept):
        return UNDEFINED
    mean = float(kept.mean())
    influence = (scores - mean) / len(kept)
    return Estimate(mean, influence if counted is None else np.where(counted, influence, 0.0))


def rate_of(hits: np.ndarray, counted: np.ndarray | None = None) -> Estimate:
    """Return the share of `hits` that are true, over the rows marked in `counted` if given."""
    size = len(hits) if counted is None else int(counted.sum())
    if not size:
        return UNDEFINED
    return replace(mean_of(hits, counted), floor=2 / size**2, counts_hits=True)


def jackknifed(value: float, changes: np.ndarray, floor: float = 0.0) -> Estimate:
    """Return an estimate, given what leaving each example out adds to `value`."""
    size = len(changes)
    return Estimate(float(value), (changes.mean() - changes) * ((size - 1) / size), floor)


def group_codes(groups: np.ndarray | None) -> np.ndarray | None:
    """Return each example's group as a number from 0, or None if there are no groups."""
    return None if groups is None else np.unique(groups, return_inverse=True)[1]


def chance_imbalance(labels: np.ndarray, groups: np.ndarray | None) -> float:
    """Return how far drawing whole groups moves the classes' shares, as an expected χ² distance.

    What drawing single examples would do is left out, so it is 0 where groups mix the classes.
    """
    if groups is None:
        return 0.0
    (_, classes), cells = np.unique([groups, labels], axis=1, return_counts=True)
    shares = np.bincount(labels) / len(labels)
    sizes = np.unique(groups, return_counts=True)[1]
    of_groups = (cells**2 / shares[classes]).sum() - sizes @ sizes
    of_examples = len(labels) * (np.count_nonzero(shares) - 1)
    return max(0.0, float(of_groups - of_examples)) / len(labels) ** 2


def in_groups(estimates: Mapping[str, Estimate], codes: np.ndarray | None) -> Estimates:
    """Return the estimates with their examples' group codes attached."""
    return {name: replace(estimate, groups=codes) for name, estimate in estimates.items()}
