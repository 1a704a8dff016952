"""Studies whose heads are solved: when that happens, and what their results hold."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import headtohead
from headtohead.config.composer import composer
from headtohead.config.invocation import Invocation
from headtohead.config.requests import request_from
from headtohead.errors import InputError
from headtohead.store.studies import StudyFolder
from headtohead.study.plan.locating import locate
from headtohead.study.read.status import Status
from headtohead.training.solver import runs
from headtohead.training.solver.lbfgs import Tolerance
from tests.builders import blobs, compared

TWO = "arms=linear,cosine_fixed"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Vectors with a given split, so that a repeat redraws nothing."""
    return blobs(tmp_path_factory.mktemp("data") / "vectors.npz", spread=1.5)


@pytest.fixture(scope="module")
def solved(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("solved")
    return out, compared(out, f"data={data}")


@pytest.fixture(scope="module")
def hydra():
    with composer() as each:
        yield each


def requests(hydra, words, command="compare"):
    words = ["device=cpu", *words.split()]
    sweeping = "-m" in words
    invocation = Invocation(command, [w for w in words if w != "-m"], sweeping, hydra)
    return [point.request for point in invocation.points()]


def stages_solved(hydra, words):
    return [[choice.solved for choice in each.optimisers] for each in requests(hydra, words)]


@pytest.mark.parametrize(
    "words",
    ["", "trials=4 seeds=2", "arms=linear,arcface,tau_norm,lda", "search.penalty={low:1,high:9}"],
)
def test_fixed_features_are_solved(hydra, words):
    assert stages_solved(hydra, f"encoder=identity {words}") == [[True]]


@pytest.mark.parametrize(
    "words",
    [
        *("epochs=30", "second_epochs=20", "batch_size=128", "checkpoint=last", "tuning=full"),
        *("trials=0", "optim=sgd", "optim=adamw", "optim.momentum=0.9", "search.lr=auto"),
        *("search.scale={low:1,high:9}", "arms.linear.optim.lr=0.1", "scale.value=8"),
        *("arms=linear,adacos_fixed", "arms=linear,cosine_scheduled", "arms=linear,linear_untuned"),
        *("task=incremental", "encoder.dim=4"),
    ],
)
def test_whatever_is_about_sgd_keeps_sgd(hydra, words):
    assert stages_solved(hydra, f"encoder=identity {words}") == [[False]]


def test_a_second_stage_follows_the_same_rule(hydra):
    assert stages_solved(hydra, "encoder=mlp probes=linear") == [[False, True]]
    assert stages_solved(hydra, "encoder=mlp probes=linear epochs=4") == [[False, False]]
    assert stages_solved(hydra, "encoder=mlp probes=linear epochs=4 optim=lbfgs") == [[False, True]]


def test_a_sweep_uses_sgd_throughout_if_one_study_needs_it(hydra):
    assert stages_solved(hydra, "-m encoder=identity,mlp") == [[False], [False]]
    assert stages_solved(hydra, "-m encoder=identity seed=0,1") == [[True], [True]]
    assert stages_solved(hydra, "-m encoder=identity optim=sgd,lbfgs") == [[False], [True]]


def test_train_uses_sgd_unless_told(hydra):
    (request,) = requests(hydra, "encoder=identity", "train")
    assert not request.optimisers[0].solved


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optim=lbfgs epochs=5", "epochs is a setting of SGD"),
        ("optim=lbfgs search.lr={low:1,high:2}", "search.lr is a setting of SGD"),
        ("optim=lbfgs encoder.dim=4", "the encoder is trained"),
        ("optim=lbfgs task=few_shot", "task=few_shot"),
        ("optim=lbfgs arms=linear,cosine_scheduled", "changes its scale"),
        ("optim=lbfgs arms=linear,linear_untuned", "a habitual recipe of SGD"),
        ("optim=lbfgs arms.linear.optim.name=sgd", "compare the optimisers"),
        ("optim.penalty=0.1 epochs=5", "optim.penalty is a setting of the solver"),
        ("optim.penalty=0", "optim.penalty must be positive"),
    ],
)
def test_what_the_solver_cannot_do_is_refused(hydra, words, message):
    with pytest.raises(InputError, match=message):
        requests(hydra, f"encoder=identity {words}")


