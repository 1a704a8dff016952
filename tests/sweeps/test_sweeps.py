import json

import numpy as np
import pytest

from headtohead import Result
from headtohead.cli.main import main
from headtohead.store.studies import StudyFolder
from tests.builders import blobs
from tests.sweeps.builders import results, retrained, stamps, sweep_results

HEADS = "head=cosine,linear"


def reported(lab):
    (result,) = sweep_results(StudyFolder(lab.out))
    return result


def unmatched(result):
    assert all(entry["verdict"] is None for entry in result["comparisons"])
    return " ".join(result["unmatched"])


def accuracy(folder, run, part):
    shared = json.loads((folder / "runs" / run / "run.json").read_text())["shared"][part]
    with (
        np.load(folder / "runs" / run / f"{part}.npz") as own,
        np.load(folder / "shared" / f"{shared}.npz") as common,
    ):
        return np.mean(own["logits"].argmax(1) == common["labels"])


def test_of_three_jobs_the_first_and_last_raise(lab, capsys):
    lab.tell("a", "raise")
    lab.tell("c", "raise")
    assert lab.sweep("head=a,b,c") == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines[:3]] == ["failed:", "validation", "failed:"]
    saved = [json.loads(path.read_text()) for path in lab.out.glob("runs/*/failure.json")]
    assert sorted(failure["error"] for failure in saved) == [
        f"ValueError: {name} was told to fail" for name in "ac"
    ]
    assert all("in forward" in failure["traceback"] for failure in saved)
    assert lab.status() == 1
    shown = capsys.readouterr().out
    assert "1 done, 0 running, 2 failed, 0 left" in shown and "failed: head=c: ValueError" in shown
    assert [failure["label"] for failure in reported(lab)["failures"]] == ["head=a", "head=c"]

    before = stamps(lab.out)
    lab.tell("a", None)
    lab.tell("c", None)
    assert lab.sweep("head=a,b,c") == 0
    assert len(retrained(lab.out, before)) == 2
    assert lab.status() == 0


def test_a_failed_arm_stops_no_other_and_bars_a_verdict(lab):
    lab.tell("a", "raise")
    assert lab.compare("arms=linear,a,cosine_fixed") == 1
    result = results(lab.out)
    assert list(result["arms"]) == ["linear", "cosine_fixed"]
    assert "a has no result" in unmatched(result)
    assert "a was told to fail" in (lab.out / "report.html").read_text()
    # The other arms' test results were shown, so what follows is no planned study.
    assert lab.compare("arms=linear,cosine_fixed", "seeds=3") == 0
    later = results(lab.out)
    assert later["exploratory"] is True
    assert [entry["verdict"] for entry in later["planned"]["comparisons"]] == [None]


def test_a_matched_sweep_selects_on_validation_and_pairs_by_seed(lab):
    assert lab.sweep(HEADS, "encoder=mlp", "optim.lr=0.0001,0.1", "seed=2,0,1") == 0
    result = reported(lab)
    entries = json.loads((lab.out / "study.json").read_text())["runs"]
    runs = {entry["label"]: run for run, entry in entries.items()}
    tested = {}
    for arm, head in (("linear", "linear"), ("cosine_fixed", "cosine")):
        by_rate = {
            rate: [runs[f"head={head} optim.lr={rate} seed={seed}"] for seed in range(3)]
            for rate in (0.0001, 0.1)
        }
        best = max(by_rate, key=lambda r: sum(accuracy(lab.out, run, "val") for run in by_rate[r]))
        tested[arm] = [accuracy(lab.out, run, "test") for run in by_rate[best]]
        assert result["arms"][arm]["chosen"]["lr"] == best
        assert result["arms"][arm]["metrics"]["accuracy"]["per_seed"] == pytest.approx(tested[arm])
    (entry,) = result["comparisons"]
    assert (entry["arm"], entry["baseline"]) == ("cosine_fixed", "linear")
    difference = np.mean(tested["cosine_fixed"]) - np.mean(tested["linear"])
    assert entry["difference"] == pytest.approx(difference)
    assert entry["verdict"] is not None and result["unmatched"] == []


