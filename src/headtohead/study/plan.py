"""Which runs a study consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.quasirandom import SobolEngine

from headtohead.spec.parse import updated
from headtohead.spec.run import Recipe, RunSpec
from headtohead.spec.study import SEARCH_KEYS, TUNING_SEED, ArmSpec, Range, StudySpec
from headtohead.store.manifest import Score
from headtohead.study.tuning import Evaluate, Proposal, Settings, Slot, full


@dataclass(frozen=True)
class Fingerprints:
    """Of one split of the data."""

    tuning: str  # leaves the test set out
    whole: str


@dataclass(frozen=True)
class Plan:
    study: StudySpec  # with every `auto` resolved
    splits: Sequence[Fingerprints]  # one for each repeat

    @property
    def slots(self) -> list[Slot]:
        return [(repeat, arm.name) for repeat in range(len(self.splits)) for arm in self.study.arms]

    def arm(self, name: str) -> ArmSpec:
        return next(arm for arm in self.study.arms if arm.name == name)

    def tune(self, evaluate: Evaluate) -> None:
        if self.study.trials:
            full({slot: self.search_points(slot) for slot in self.slots}, evaluate)

    def tuning_runs(self) -> list[RunSpec]:
        """The runs that tuning would ask for if all trials tied."""
        runs: list[RunSpec] = []

        def note(asked: Mapping[Slot, Sequence[Proposal]]) -> dict[Slot, list[Score]]:
            runs.extend(self.trial(slot, each) for slot in asked for each in asked[slot])
            return {slot: [Score(0.0, 0.0)] * len(each) for slot, each in asked.items()}

        self.tune(note)
        return runs

    def trial(self, slot: Slot, proposal: Proposal) -> RunSpec:
        repeat, arm = slot
        recipe = _with(self.arm(arm), proposal.settings)
        return RunSpec(recipe, TUNING_SEED, "trial", self.splits[repeat].tuning)

    def final_runs(self, arm: ArmSpec, settings: Settings, repeat: int = 0) -> list[RunSpec]:
        recipe, data = _with(arm, settings), self.splits[repeat].whole
        return [RunSpec(recipe, seed, "final", data) for seed in self.study.final_seeds]

    def search_points(self, slot: Slot) -> list[Settings]:
        """The first Sobol points, so that a larger budget keeps a smaller one's trials.

        A dimension's place depends on its name alone, which gives all arms the same points on the
        dimensions that they share. The sequence's corner is skipped: it starts in the middle.
        """
        search = self.arm(slot[1]).search
        count = self.study.trials if search else min(self.study.trials, 1)  # nothing to vary
        names = [*SEARCH_KEYS, *sorted(set(search) - set(SEARCH_KEYS))]
        points = SobolEngine(len(names)).draw(count + 1, dtype=torch.float64)[1:].tolist()
        spans = {name: span for name, span in search.items() if isinstance(span, Range)}
        return [
            {name: span.at(p[names.index(name)]) for name, span in spans.items()} for p in points
        ]


def _with(arm: ArmSpec, settings: Settings) -> Recipe:
    return updated(arm.recipe, {arm.key_of(name): value for name, value in settings.items()})
