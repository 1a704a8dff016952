"""A comparison: its arms, their budget and what decides between them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from headtohead.errors import InputError
from headtohead.spec.data import DataSpec
from headtohead.spec.limits import check_limit
from headtohead.spec.parse import flatten, plain, require
from headtohead.spec.run import Auto, Recipe, Runtime

# Final seeds count up from `seed`, and must stay clear of the one that tuning uses.
TUNING_SEED = 2**31 - 1

# The searched settings that need no `key`, in the order of their Sobol dimensions.
SEARCH_KEYS = {
    "lr": "optim.lr",
    "weight_decay": "optim.weight_decay",
    "scale": "scale.value",
    "margin": "loss.margin",
}

Adjustment = Literal["none", "tau_norm", "logit_adjust", "nearest_mean"]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = True
    integer: bool = False
    key: str | None = None

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        require(self.low < self.high, "A search range", ends, "a low end, then a higher one")
        require(self.low > 0 or not self.log, "A search range", ends, "positive, or log=false")

    def at(self, position: float) -> float:
        """The value at `position`, from 0 (low) to 1 (high)."""
        if self.log:
            value = self.low * (self.high / self.low) ** position
        else:
            value = self.low + (self.high - self.low) * position
        # Four digits: a winner can be typed back, and hashes alike under any maths library.
        return round(value) if self.integer else float(f"{value:.4g}")


@dataclass(frozen=True)
class ArmSpec:
    name: str
    recipe: Recipe
    search: dict[str, Auto | Range] = field(default_factory=dict)
    adjust: Adjustment = "none"

    def __post_init__(self) -> None:
        for name, span in self.search.items():
            if name not in SEARCH_KEYS and (span == "auto" or span.key is None):
                raise InputError(
                    f"search.{name} of arm {self.name} needs key (the setting to vary), low and "
                    f"high. Only {', '.join(SEARCH_KEYS)} are known by name."
                )
        head = self.recipe.head
        if self.adjust == "tau_norm" and not head.plain_linear:
            raise InputError(f"Arm {self.name}: adjust=tau_norm needs a linear head.")

    @property
    def identity(self) -> dict[str, Any]:
        return self.recipe.settings | flatten({"search": plain(self.search), "adjust": self.adjust})

    def key_of(self, name: str) -> str:
        """The dotted setting that the search dimension `name` varies."""
        span = self.search[name]
        return (span != "auto" and span.key) or SEARCH_KEYS[name]


@dataclass(frozen=True)
class StudySpec:
    """conf/config.yaml has the defaults, and explains them."""

    arms: tuple[ArmSpec, ...]  # the first is the baseline
    trials: int
    seeds: int
    seed: int
    metric: str
    tolerance: float | None

    def __post_init__(self) -> None:
        require(self.trials >= 0, "trials", self.trials, "0 or more")
        require(self.seeds >= 1, "seeds", self.seeds, "a count of at least 1")
        fits = 0 <= self.seed <= TUNING_SEED - self.seeds
        require(fits, "seed", self.seed, f"from 0 to {TUNING_SEED - self.seeds}")
        tolerance = self.tolerance
        require(tolerance is None or tolerance >= 0, "tolerance", tolerance, "0 or more")

    @property
    def final_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)


@dataclass(frozen=True)
class Request:
    """One command's settings. For `train`, the study has one arm, no trials and one seed."""

    dataset: DataSpec
    study: StudySpec
    runtime: Runtime
    out: str | None
    dry_run: bool
    figures: bool
    command: str  # what to type to repeat it

    def __post_init__(self) -> None:
        check_limit("trials", self.study.trials)
        check_limit("seeds", self.study.seeds)
        check_limit("epochs", max(arm.recipe.epochs for arm in self.study.arms))