@pytest.mark.parametrize(
    ("keys", "how"),
    [
        (["epochs=3"], "epochs is not matched: 2 for linear, 3 for cosine_fixed"),
        (["encoder=mlp"], "encoder.kind is not matched: identity for linear, mlp for cosine"),
        (["optim.lr=0.01,0.1"], "settings tried is not matched: 1 for linear, 2 for cosine"),
        (["seed=1,2"], "seeds are not matched: [0, 1] for linear, [1, 2] for cosine"),
        (["seed=5,6,7"], "seeds are not matched: [0, 1] for linear, [5, 6, 7] for cosine"),
    ],
)
def test_an_unmatched_sweep_says_how_and_gives_no_verdict(lab, keys, how):
    assert lab.sweep("head=linear", "seed=0,1") == 0
    assert lab.sweep("head=cosine", "seed=0,1", *keys) == 0
    assert how in unmatched(reported(lab))


def test_as_many_settings_are_no_match_where_only_one_arm_tried_rates(lab):
    assert lab.sweep("head=linear", "optim.lr=0.0001", "optim.weight_decay=0.0001,0.001") == 0
    assert lab.sweep("head=cosine", "optim.lr=0.01,0.1") == 0
    assert "lr was tuned for cosine_fixed and not for linear" in unmatched(reported(lab))


def test_runs_on_changed_data_are_never_paired_with_the_old(lab):
    assert lab.sweep("head=linear") == 0
    blobs(lab.data, spread=2)
    assert lab.sweep("head=cosine") == 0
    old, new = sweep_results(StudyFolder(lab.out))
    assert (list(old["arms"]), list(new["arms"])) == (["linear"], ["cosine_fixed"])
    assert "The data is not matched: linear ran on" in unmatched(new)


def test_a_sweep_keeps_its_metric_and_is_exploratory_once_it_grows_after_a_report(lab, capsys):
    assert lab.sweep(HEADS) == 0
    assert lab.sweep(HEADS, "metric=nll") == 2
    assert "metric was accuracy and is now nll" in capsys.readouterr().err
    assert lab.sweep(HEADS, "seed=0,1") == 0
    assert [reported(lab)["exploratory"] for _ in range(2)] == [False, False]
    first = reported(lab)
    assert lab.sweep(HEADS, "seed=2") == 0
    assert lab.sweep("head=cosine", "head.eps=0.1", "seed=0,1,2") == 0  # which renames an arm
    assert main(["report", str(lab.out)]) == 0
    grown = Result.open(lab.out)
    assert grown["exploratory"] is True
    assert (grown["planned"]["comparisons"], grown.verdict) == (
        first["comparisons"],
        first["verdict"],
    )
    planned = grown.frame("comparisons").query("not exploratory")
    assert list(planned["difference"]) == [first["comparisons"][0]["difference"]]
    assert "the study changed after its test set was seen" in (lab.out / "report.html").read_text()


def test_default_folders_follow_the_settings_and_not_the_clock(lab, monkeypatch):
    monkeypatch.chdir(lab.root)
    for keys in (["seed=0,1"], ["seed=0,1,2", "save_every=5"], ["seed=0,1", "epochs=3"]):
        assert lab.sweep("out=null", *keys) == 0
    assert sorted(len(stamps(folder)) for folder in lab.root.glob("outputs/*")) == [2, 3]


def test_a_sweep_of_studies_gives_each_its_own_folder(lab, capsys):
    assert lab.compare("-m", "encoder=mlp", "encoder.dim=2,4", "trials=0") == 0
    folders = [path.parent for path in lab.out.glob("*/study.json")]
    dimensions = [results(folder)["protocol"]["shared"]["encoder.dim"] for folder in folders]
    assert sorted(dimensions) == [2, 4]
    assert not stamps(folders[0]).keys() & stamps(folders[1]).keys()
    assert (lab.out / "report.html").exists()
    assert not list(lab.out.rglob("*.png"))  # figures=false holds for the overview too
    capsys.readouterr()
    assert lab.status() == 0
    assert capsys.readouterr().out.count("4 done, 0 running, 0 failed, 0 left") == 2
