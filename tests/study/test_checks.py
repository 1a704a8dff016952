"""A head must not win because its rival was badly served."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

from headtohead import audit
from headtohead.cautions import Caution
from headtohead.cli.main import main
from headtohead.data.diagnostics import find_faults
from headtohead.store.studies import StudyFolder
from headtohead.study.judge.conclusions import results_of
from headtohead.study.judge.win_checks import checked
from headtohead.study.read.saved_study import saved_study
from tests.analysis.builders import evidence_of, judge
from tests.builders import QUIET, compared, prepared
from tests.sweeps.builders import results, sweep_results

TWO = "arms=linear,cosine_fixed"


def blobs(count=900, classes=5, spread=1.2):
    random, labels = np.random.default_rng(0), np.arange(count) % classes
    return random.normal(size=(classes, 16))[labels] + spread * random.normal(
        size=(count, 16)
    ), labels


def study(tmp_path, features, labels, words):
    np.savez(tmp_path / "v.npz", features=features, labels=labels)
    return compared(tmp_path / "out", f"data={tmp_path / 'v.npz'}", *words.split())


def withheld(found, check):
    """The reason of the one comparison, which would have been a win."""
    (entry,) = found["comparisons"]
    assert (entry["verdict"], entry["check"], entry["excludes_zero"]) == (
        "inconclusive",
        check,
        True,
    )
    assert entry["decision"] == "open"
    assert found["recommendation"]["arm"] == found["baseline"]
    assert entry["withheld"] in found["verdict"]
    assert entry["reason"] in entry["sentence"]
    return entry["reason"]


def test_no_win_over_an_arm_whose_range_was_limited(tmp_path):
    words = f"{TWO} encoder=mlp trials=8 epochs=10 arms.linear.search.lr={{low:1e-4,high:3e-3}}"
    found = study(tmp_path, *blobs(), words)
    assert "0.0001 to 0.003" in withheld(found, "edge")
    assert any("different ranges for lr" in warning for warning in found["warnings"])
    assert found["arms"]["linear"]["search"]["lr"]["given"]


def test_no_win_from_wild_rows_which_move_no_range(tmp_path):
    features, labels = blobs()
    np.savez(tmp_path / "clean.npz", features=features, labels=labels)
    features[[3, 200, 411, 600, 850], 2] = -9999
    words = f"{TWO} metric=nll trials=4 epochs=5"
    found = study(tmp_path, features, labels, words)
    assert "outliers" in found["warnings"][0]
    assert found["comparisons"][0]["verdict"] == "inconclusive"
    named = found["warnings"][0].partition("(")[2].partition(")")[0].split(", ")
    assert set(named) <= {"3", "200", "411", "600", "850"} and len(named) >= 3
    clean = prepared(f"data={tmp_path / 'clean.npz'}", "repeats=5").plan.study.arms[0]
    assert found["arms"]["linear"]["search"]["lr"]["low"] == clean.search["lr"].low


def test_an_offset_comes_first_and_blocks_a_win_until_it_is_mended_or_accepted(tmp_path):
    features, labels = blobs()
    words = f"{TWO} trials=8 epochs=10 seeds=10"
    found = study(tmp_path, features + 10, labels, words)
    assert "offset" in found["warnings"][0] and "encoder.centre=true" in found["warnings"][0]
    assert "accept_data=true" in withheld(found, "data")
    accepted = study(tmp_path, features + 10, labels, f"{words} accept_data=true")
    assert accepted["comparisons"][0]["check"] != "data" and not accepted["exploratory"]
    centred = compared(
        tmp_path / "centred",
        f"data={tmp_path / 'v.npz'}",
        TWO,
        "trials=1",
        "epochs=1",
        "encoder.centre=true",
    )
    assert "data" not in centred["warning_kinds"]


def faults(features, labels):
    found = find_faults(features, labels, np.arange(len(labels)), None, 1e-8, as_given=True)
    return [fault.problem for fault in found]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: x + 2000 * np.eye(16)[4], "offset in feature 4"),
        (lambda x, y: x * np.where(np.arange(16) == 7, 300, 1), "Feature 7 holds"),
        (lambda x, y: x * 1e-10, "under head.eps"),
        (lambda x, y: x, None),
        (lambda x, y: np.maximum(x + 1, 0), None),
        (lambda x, y: x + 100 * np.outer(y - 2, np.eye(16)[0]), None),
        (lambda x, y: x * 10 ** np.random.default_rng(0).uniform(-2, 2, (len(x), 1)), None),
        (lambda x, y: x * np.random.default_rng(0).lognormal(0, 2, (len(x), 1)), None),
    ],
)
def test_faults_are_named_and_sound_data_has_none(change, cause):
    features, labels = blobs()
    found = faults(change(features, labels), labels)
    assert [cause in problem for problem in found] == ([True] if cause else [])


@pytest.mark.parametrize("factor", [1e30, 1e-30])
def test_features_beyond_float32s_squares_are_refused_with_the_cause(tmp_path, capsys, factor):
    features, labels = blobs()
    np.savez(tmp_path / "v.npz", features=features * factor, labels=labels)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert main(["compare", *QUIET, f"data={tmp_path / 'v.npz'}", f"out={tmp_path / 'o'}"]) == 2
    assert "Rescale the features" in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


def test_no_win_over_a_head_that_is_only_slower_to_learn(tmp_path):
    words = f"{TWO} trials=0 optim.lr=0.004 epochs=8"  # on the digits
    reason = withheld(compared(tmp_path / "short", *words.split()), "budget")
    assert "the budget of 8 epochs" in reason and "epochs=24" in reason
    assert results_of(saved_study(StudyFolder(tmp_path / "short"))).comparisons[0].reason == reason


def test_a_win_whose_budget_was_not_checked_says_so_and_how(tmp_path):
    words = "head=linear,cosine seed=0,1,2 optim.lr=0.004 epochs=2"
    assert main(["train", "-m", *QUIET, *words.split(), f"out={tmp_path}"]) == 0
    (found,) = sweep_results(StudyFolder(tmp_path))
    assert found["comparisons"][0]["verdict"] == "better"
    assert any("not checked" in text and "epochs=6" in text for text in found["warnings"])


def long_tail(tmp_path, words):
    keys = "dataset.imbalance_ratio=50 dataset.val_per_class=60 metric=balanced_accuracy"
    return study(
        tmp_path, *blobs(4000, classes=12, spread=1.3), f"{keys} trials=8 epochs=10 {words}"
    )


def test_the_gain_of_logit_adjustment_is_not_credited_to_a_cosine_head(tmp_path):
    found = long_tail(tmp_path, "arms=linear,cosine_fixed,linear_adjusted,cosine_adjusted")
    verdicts = {entry["arm"]: entry["verdict"] for entry in found["comparisons"]}
    assert verdicts["linear_adjusted"] == verdicts["cosine_adjusted"] == "better"
    assert found["recommendation"]["arm"] == "linear_adjusted"


def test_a_candidate_that_another_beats_is_not_recommended():
    labels = np.zeros(2000, int)
    right = {
        name: np.arange(2000) < count for name, count in zip("abc", (900, 1200, 1600), strict=True)
    }
    arms = {name: [np.stack([each, ~each], 1).astype(float)] * 5 for name, each in right.items()}
    assert judge(evidence_of(labels, **arms))["recommendation"]["arm"] == "c"


def test_tau_at_the_end_of_its_grid_is_warned_of(tmp_path):
    words = "arms=linear_adjusted,cosine_adjusted arms.linear_adjusted.adjust_range=[0,0.3]"
    found = long_tail(tmp_path, f"{words} seeds=2")
    assert any("tau" in text and "adjust_range=[0,0.6]" in text for text in found["warnings"])


def test_no_win_that_more_epochs_undo_where_no_single_repeat_can_show_it(tmp_path):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(15), 24)
    features = (1.2 * random.normal(size=(15, 8)))[labels] + random.normal(size=(360, 8))
    words = "arms=cosine_fixed,linear trials=0 epochs=4 repeats=5"
    found = study(tmp_path, features.astype("f4"), labels, words)
    withheld(found, "budget")
    assert found["comparisons"][0]["difference"] > 0.1
    assert found["advice"][0].endswith(" epochs=12")


def test_keep_is_guarded_like_worse(tmp_path):
    """The slower arm is not shown to be worse, and so would be dismissed with `keep`."""
    random, labels = np.random.default_rng(0), np.repeat(np.arange(15), 24)
    features = (1.2 * random.normal(size=(15, 8)))[labels] + random.normal(size=(360, 8))
    words = "arms=linear,cosine_fixed trials=0 epochs=4 repeats=5"
    study(tmp_path, features.astype("f4"), labels, words)
    tested = saved_study(StudyFolder(tmp_path / "out")).current
    (entry,) = results_of(saved_study(StudyFolder(tmp_path / "out"))).comparisons
    kept = replace(entry, decision="keep", interval=[-0.3, 0.005], check=None, withheld=None)
    assert (checked(tested, kept).check, checked(tested, kept).decision) == ("budget", "open")
    faulty = replace(tested, faults=[Caution("data", "An offset.", "Set encoder.centre=true.")])
    assert checked(faulty, kept).settle_with == ["encoder.centre=true"]
    equal = replace(kept, verdict="equivalent", interval=[-0.005, 0.005])
    assert checked(faulty, equal).check == "data"
    assert checked(replace(faulty, defaults=2), equal) == equal  # a saved verdict stands


def test_an_offset_withholds_only_a_result_against_an_arm_that_it_can_harm(tmp_path):
    features, labels = blobs(300)
    study(tmp_path, features + 100, labels, "arms=linear,lda,cosine_fixed trials=4 seeds=1")
    saved = saved_study(StudyFolder(tmp_path / "out"))
    win = replace(
        results_of(saved).comparisons[0],
        verdict="better",
        decision="switch",
        interval=[0.8, 0.9],
        check=None,
    )
    for loser, check in (("linear", None), ("lda", None), ("cosine_fixed", "data")):
        winner = "lda" if loser == "linear" else "linear"
        assert checked(saved.current, replace(win, arm=winner, baseline=loser)).check == check


def test_models_declared_deterministic_get_a_verdict(tmp_path):
    labels = np.zeros(100, int)
    for name, count in (("weak", 55), ("strong", 91)):
        right = np.arange(100) < count
        np.savez(tmp_path / name, logits=np.stack([right, ~right], 1).astype(float), labels=labels)
    files = [str(tmp_path / f"{name}.npz") for name in ("weak", "strong")]
    undeclared = audit(dict(zip("ab", files, strict=True)))
    assert undeclared["comparisons"][0]["verdict"] == "inconclusive"
    assert any("--deterministic" in warning for warning in undeclared["warnings"])
    assert main(["audit", *files, "--deterministic", "--out", str(tmp_path / "out")]) == 0
    (entry,) = results(tmp_path / "out")["comparisons"]
    assert (entry["verdict"], entry["difference"]) == ("better", pytest.approx(0.36))
