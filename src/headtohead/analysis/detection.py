"""How well one score tells two kinds of example apart."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from headtohead.analysis.answers import Answers
from headtohead.analysis.estimate import UNDEFINED, Estimate, Estimates

KNOWN_ACCEPTED = 0.95
SCORES = {
    "confidence": "calibrated confidence",  # what an exported model gives
    "probability": "raw top probability",
    "logit": "top logit",
    "energy": "energy",
    "cosine": "top cosine",
    "norm": "feature norm",
}


def share_below(scores: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For each score, the share of the sorted `ordered` under it. A tie counts half."""
    left, right = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return (left + right) / (2 * len(ordered))


def auroc(scores: np.ndarray, positive: np.ndarray) -> Estimate:
    """The chance that a positive outscores a negative, with DeLong's variance.

    A NaN score, as for a vector with no direction, ranks below every other.
    """
    scores = np.where(np.isnan(scores), -np.inf, scores)
    high, low = scores[positive], scores[~positive]
    if not len(high) or not len(low):
        return UNDEFINED
    wins, losses = share_below(high, np.sort(low)), 1 - share_below(low, np.sort(high))
    value = float(wins.mean())
    influence = np.empty(len(scores))
    influence[positive] = (wins - value) / len(high)
    influence[~positive] = (losses - value) / len(low)
    # A new example moves its half of the sum by about 0.5, not by 1.
    return Estimate(value, influence, floor=0.5 / len(high) ** 2 + 0.5 / len(low) ** 2)


def logit_scores(answers: Answers, temperature: float | None) -> dict[str, np.ndarray]:
    """Higher means more familiar, so the energy is the log-sum-exp, without its minus sign."""
    confidence = answers.softmax.confidence
    top = answers.logits.max(axis=1).astype(np.float64)
    scores = {"probability": confidence, "logit": top, "energy": top - np.log(confidence)}
    if temperature is not None:
        scores["confidence"] = replace(answers, temperature=temperature).softmax.confidence
    return scores


def detect_unseen(known: Mapping[str, np.ndarray], unseen: Mapping[str, np.ndarray]) -> Estimates:
    """By each score that both sets have. Influences list the known examples first."""
    found = {}
    for name in (name for name in SCORES if name in known and name in unseen):
        scores = np.concatenate([known[name], unseen[name]])
        scores[np.isnan(scores)] = -np.inf
        size = len(known[name])
        threshold = np.sort(scores[:size])[size - math.ceil(KNOWN_ACCEPTED * size - 1e-9)]
        found[f"auroc_{name}"] = auroc(scores, np.arange(len(scores)) < size)
        found[f"accepted_{name}"] = Estimate(float((scores[size:] >= threshold).mean()))
    return found
