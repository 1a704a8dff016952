"""Binary models that saved one score a row."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from headtohead import InputError, audit

# Confidence is always 0.8, and three in four are right: NLL = (3 ln(1/0.8) + ln(1/0.2)) / 4.
LABELS = np.tile([1, 1, 1, 0, 0, 0, 0, 1], 5)
CHANCE = np.tile([0.8] * 4 + [0.2] * 4, 5)
LOGITS = np.log(CHANCE / (1 - CHANCE))


def named(first, second):
    return np.array([first, second])[LABELS]


def assert_right(result):
    (arm,) = result["arms"].values()
    found = [arm["metrics"][name]["mean"] for name in ("accuracy", "nll", "ece")]
    assert found == approx([0.75, 0.569717, 0.05], abs=1e-6)


def guessed(result):
    return any("which class its score is for" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    "arrays",
    [
        {"logits": LOGITS, "labels": LABELS},
        {"logits": LOGITS[:, None], "labels": LABELS[:, None] * 1.0},
        {"probabilities": CHANCE, "labels": LABELS == 1},
        {"logits": LOGITS, "labels": 2 * LABELS - 1},
        {"logits": LOGITS, "labels": named("sick", "healthy"), "classes": ["sick", "healthy"]},
        {
            "logits": LOGITS,
            "labels": LABELS,
            "features": np.c_[LOGITS, CHANCE],
            "weights": [[1, 0]],
        },
    ],
)
def test_arrays(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_right(result := audit(tmp_path / "a.npz"))
    assert not guessed(result)


@pytest.mark.parametrize(
    "columns",
    [
        {"label": LABELS, "logit": LOGITS},
        {"filename": range(40), "label": LABELS, "prob": CHANCE, "pred": (CHANCE > 0.5) * 1},
        {"y_true": named("FALSE", "TRUE"), "y_prob": CHANCE},
        {"label": named("normal", "Abnormal"), "probability_abnormal": CHANCE},
        {"label": LABELS * 1.0, "p_0": 1 - CHANCE},
    ],
)
def test_tables(tmp_path, columns):
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    assert_right(result := audit(tmp_path / "a.csv"))
    assert not guessed(result)


def test_two_bare_names_go_by_their_order_and_never_by_the_scores():
    assert_right(result := audit(logits=LOGITS, labels=named("ham", "Spam")))
    assert guessed(result)
    reversed_ = audit(logits=LOGITS, labels=named("Spam", "ham"))
    assert reversed_["arms"]["model"]["metrics"]["accuracy"]["mean"] == 0.25


def test_scores_that_may_be_misnamed_bring_a_warning():
    assert "between 0 and 1" in " ".join(audit(logits=CHANCE, labels=LABELS)["warnings"])
    confidence = np.maximum(CHANCE, 1 - CHANCE)
    assert "its confidence" in " ".join(audit(probabilities=confidence, labels=LABELS)["warnings"])


def test_what_one_score_cannot_be():
    with pytest.raises(InputError, match="only where there are two classes"):
        audit(probabilities=CHANCE, labels=np.arange(40) % 3)
    with pytest.raises(InputError, match="If these are logits"):
        audit(probabilities=LOGITS, labels=LABELS)
