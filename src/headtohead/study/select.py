"""Choosing on validation. Nothing here is handed a test output."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from headtohead.analysis.metrics import deciding_metric
from headtohead.analysis.records import SeedRecord
from headtohead.spec.study import ArmSpec
from headtohead.study.adjust import METHODS, adjusted


@dataclass(frozen=True)
class Score:
    score: float | None  # None where a run diverged
    nll: float | None
    strength: float | None = None  # the adjustment's best setting
    diverged: bool = False


@dataclass(frozen=True)
class Choice:
    winner: int
    scores: tuple[Score, ...]  # one for each candidate

    @property
    def best(self) -> Score:
        return self.scores[self.winner]


def choose(
    arm: ArmSpec,
    candidates: Sequence[Sequence[str]],
    load: Callable[[str], SeedRecord],
    metric: str,
    train_counts: np.ndarray,
) -> Choice:
    """The candidate, a list of runs, with the best mean score. Ties go to the lower NLL."""
    decides, nll = deciding_metric(metric), deciding_metric("nll")
    sign = -1 if decides.higher_is_better else 1

    def badness(score: Score) -> tuple[float, float]:
        # Rounded, so that equal accuracies summed in another order still tie.
        first = math.inf if score.score is None else round(sign * score.score, 12)
        return first, math.inf if score.nll is None else score.nll

    def scored(models: Sequence[SeedRecord], strength: float | None) -> Score:
        eps = arm.recipe.head.eps
        seen = [adjusted(model, arm.adjust, strength, train_counts, eps).val for model in models]
        means = [_mean([m.score(val) for val in seen if val]) for m in (decides, nll)]
        return Score(means[0], means[1], strength)

    def best_score(run_ids: Sequence[str]) -> Score:
        models = [load(run_id) for run_id in run_ids]
        if any(model.val is None for model in models):
            return Score(None, None, diverged=True)
        grid = METHODS[arm.adjust].grid if arm.adjust in METHODS else [None]
        return min((scored(models, strength) for strength in grid), key=badness)

    scores = tuple(map(best_score, candidates))
    return Choice(min(range(len(scores)), key=lambda index: badness(scores[index])), scores)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None and math.isfinite(value)]
    return sum(known) / len(known) if len(known) == len(values) else None
