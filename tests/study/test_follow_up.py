"""Collapsed final runs are replaced, and a suspected edge is tested by a run beyond it."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

from headtohead.cli.main import main
from headtohead.spec.study import Range
from headtohead.store.manifest import StudyManifest
from headtohead.store.studies import StudyFolder
from headtohead.study.judge.edges import near_edge, step_beyond
from headtohead.study.judge.gains import Gain, pooled
from headtohead.study.read.run_reader import RunReader
from tests.builders import blobs, compared
from tests.sweeps.builders import results, stamps

SMALL = ["arms=linear,cosine_fixed", "trials=3", "epochs=6", "batch_size=32", "repeats=2"]


def saved_repeats(folder):
    (round_,) = StudyFolder(folder).open(StudyManifest).rounds.values()
    return round_.repeats


def collapse(monkeypatch, chosen, share=1.0):
    """Make the final runs for which `chosen` holds answer alike for that share of validation."""
    load = RunReader.validation

    def validation(reader, run):
        model, spec = load(reader, run), reader.record(run).spec
        if spec.role != "final" or not chosen(spec):
            return model
        logits = model.val.logits.copy()
        logits[: round(share * len(logits))] = 0
        return replace(model, val=replace(model.val, logits=logits))

    monkeypatch.setattr(RunReader, "validation", validation)


@pytest.mark.parametrize("arm", ["linear", "cosine_fixed"])
def test_a_collapsed_final_run_is_replaced_once_by_the_next_best(tmp_path, monkeypatch, arm):
    collapse(monkeypatch, lambda run: (run.arm, run.repeat) == (arm, 1))
    words = [f"data={blobs(tmp_path / 'v.npz')}", *SMALL]
    study = compared(tmp_path / "out", *words)
    replaced = {
        (name, at)
        for name, entry in study["arms"].items()
        for at, repeat in enumerate(entry["repeats"])
        if repeat.get("replaced")
    }
    assert replaced == {(arm, 1)}
    repeat = study["arms"][arm]["repeats"][1]
    ranked = sorted(repeat["tuning"], key=lambda trial: (-round(trial["score"], 9), trial["nll"]))
    assert [trial["chosen"] for trial in ranked] == [False, True, False]  # the second one stands
    final = StudyFolder(tmp_path / "out").run(repeat["runs"][0]).record().spec
    assert final.recipe.optim.lr == repeat["chosen"]["lr"] == ranked[1]["settings"]["lr"]
    assert sum("collapsed on validation in 1 of 2" in text for text in study["warnings"]) == 1
    before = stamps(tmp_path / "out")
    assert compared(tmp_path / "out", *words)["comparisons"] == study["comparisons"]
    assert stamps(tmp_path / "out") == before


@pytest.mark.parametrize(("share", "replaced"), [(0.15, False), (0.35, True)])
def test_a_run_is_replaced_from_a_quarter_of_the_way_to_chance(
    tmp_path, monkeypatch, share, replaced
):
    collapse(monkeypatch, lambda run: (run.arm, run.repeat) == ("linear", 1), share)
    data = blobs(tmp_path / "v.npz", 1200, spread=0.3)
    study = compared(tmp_path / "out", f"data={data}", *SMALL)
    assert bool(study["arms"]["linear"]["repeats"][1].get("replaced")) == replaced


def test_a_collapse_is_judged_by_the_checkpoint_that_is_tested(tmp_path, monkeypatch):
    read = RunReader.record

    def ending_at_chance(reader, run):
        record = read(reader, run)
        if record.spec.role != "final":
            return record
        curve = [*record.curves["val_accuracy"][:-1], 0.33]
        return replace(record, curves={**record.curves, "val_accuracy": curve})

    monkeypatch.setattr(RunReader, "record", ending_at_chance)
    data = blobs(tmp_path / "v.npz")
    study = compared(tmp_path / "out", f"data={data}", *SMALL, "checkpoint=best_accuracy")
    assert not any("unstable" in text or "collapsed" in text for text in study["warnings"])


def test_a_measured_gain_beyond_an_edge_withholds_the_win_until_the_range_is_widened(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    words = "arms=linear,linear_no_bias metric=nll trials=4 epochs=4 batch_size=32 repeats=5"
    words += " optim.lr=0.1 optim.weight_decay=0 +arms.linear.search.smoothing="
    words += "{key:loss.label_smoothing,low:0.3,high:0.9,log:false}"
    words += " +arms.linear_no_bias.search.smoothing={key:loss.label_smoothing,low:1e-4,high:1e-3}"
    study = compared(tmp_path / "out", f"data={blobs(tmp_path / 'v.npz', 900)}", *words.split())
    (entry,) = study["comparisons"]
    assert (entry["check"], entry["decision"]) == ("edge", "open")
    runs = [
        run
        for repeat in saved_repeats(tmp_path / "out")
        for run in repeat.choices["linear"].edge_runs
        if run.setting == "smoothing"
    ]
    assert all(run.side == "low" and run.value < 0.3 for run in runs)
    assert f"linear gained {sum(run.gain for run in runs) / 5:.2g} nats" in entry["reason"]
    command = study["advice"][0].partition("run: headtohead ")[2]
    assert main(shlex.split(command)) == 0
    (widened,) = map(results, tmp_path.glob("outputs/*"))
    assert widened["arms"]["linear"]["search"]["smoothing"]["low"] < 0.3
    assert widened["comparisons"][0]["difference"] > entry["difference"] + 0.1


def test_no_gain_is_claimed_at_an_edge_unless_a_run_showed_it(tmp_path):
    # Only the decay is searched, at values too small to change a prediction. NLL breaks the ties
    # in favour of an end of the range.
    words = "arms=linear,linear_no_bias trials=4 epochs=4 repeats=3 optim.lr=0.5"
    words += " search.weight_decay={low:1e-6,high:1e-4} dataset.imbalance_ratio=10"
    study = compared(tmp_path / "out", f"data={blobs(tmp_path / 'v.npz', 600)}", *words.split())
    for arm in study["arms"]:
        runs = [run for r in saved_repeats(tmp_path / "out") for run in r.choices[arm].edge_runs]
        assert len(runs) >= 2
        assert np.mean([run.gain for run in runs]) == pytest.approx(0, abs=0.005)
    assert not any("edge" in text or "gain" in text for text in study["warnings"])


def test_two_trials_are_called_too_few_and_a_rate_in_mid_range_is_at_no_edge(tmp_path):
    words = "arms=linear,cosine_fixed trials=2 epochs=1 seeds=2 metric=nll search.weight_decay=null"
    study = compared(tmp_path / "out", f"data={blobs(tmp_path / 'v.npz')}", *words.split())
    assert any(text.startswith("Too few trials") for text in study["warnings"])
    assert not any("edge" in text for text in study["warnings"])


def test_the_forecast_of_a_visible_difference_is_labelled_a_best_case(capsys):
    assert main(["compare", "encoder=mlp", "encoder.dim=2", "dry_run=true"]) == 0
    (forecast,) = [line for line in capsys.readouterr().err.splitlines() if "can show" in line]
    assert forecast.startswith("At best")


def test_steps_beyond_an_edge_are_quarters_of_the_range():
    rates, margins = Range(1e-4, 1.0), Range(0.1, 0.5, log=False)
    assert [step_beyond(1.0, rates, "high", steps) for steps in (1, 2)] == [10, 100]
    assert [step_beyond(0.15, margins, "low", steps) for steps in (1, 2)] == [0.05, 0]
    assert near_edge(0.01, Range(0.0, 0.5, log=False), [0.01, 0.3]) is None  # nothing is below 0
    assert near_edge(0.01, rates, [0.001, 0.01, 0.1]) is None


def test_gains_that_no_repeat_shows_alone_are_seen_together():
    gains = [Gain(0.03, 0.03**2)] * 5  # one standard error each, and so 2.2 together
    assert not gains[0].beyond_noise
    assert pooled(gains).beyond_noise
    assert pooled(gains[:3], repeats=5).value == pytest.approx(0.018)
