"""Scoring models on validation, and ranking the scores. Nothing here reads a test output."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from headtohead.analysis.adjustments import adjusted
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.records import Outputs, SeedRecord
from headtohead.spec.path import Scoring
from headtohead.store.manifest import Score

_UNSEEN_MISTAKES = 0.5  # docs/reference/solver.md says how it was chosen


def validation_score(
    models: Sequence[SeedRecord],
    scoring: Scoring,
    train_counts: np.ndarray,
    eps: float,
    smoothed: bool = False,
) -> Score:
    """Return the models' mean score, at the best strength of their adjustment.

    If `smoothed`, an NLL that chooses includes the cost of mistakes that validation may lack.
    """
    if any(model.val is None for model in models):
        return Score(None, None, diverged=True)
    chooser = scoring.select_by or scoring.metric
    names = {scoring.metric, chooser, "nll"}
    scores = []
    for strength in scoring.strengths or [None]:
        changed = [adjusted(model, scoring.adjust, strength, train_counts, eps) for model in models]
        outputs = [model.val for model in changed if model.val]
        means = {name: mean_if_known([*map(METRICS[name].score, outputs)]) for name in names}
        badness = _badness(means[chooser], chooser) if scoring.select_by else None
        if smoothed and chooser == "nll" and means["nll"] is not None:
            badness = means["nll"] + fmean(map(_cost_of_unseen_mistakes, outputs))
        scores.append(Score(means[scoring.metric], means["nll"], strength, badness=badness))
    return scores[best_first(scores, scoring.metric)[0]]


def _cost_of_unseen_mistakes(validation: Outputs) -> float:
    """Return how much NLL would rise if half an answer should have been its runner-up.

    On a small set with hardly a mistake, NLL alone rewards confidence without end.
    """
    runner_up, answer = np.partition(validation.logits, -2, axis=1)[:, -2:].T
    return _UNSEEN_MISTAKES * float(np.mean(answer - runner_up)) / len(answer)


def badness_of(score: Score, metric: str) -> float:
    """Return the score in the metric that chooses, signed so that lower is better."""
    badness = _badness(score.score, metric) if score.badness is None else score.badness
    # Rounded, so that equal accuracies summed in another order still tie.
    return math.inf if badness is None else round(badness, 12)


def best_first(scores: Sequence[Score], metric: str) -> list[int]:
    """Return the scores' places, from the best to the worst. Ties go to the lower NLL."""

    def rank(place: int) -> tuple[float, float]:
        nll = scores[place].nll
        return badness_of(scores[place], metric), math.inf if nll is None else nll

    return sorted(range(len(scores)), key=rank)


def mean_if_known(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if any value is undefined."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    return sum(known) / len(known) if len(known) == len(values) else None


def _badness(value: float | None, metric: str) -> float | None:
    return None if value is None else -METRICS[metric].sign * value
