"""Users keep their studies, so every release must open `format_1/`. Never write it again."""

import shlex
import shutil
from pathlib import Path

import pytest

from headtohead import load
from headtohead.cli.main import main
from tests.sweeps.builders import results, stamps

COMMON = "data=vectors.csv epochs=5 batch_size=16 device=cpu tensorboard=false"
COMMANDS = {
    "study": f"compare {COMMON} arms=linear,cosine_learned trials=2 seeds=2 figures=false",
    "sweep": f"train -m {COMMON} head=linear,cosine seed=0,1",
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "copy"))


@pytest.mark.parametrize("kind", COMMANDS)
def test_repeating_the_command_finds_every_run(kind):
    before = stamps(Path(kind))
    assert main(["status", kind]) == 0
    assert main(shlex.split(f"{COMMANDS[kind]} out={kind}")) == 0
    assert before and stamps(Path(kind)) == before


def test_the_study_reports_and_exports_what_it_did_when_it_was_made():
    Path("vectors.csv").unlink()
    assert main(["report", "study"]) == 0
    cosine = results(Path("study"))["arms"]["cosine_learned"]
    assert cosine["chosen"] == {"lr": 0.09487, "weight_decay": 0.0001, "scale": 16.0}
    assert cosine["metrics"]["accuracy"]["per_seed"] == pytest.approx([11 / 13, 8 / 13])
    assert cosine["metrics"]["nll"]["per_seed"] == pytest.approx([0.692275, 0.938992], abs=1e-6)
    assert main(["export", "study", "--out", "model"]) == 0
    assert load("model").predict([[0.0, 0.0, 5.0, 0.0]]).prediction.tolist() == ["猫"]
