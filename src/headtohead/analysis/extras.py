"""One model on the further test sets: shifted ones, unseen classes and given episodes."""

from collections.abc import Mapping

import numpy as np

from headtohead.analysis.answers import Answers
from headtohead.analysis.detection import detect_unseen, logit_scores
from headtohead.analysis.embeddings import given_episodes
from headtohead.analysis.estimate import Estimates, group_codes, in_groups
from headtohead.analysis.geometry import example_angles
from headtohead.analysis.metrics import on_logits
from headtohead.analysis.norms import common_norm, feature_norms
from headtohead.analysis.records import Outputs

UNDER_SHIFT = (
    *("accuracy", "balanced_accuracy", "nll", "brier", "ece", "ece_floor"),
    *("nll_scaled", "brier_scaled", "ece_scaled"),
)


def shifted(outputs: Outputs, temperature: float | None) -> Estimates:
    """`temperature` was fitted without shift, as it would be in use."""
    raw = Answers(outputs.logits, outputs.labels)
    scaled = None if temperature is None else Answers(outputs.logits, outputs.labels, temperature)
    return in_groups(on_logits(UNDER_SHIFT, raw, scaled), group_codes(outputs.groups))


def episodes(outputs: Outputs, eps: float) -> Estimates:
    codes = group_codes(outputs.groups)
    if outputs.features is None or outputs.support is None or codes is None:
        return {}
    found = given_episodes(outputs.features, outputs.labels, codes, outputs.support, eps)
    return in_groups({"episode_accuracy": found}, codes)


def familiarity(
    answers: Answers,
    temperature: float | None,
    norms: np.ndarray | None,
    top_cosine: np.ndarray | None,
    eps: float,
) -> dict[str, np.ndarray]:
    """Every score by which this model could tell known classes from unseen ones."""
    scores = logit_scores(answers, temperature)
    if top_cosine is not None:
        scores["cosine"] = top_cosine
    if norms is not None and common_norm(norms, eps) is None:
        scores["norm"] = norms
    return scores


def unseen(
    outputs: Outputs,
    known: Mapping[str, np.ndarray],
    known_groups: np.ndarray | None,
    temperature: float | None,
    weights: np.ndarray | None,
    eps: float,
) -> Estimates:
    """`known` is the test set's `familiarity`."""
    any_class = np.zeros(len(outputs.labels), dtype=np.int64)  # no score depends on the label
    top_cosine = None
    if outputs.features is not None and weights is not None:
        top_cosine = example_angles(outputs.features, any_class, weights, eps).top_cosine
    scores = familiarity(
        Answers(outputs.logits, any_class), temperature, feature_norms(outputs), top_cosine, eps
    )
    sets = (known_groups, len(known["logit"])), (group_codes(outputs.groups), len(any_class))
    return in_groups(detect_unseen(known, scores), _end_to_end(*sets))


def _end_to_end(*sets: tuple[np.ndarray | None, int]) -> np.ndarray | None:
    """Group codes for two sets of given sizes. An example with no group is its own."""
    if all(codes is None for codes, _ in sets):
        return None
    first, second = (np.arange(size) if codes is None else codes for codes, size in sets)
    return np.concatenate([first, second + first.max() + 1])