def test_a_presets_sgd_key_is_passed_over_with_a_note(hydra):
    (request,) = requests(hydra, "experiment=long_tail optim=lbfgs")
    assert request.optimisers[0].solved
    assert "ignores the preset's epochs and batch_size" in request.optimisers[0].reason


def test_the_linear_arm_is_logistic_regression_at_the_best_smoothed_nll(solved, data):
    out, results = solved
    arm, arrays = results["arms"]["linear"], np.load(data)
    train, val, test = (arrays["split"] == split for split in ("train", "val", "test"))

    def reference(penalty):
        model = LogisticRegression(C=1 / (penalty * train.sum()), tol=1e-8)
        return model.fit(arrays["features"][train], arrays["labels"][train])

    def smoothed_nll(trial):
        logs = reference(trial["settings"]["penalty"]).predict_log_proba(arrays["features"][val])
        ranked = np.sort(logs)
        half_a_mistake = (ranked[:, -1] - ranked[:, -2]).mean() / 2
        return half_a_mistake - logs[np.arange(val.sum()), arrays["labels"][val]].sum()

    assert min(arm["tuning"], key=smoothed_nll)["chosen"]
    logits = StudyFolder(out).run(arm["runs"][0]).arrays("test")["logits"]
    ours = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = reference(arm["chosen"]["penalty"]).predict_proba(arrays["features"][test])
    np.testing.assert_allclose(ours, expected, atol=5e-3)


def test_a_validation_set_with_no_mistake_does_not_make_a_head_certain(tmp_path):
    arrays = dict(np.load(blobs(tmp_path / "easy.npz", spread=0.3)))
    arrays["labels"][-3:] = (arrays["labels"][-3:] + 1) % 3  # three of the 60 test examples
    np.savez(tmp_path / "easy.npz", **arrays)
    results = compared(tmp_path / "out", f"data={tmp_path / 'easy.npz'}", TWO)
    for arm in results["arms"].values():
        assert max(trial["score"] for trial in arm["tuning"]) == 1
        assert not min(arm["tuning"], key=lambda trial: trial["nll"])["chosen"]
        # Giving each of those three a probability of 1 in 1,000 would cost 0.35.
        assert arm["metrics"]["nll"]["mean"] < 0.35


def test_results_keep_their_keys_and_gain_the_solvers(solved, data, tmp_path):
    _, results = solved
    assert results["protocol"]["optimiser"] == "lbfgs"
    assert results["protocol"]["select_by"] == "nll"
    untuned = compared(tmp_path, f"data={data}", TWO, "trials=0", "seeds=1", "epochs=1")
    for name, arm in untuned["arms"].items():
        for key in ("lr", "weight_decay"):
            assert results["arms"][name]["chosen"][key] == arm["chosen"][key]
            assert results["arms"][name]["tuning"][0]["settings"][key] == arm["chosen"][key]
        assert arm["curves"].keys() == results["arms"][name]["curves"].keys()
    scores = [trial["score"] for trial in results["arms"]["linear"]["tuning"]]
    assert all(60 * score == pytest.approx(round(60 * score)) for score in scores)  # accuracies


def test_the_tuning_figure_draws_the_path_of_every_repeat(tmp_path):
    data = blobs(tmp_path / "vectors.npz", spread=1.5)
    words = ["arms=linear,cosface", "trials=6", "repeats=2", "dataset.per_class=20"]
    results = compared(tmp_path / "out", f"data={data}", *words)
    points = pd.read_csv(tmp_path / "out/figures/tuning.csv").query("series == 'path'")
    for number, repeat in enumerate(results["arms"]["linear"]["repeats"], 1):
        drawn = points.query(f"arm == 'linear' and label == 'repeat {number}'")
        trials = sorted(repeat["tuning"], key=lambda trial: trial["settings"]["penalty"])
        expected = [trial[field] for field in ("score", "nll") for trial in trials]
        assert drawn["y"].tolist() == pytest.approx(expected, rel=1e-4)
    margins = points.query("arm == 'cosface' and x_axis == 'Margin'")["x"]
    assert set(margins) == {0.0, 0.25, 0.35, 0.5}


