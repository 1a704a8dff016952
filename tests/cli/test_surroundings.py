"""Output survives its console, and a budget that is too large is refused at once."""

import io
import os
import shutil
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

from headtohead import Result
from headtohead.cli.main import main
from headtohead.spec.study import TUNING_SEED
from headtohead.store.manifest import StudyManifest
from headtohead.store.studies import StudyFolder
from tests.builders import QUIET, blobs
from tests.sweeps.builders import SMALL, Lab, results


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_any_encoding_gets_the_whole_summary(encoding, tmp_path, monkeypatch):
    data = blobs(
        tmp_path / "猫.npz", classes=3, labels=np.array(["猫", "é", "a"])[np.arange(240) % 3]
    )
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["compare", *QUIET, *SMALL, f"data={data}", f"out={tmp_path / '猫'}"]) == 0
    assert main(["status", str(tmp_path / "猫")]) == 0
    print(Result.open(tmp_path / "猫"), flush=True)
    text = sys.stdout.buffer.getvalue().decode(encoding)
    assert text.count("[-") == 2
    runs = list((tmp_path / "猫").glob("runs/*/run.json"))
    assert f"\\u732b: {len(runs)} done" in text
    assert "\\u2212" not in text


def test_a_closed_pipe_leaves_the_works_own_status(tmp_path):
    lab = Lab(tmp_path)
    read, write = os.pipe()
    os.close(read)

    def status(*words):
        command = [sys.executable, "-m", "headtohead", *map(str, words)]
        return subprocess.run(command, stdout=write, stderr=write).returncode

    assert status(*lab.words("compare")) == 0
    assert results(lab.out)["comparisons"]
    assert status("status", lab.out) == status("--help") == 0
    assert status("status", tmp_path / "nowhere") == 2
    os.close(write)


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("compare epochs=1000000000", "100,000"),
        ("compare seeds=1000000", "1,000"),
        ("compare trials=1000000000", "10,000"),
        ("compare epochs=100000 batch_size=1", "100,000,000"),
        ("train -m seed=range(1000000000)", "10,000"),
        ("train -m experiment=optuna hydra.sweeper.n_trials=1000000", "10,000"),
    ],
)
def test_a_budget_past_its_limit_is_refused(words, limit, tmp_path, capsys):
    assert main([*words.split(), f"out={tmp_path / 'out'}"]) == 2
    assert f"the limit is {limit}." in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoder", ["identity", "mlp"])
def test_the_disk_needed_is_stated_and_too_little_is_refused(
    encoder, tmp_path, monkeypatch, capsys
):
    data = blobs(tmp_path / "v.npz", count=8000, classes=200)
    out = tmp_path / "out"
    words = ["compare", *QUIET, *SMALL, f"data={data}", f"out={out}", f"encoder={encoder}"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(5e6))
        assert main([*words, "dry_run=true"]) == 0
        stated = float(capsys.readouterr().err.split("Disk: about ")[1].split(" MB")[0])
        assert main(words) == 2
        assert "has 5 MB free" in capsys.readouterr().err
        assert not out.exists()
    monkeypatch.setattr("headtohead.study.run.protocol.results_of", lambda *_: sys.exit())
    with pytest.raises(SystemExit):  # once the runs are saved: their analysis is slow, and small
        main(words)
    # No estimate can know which runs will check the ranges and the budget, or be replaced.
    (round_,) = StudyFolder(out).open(StudyManifest).rounds.values()
    finals = {run for runs in round_.repeats[0].finals.values() for run in runs}
    specs = {run: StudyFolder(out).run(run.name).record().spec for run in out.glob("runs/*")}
    planned = [run for run, spec in specs.items() if run.name in finals or spec.seed == TUNING_SEED]
    saved = [path for folder in (*planned, out / "shared") for path in folder.rglob("*.*")]
    assert stated == pytest.approx(sum(path.stat().st_size for path in saved) / 1e6, abs=1)


def test_tiny_data_is_described_in_words_that_read_rightly(tmp_path, capsys):
    np.savez(tmp_path / "v.npz", features=np.arange(6.0)[:, None], labels=np.arange(6) % 2)
    assert main(["compare", f"data={tmp_path / 'v.npz'}", "dry_run=true", *SMALL]) == 0
    summary = capsys.readouterr().err
    for words in (
        "vectors of 1 dimension\n",
        "of 1 dimension from",
        "about 100 points",
        " 1 per class",
    ):
        assert words in summary


def test_report_on_a_sweep_of_studies_gives_the_same_table_again(tmp_path):
    lab = Lab(tmp_path)
    assert lab.compare("-m", "encoder.dim=8,2,4", "trials=1", "epochs=1") == 0
    before = (lab.out / "tables" / "main.tex").read_text()
    assert before.index("\n8 & Linear") < before.index("\n2 & Linear")
    assert main(["report", str(lab.out)]) == 0
    assert (lab.out / "tables" / "main.tex").read_text() == before
