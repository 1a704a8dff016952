"""How the arms spend their trials. A strategy is handed a way to evaluate candidates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from headtohead.store.manifest import Score

Settings = Mapping[str, float]
Slot = tuple[int, str]  # a repeat and an arm, which has a search to itself


@dataclass(frozen=True)
class Proposal:
    settings: Settings


# Trains and scores the proposals of all slots at once, so that they can share stacks. A slot in
# which a run failed is left out of the answer.
Evaluate = Callable[[Mapping[Slot, Sequence[Proposal]]], Mapping[Slot, Sequence[Score]]]
Strategy = Callable[[Mapping[Slot, Sequence[Settings]], Evaluate], None]


def full(points: Mapping[Slot, Sequence[Settings]], evaluate: Evaluate) -> None:
    """Every point trains for all the epochs."""
    evaluate({slot: [Proposal(point) for point in each] for slot, each in points.items()})
