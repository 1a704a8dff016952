"""The question that a study asks: the keys under `task.`. conf/task/ explains them."""

from dataclasses import dataclass
from typing import Literal

from headtohead.errors import InputError
from headtohead.spec.fields import optional
from headtohead.spec.limits import check_limit
from headtohead.spec.parse import plain, require

_KEYS = {
    "classification": set(),
    "few_shot": {"ways", "shots", "queries", "episodes"},
    "incremental": {"steps", "memory"},
}


@dataclass(frozen=True)
class TaskSpec:
    kind: Literal["classification", "few_shot", "incremental"]
    ways: int = optional(0)
    shots: tuple[int, ...] = optional(())
    queries: int = optional(0)
    episodes: int = optional(0)
    steps: int = optional(0)
    memory: int = optional(0)

    def __post_init__(self) -> None:
        for key in sorted(plain(self).keys() - {"kind"} - _KEYS[self.kind]):
            owner = next(kind for kind, keys in _KEYS.items() if key in keys)
            raise InputError(f"task.{key} belongs to task={owner}. Add that, or leave it out.")
        if self.few_shot:
            require(self.ways >= 2, "task.ways", self.ways, "at least 2")
            sound = 0 < len(self.shots) == len(set(self.shots)) and min(self.shots) >= 1
            require(sound, "task.shots", list(self.shots), "distinct counts, such as [1,5]")
            require(self.queries >= 1, "task.queries", self.queries, "at least 1")
            require(self.episodes >= 30, "task.episodes", self.episodes, "at least 30")
            check_limit("task.episodes", self.episodes)
        if self.incremental:
            require(self.steps >= 2, "task.steps", self.steps, "at least 2")
            require(self.memory >= 0, "task.memory", self.memory, "0 or more")

    @property
    def few_shot(self) -> bool:
        return self.kind == "few_shot"

    @property
    def incremental(self) -> bool:
        return self.kind == "incremental"
