import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from headtohead.cli.main import main
from headtohead.store.studies import StudyFolder
from headtohead.training.jobs import execute
from tests.builders import blobs, final_runs, prepared


def only_run(out):
    (folder,) = (out / "runs").iterdir()
    return folder, json.loads((folder / "run.json").read_text())


def test_a_run_keeps_its_provenance_and_tensorboard_log(tmp_path):
    words = ["head=cosine", "scale=learned", "epochs=3", "device=cpu", "optim.lr=0.05"]
    assert main(["train", *words, f"out={tmp_path}"]) == 0
    folder, record = only_run(tmp_path)
    assert record["spec"]["recipe"]["optim"]["lr"] == 0.05
    assert record["spec"]["data_fingerprint"]
    assert record["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert (record["device"], record["steps"]) == ("cpu", 27)
    assert record["seconds"] > 0
    assert record["contract"] == {
        "formula": "z = s · (w / max(‖w‖, eps)) · (h / max(‖h‖, eps))",
        "eps": 1e-8,
        "axis": -1,
        "dimension": 64,
        "dtype": "float32",
    }
    events = EventAccumulator(
        str(folder / "cosine_learned-final-seed0"), {"histograms": 0}
    ).Reload()
    assert {"train/loss", "val/loss", "val/accuracy", "scale"} <= set(events.Tags()["scalars"])
    assert [row.value for row in events.Scalars("scale")] == pytest.approx(
        record["curves"]["scale"]
    )
    assert events.Histograms("feature_norms")[-1].histogram_value.num == 359
    assert events.Histograms("weight_norms")[-1].histogram_value.num == 10
    (settings,) = events.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(settings).hparams
    assert (hparams["optim.lr"].number_value, hparams["arm"].string_value) == (
        0.05,
        "cosine_learned",
    )


def test_saved_arrays_are_what_the_saved_weights_give(tmp_path):
    data = blobs(tmp_path / "v.npz")
    given = dict(np.load(data))
    given["features"][-3:] = [[0.0] * 8, [1e-12] * 8, [0.0] * 8]
    np.savez(data, **given)
    assert main(["train", f"data={data}", "epochs=2", f"out={tmp_path / 'out'}"]) == 0
    folder, record = only_run(tmp_path / "out")
    state, saved = load_file(folder / "weights.safetensors"), np.load(folder / "test.npz")
    features = given["features"][-60:]
    expected = features @ state["head.weight"].numpy().T + state["head.bias"].numpy()
    assert saved["logits"] == pytest.approx(expected, abs=1e-5)
    assert saved["norms"] == pytest.approx(np.linalg.norm(features, axis=1), rel=1e-5)
    assert record["validity"]["test"] == {
        "zero": 2,
        "below_eps": 1,
        "non_finite": 0,
        "ordinary": 57,
    }
    statistics = np.load(tmp_path / "out" / "shared" / f"{record['shared']['model']}.npz")
    by_class = [given["features"][label:120:3] for label in range(3)]
    assert statistics["class_means"] == pytest.approx(np.mean(by_class, axis=1), abs=1e-5)
    within = np.mean([np.cov(rows.T, bias=True) for rows in by_class], axis=0)
    assert statistics["within_covariance"] == pytest.approx(within, abs=1e-5)


def test_running_out_of_memory_names_the_setting_to_lower(tmp_path, monkeypatch):
    study = prepared("epochs=1")
    (job,) = study.runner(StudyFolder(tmp_path), None).jobs(final_runs(study))
    # A real allocation that no machine can make.
    monkeypatch.setattr("headtohead.training.bundle.Bundle.step", lambda *_: torch.empty(2**60))
    execute(job, splits=study.splits)
    assert "Lower stack_size (now 3 runs)" in job.folders[0].failure()["error"]
