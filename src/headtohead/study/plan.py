"""Which runs a study consists of."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.quasirandom import SobolEngine

from headtohead.spec.parse import updated
from headtohead.spec.run import Recipe, RunSpec
from headtohead.spec.study import SEARCH_KEYS, TUNING_SEED, ArmSpec, Range, StudySpec

Settings = Mapping[str, float]


@dataclass(frozen=True)
class Trial:
    settings: Settings
    run: RunSpec


@dataclass(frozen=True)
class Plan:
    study: StudySpec  # with every `auto` settled
    tuning_fingerprint: str
    fingerprint: str

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        return {
            arm.name: [
                Trial(
                    point, RunSpec(_set(arm, point), TUNING_SEED, "trial", self.tuning_fingerprint)
                )
                for point in search_points(arm, self.study.trials)
            ]
            for arm in self.study.arms
        }

    def tuning_runs(self) -> list[RunSpec]:
        return [trial.run for trials in self.trials.values() for trial in trials]

    def final_runs(self, arm: ArmSpec, settings: Settings) -> list[RunSpec]:
        recipe = _set(arm, settings)
        return [RunSpec(recipe, seed, "final", self.fingerprint) for seed in self.study.final_seeds]


def search_points(arm: ArmSpec, count: int) -> list[Settings]:
    """The first `count` Sobol points, so that a larger budget keeps a smaller one's trials.

    A dimension's place depends on its name alone, which gives all arms the same points on the
    dimensions that they share. The sequence's corner is skipped: it starts in the middle.
    """
    count = count if arm.search else min(count, 1)  # with nothing to vary, one trial is all of them
    names = [*SEARCH_KEYS, *sorted(set(arm.search) - set(SEARCH_KEYS))]
    points = SobolEngine(len(names)).draw(count + 1, dtype=torch.float64)[1:].tolist()
    spans = {name: span for name, span in arm.search.items() if isinstance(span, Range)}
    return [{name: span.at(p[names.index(name)]) for name, span in spans.items()} for p in points]


def _set(arm: ArmSpec, settings: Settings) -> Recipe:
    return updated(arm.recipe, {arm.key_of(name): value for name, value in settings.items()})