def test_a_config_that_an_earlier_version_printed_still_composes(hydra):
    values = hydra.values([])
    del values["select_by"], values["optim"]["penalty"]
    request = request_from(values, [], comparing=True, command="", folders=[])
    assert request.study.select_by is None


def test_a_learned_scale_is_the_fixed_scales_model_and_widens_nothing(solved, data, tmp_path):
    _, results = solved
    learned, fixed = results["arms"]["cosine_learned"], results["arms"]["cosine_fixed"]
    assert learned["runs"] == fixed["runs"]
    assert learned["same_as"] == "cosine_fixed"
    alone = compared(tmp_path, f"data={data}", TWO)
    assert results["comparisons"][1]["interval"] == alone["comparisons"][0]["interval"]


@pytest.mark.parametrize("copies", ["seeds=3", "repeats=3"])
def test_identical_copies_are_listed_but_count_once(solved, data, tmp_path, monkeypatch, copies):
    _, once = solved
    fits = []
    fitter = runs._Fitter
    monkeypatch.setattr(runs, "_Fitter", lambda *given: fits.append(1) or fitter(*given))
    results = compared(tmp_path, f"data={data}", copies)
    assert len(fits) == 4  # a path and a final model for each head
    assert results["arms"]["linear"]["seeds"] == [0, 1, 2]
    accuracy = once["arms"]["linear"]["metrics"]["accuracy"]
    assert len(accuracy["per_seed"]) == 1
    assert results["arms"]["linear"]["metrics"]["accuracy"]["per_seed"] == accuracy["per_seed"] * 3
    entry, single = results["comparisons"][0], once["comparisons"][0]
    assert entry["per_seed"] == single["per_seed"] * 3
    assert entry["interval"] == single["interval"]
    assert entry["scope"] == "one_split"
    assert single["withheld"] is None


def test_select_by_chooses_and_metric_scores(data, tmp_path):
    words = [f"data={data}", TWO, "trials=4", "epochs=2", "seeds=1", "select_by=nll"]
    results = compared(tmp_path, *words)
    assert results["protocol"]["select_by"] == "nll"
    for arm in results["arms"].values():
        assert min(arm["tuning"], key=lambda trial: trial["nll"])["chosen"]
    with pytest.raises(InputError, match="select_by"):
        headtohead.compare(data=data, out=tmp_path, select_by="brier", device="cpu")


def test_margins_adjustments_and_second_stages_are_solved(data, tmp_path):
    arms = "arms=linear,cosface,tau_norm,cosine_adjusted,linear_crt,cosine_lws,lda,nearest_mean"
    results = compared(tmp_path, f"data={data}", arms, "trials=6")
    assert not results["unmatched"]
    baseline = results["arms"]["linear"]["metrics"]["accuracy"]["mean"]
    for arm in results["arms"].values():
        assert arm["metrics"]["accuracy"]["mean"] == pytest.approx(baseline, abs=0.1)
    margins = [trial["settings"]["margin"] for trial in results["arms"]["cosface"]["tuning"]]
    assert set(margins[:-3]) == {0.35}
    assert margins[-3:] == [0.5, 0.25, 0.0]
    assert results["arms"]["tau_norm"]["differences"]["head.bias"] is False
    assert results["arms"]["nearest_mean"]["adjust"] == "nearest_mean"
    assert "mean_scale" in results["arms"]["nearest_mean"]["chosen"]
    lws = StudyFolder(tmp_path).run(results["arms"]["cosine_lws"]["runs"][0])
    parent = StudyFolder(tmp_path).run(lws.record().spec.parent.run)
    factors = lws.arrays("model")["weights"] / parent.arrays("model")["weights"]
    np.testing.assert_allclose(factors, factors[:, :1].repeat(8, 1), rtol=1e-3)


