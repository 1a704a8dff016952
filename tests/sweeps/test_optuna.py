import re

import pytest
import yaml

from headtohead.store.studies import StudyFolder
from tests.sweeps.builders import retrained, stamps, sweep_results

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
SEARCH = ["experiment=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=2"]


def optunas_best(lab):
    return yaml.safe_load((lab.out / "launcher/optimization_results.yaml").read_text())


@pytest.mark.parametrize(("metric", "best"), [("accuracy", max), ("nll", min)])
def test_the_objective_is_the_validation_score_in_its_own_direction(lab, capsys, metric, best):
    rates = "optim.lr=tag(log,interval(1e-5,0.1))"  # behind an MLP, they change the accuracy
    assert lab.sweep(*SEARCH, f"metric={metric}", "encoder=mlp", rates) == 0
    scores = [float(s) for s in re.findall(rf": validation {metric} (.*)", capsys.readouterr().out)]
    assert len(scores) == 4 and min(scores) < max(scores)
    assert optunas_best(lab)["best_value"] == pytest.approx(best(scores), abs=1e-4)
    (result,) = sweep_results(StudyFolder(lab.out))
    assert result["arms"]["linear"]["trials"] == 4
    assert result["arms"]["linear"]["chosen"]["lr"] == optunas_best(lab)["best_params"]["optim.lr"]


def test_a_repeated_search_trains_only_new_trials_and_keeps_a_pinned_setting(lab):
    keys = [*SEARCH, "optim.weight_decay=0", "hydra.sweeper.sampler.n_startup_trials=2"]
    assert lab.sweep(*keys) == 0
    before = stamps(lab.out)
    assert lab.sweep(*keys, "hydra.sweeper.n_trials=5") == 0
    assert (len(before), len(retrained(lab.out, before))) == (4, 1)
    assert list(optunas_best(lab)["best_params"]) == ["optim.lr"]


def test_no_diverged_failed_or_impossible_trial_ends_the_search(lab, capsys):
    lab.tell("a", "raise")
    keys = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=3"]
    assert lab.sweep(*keys, "head=a,linear", "optim.lr=1e38,0.1,-1") == 1
    shown = capsys.readouterr().out
    assert "diverged" in shown and "told to fail" in shown and "must be positive" in shown
    assert "Best of 6 trials: head=linear optim.lr=0.1," in shown
    assert optunas_best(lab)["best_params"] == {"head": "linear", "optim.lr": 0.1}


def test_a_grid_may_end_on_a_failed_trial(lab, capsys):
    lab.tell("a", "raise")
    keys = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "optim.lr=0.1,0.2"]
    assert lab.sweep(*keys, "head=a") == 1
    assert capsys.readouterr().out.count("told to fail") == 2


def test_a_search_in_which_every_trial_fails_says_so(lab, capsys):
    lab.tell("a", "raise")
    assert lab.sweep(*SEARCH, "hydra.sweeper.n_trials=2", "head=a") == 1
    assert capsys.readouterr().out.count("told to fail") == 2


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ([*SEARCH, "dry_run=true"], 0, "Optuna chooses 4 trials"),
        ([*SEARCH, "hydra.sweeper.direction=minimize"], 2, "must be maximize"),
        ([*SEARCH, "optim.rate=interval(0.1,1)"], 2, "Unknown key 'optim.rate'"),
        ([*SEARCH, "optim.lr=tag(log,interval(0.0,1.0))"], 2, "Optuna refuses the search"),
        (["hydra/sweeper=optuna"], 2, "nothing to search"),
    ],
)
def test_a_dry_run_or_a_bad_search_writes_nothing(lab, capsys, keys, status, words):
    assert lab.sweep(*keys) == status
    assert words in capsys.readouterr().err
    assert not lab.out.exists()
