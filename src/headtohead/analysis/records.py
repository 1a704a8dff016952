"""What the analysis reads: saved arrays, from our runs or anyone's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headtohead.cautions import Caution
from headtohead.spec.defaults import DEFAULTS, LATEST_DEFAULTS, Defaults
from headtohead.spec.model import DEFAULT_EPS
from headtohead.store.manifest import ExtraInfo as ExtraInfo
from headtohead.store.results_schema import Arm, Scope


@dataclass(frozen=True)
class Outputs:
    """One model on one set of examples. A repeat's runs hold them in the same order."""

    logits: np.ndarray  # [N, C]
    labels: np.ndarray  # [N]; an unseen set numbers its own classes, with -1 for no label
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    features: np.ndarray | None = None  # [N, D]; one shared object where the encoder is fixed
    norms: np.ndarray | None = None  # [N], before normalisation
    # For a data set's own episodes: each example's episode, and whether it is in the support.
    episode_ids: np.ndarray | None = None
    support: np.ndarray | None = None
    rows: np.ndarray | None = None  # [N], each example's place in the data, where folds need it
    unseen: "Outputs | None" = None  # beside validation, the unseen examples that may be tuned on
    # For the queries of few-shot episodes, whose logits and labels are of the episode's ways.
    classes: np.ndarray | None = None  # [K], the set's classes, numbered as in the data
    episodes: np.ndarray | None = None  # [N, ways], each query's ways, as places in `classes`
    shots: np.ndarray | None = None  # [N]
    mean_cosines: np.ndarray | None = None  # [N, ways], to the means of the support


@dataclass(frozen=True)
class SeedRecord:
    """One trained model."""

    seed: int
    test: Outputs | None  # None where the run diverged
    val: Outputs | None = None
    extras: Mapping[str, Outputs] = field(default_factory=dict)
    weights: np.ndarray | None = None  # [C, D], before normalisation
    bias: np.ndarray | None = None  # [C]
    class_means: np.ndarray | None = None  # [C, D], of training features
    within_covariance: np.ndarray | None = None  # [D, D], of training features
    # By epoch: train_loss, val_loss, val_accuracy, val_balanced_accuracy, scale, weight_norm.
    curves: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    # parameters, head_parameters, head_step_seconds, head_inference_seconds, batch_size.
    cost: Mapping[str, float] = field(default_factory=dict)
    repeat: int | None = None  # None where the study has one split
    train_counts: np.ndarray | None = None  # [C], where they are not the evidence's
    # By transfer set, the outputs of a probe on this model's encoder, which no adjustment changes.
    transfer: Mapping[str, Outputs] = field(default_factory=dict)


class LazyRecords(Sequence[SeedRecord]):
    """Loads each record when it is asked for, so that only one is in memory at a time."""

    def __init__(self, loaders: Sequence[Callable[[], SeedRecord]]) -> None:
        self.loaders = loaders

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: Any) -> Any:
        return self.loaders[index]()


@dataclass(frozen=True)
class ArmRecord:
    name: str
    seeds: Sequence[SeedRecord]  # paired with the other arms' by position; may load on access
    validation_score: float | None = None  # on the deciding metric
    plain_linear: bool | None = None  # are the logits w·h + b? None: unknown
    eps: float = DEFAULT_EPS  # a feature shorter than this has no direction
    info: Arm = field(default_factory=Arm)  # its results, before anything is measured


@dataclass(frozen=True)
class Evidence:
    """All that a verdict rests on. The first arm is the baseline."""

    arms: Sequence[ArmRecord]
    classes: Sequence[str]
    metric: str = "accuracy"
    tolerance: float | None = None  # None: the metric's own
    train_counts: np.ndarray | None = None  # [C]
    extras: Sequence[ExtraInfo] = ()
    unmatched: Sequence[str] = ()  # how the arms were not treated alike; any entry bars a verdict
    warnings: Sequence[Caution] = ()  # from the data and the protocol
    scope: Scope = "one_split"
    solved: bool = False  # whether no arm has noise from a seed
    deterministic: bool = False  # whether training again would give the same models
    labels: Mapping[str, str] = field(default_factory=dict)  # the user's own, by arm
    command: str | None = None  # of `compare`, which advice may change
    adds_repeats: bool = False  # whether to suggest repeats in place of one split
    rules: Defaults = DEFAULTS[LATEST_DEFAULTS]  # a saved study is judged as it was then
    ranks_by_validation: bool = False  # how studies of the first version chose among better arms

    @property
    def family(self) -> int:
        """How many intervals are widened to hold together. Arms that are one model count once."""
        return max(1, sum(arm.info.same_as is None for arm in self.arms) - 1)