def test_a_users_head_is_solved_only_when_asked(data, tmp_path):
    own = ["+arms.own.head._target_=torch.nn.Linear", f"data={data}", "arms=linear", "trials=4"]
    results = compared(tmp_path, *own, "optim=lbfgs")
    scores = [arm["metrics"]["nll"]["mean"] for arm in results["arms"].values()]
    assert scores[1] == pytest.approx(scores[0], abs=5e-3)


def test_a_point_that_did_not_converge_withholds_a_win_over_it(data, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "LOOSE", Tolerance(0.0, 0.0, 2))
    results = compared(tmp_path, f"data={data}", TWO, "trials=3", "tolerance=0.5")
    assert results["comparisons"][0]["decision"] == "open"
    assert results["comparisons"][0]["withheld"] == "did not converge"
    assert "training" in results["warning_kinds"]


def test_an_arm_that_needs_sgd_starts_an_exploratory_round_with_sgd(solved, data, tmp_path, hydra):
    out = shutil.copytree(solved[0], tmp_path / "study")
    results = compared(out, f"data={data}", "arms=linear,adacos_fixed", "trials=1", "repeats=1")
    assert results["exploratory"]
    assert results["protocol"]["optimiser"] == "sgd"
    assert results["planned"]["comparisons"] == solved[1]["comparisons"]
    with pytest.raises(InputError, match="epochs was 30"):
        locate(*requests(hydra, f"data={data} out={out} epochs=3"), remote=False)


def test_a_default_folder_is_found_again_whichever_arms_are_added(data, tmp_path, hydra):
    def folder(words):
        return locate(*requests(hydra, f"data={data} {words}"), False, tmp_path)[1].path

    assert folder("") == folder("arms=linear,adacos_fixed")
    assert len({folder(""), folder("optim=sgd"), folder("search.penalty={low:1,high:9}")}) == 3


def test_a_folder_that_began_with_sgd_goes_on_with_it(data, tmp_path):
    compared(tmp_path, f"data={data}", "arms=linear,adacos_fixed", "trials=1", "seeds=1")
    results = compared(tmp_path, f"data={data}", TWO, "trials=1")
    assert results["protocol"]["optimiser"] == "sgd"


def test_a_study_resumes_to_the_same_models(solved, data, tmp_path):
    out = shutil.copytree(solved[0], tmp_path / "study")
    before = solved[1]["arms"]["cosine_fixed"]
    final = StudyFolder(out).run(before["runs"][0])
    for run in (final.record().spec.start, final.id):
        shutil.rmtree(out / "runs" / run)
    assert next(Status(StudyFolder(out)).lines()).endswith("2 done, 0 running, 0 failed, 2 left")
    after = compared(out, f"data={data}")["arms"]["cosine_fixed"]
    assert json.dumps(after["metrics"]) == json.dumps(before["metrics"])


def test_lda_is_a_probe_and_the_last_arm_of_an_incremental_study(tmp_path):
    data = blobs(tmp_path / "vectors.npz", classes=4)
    words = [f"data={data}", "trials=2", "seeds=1"]
    stepwise = compared(tmp_path / "steps", *words, "task=incremental", "task.steps=2")
    assert list(stepwise["arms"])[-1] == "lda"
    assert not stepwise["unmatched"]
    at_once = compared(tmp_path / "at_once", *words, "arms=lda,nearest_mean")
    for name, arm in at_once["arms"].items():
        last_step = stepwise["arms"][name]["increments"][-1]
        assert last_step["accuracy"]["mean"] == arm["metrics"]["accuracy"]["mean"]
    probed = compared(tmp_path / "probed", *words, TWO, "encoder=mlp", "probes=linear,lda")
    assert not probed["unmatched"]
    assert probed["arms"]["lda_on_linear"]["second"]["method"] == "lda"
    assert "second_penalty" in probed["arms"]["linear_on_linear"]["chosen"]
