import numpy as np
import pytest
from sklearn.datasets import load_digits

from headtohead.study.cautions import few_trials, unstable_winner
from tests.builders import compared


def run(accuracy, diverged_at=None):
    return {"curves": {"val_accuracy": [0.1, accuracy]}, "diverged_at": diverged_at}


@pytest.mark.parametrize(
    ("finals", "examples", "warned"),
    [
        ([run(0.84), run(0.88)], 360, True),  # a fall of 10 points; three errors are 5.5
        ([run(0.84), run(0.88)], 50, False),  # three errors are 14.7
        ([run(0.94), run(0.94)], 100_000, False),  # certain, but too small to matter
        ([run(0.84), run(None, diverged_at=2)], 360, False),  # divergence has its own warning
    ],
)
def test_a_winner_that_fails_on_fresh_seeds_is_named(finals, examples, warned):
    found = list(unstable_winner("mine", run(0.96), finals, examples))
    assert ["96.0% in tuning, but 86.0%" in text for text in found] == [True] * warned


def test_few_trials_matter_only_where_an_arm_won():
    assert "only 3 tuning trials" in next(few_trials(3, ["equivalent", "worse"]))
    assert not [*few_trials(3, ["inconclusive", None]), *few_trials(8, ["better"])]


def test_a_high_rate_does_not_throw_a_learned_scale_to_its_bound(tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "pixels.npz", features=digits.data, labels=digits.target)
    setting = ["optim.lr=1.265", "optim.weight_decay=0.003", "arms.cosine_learned.scale.value=5.7"]
    words = [f"data={tmp_path / 'pixels.npz'}", "arms=linear,cosine_learned", "trials=0", "seeds=3"]
    arm = compared(tmp_path / "out", *words, *setting)["arms"]["cosine_learned"]
    assert arm["scale"] > 6.1 and min(arm["metrics"]["accuracy"]["per_seed"]) > 0.93
