"""Users keep their studies, so every release must open `format_1/`. Never write it again."""

import shlex
import shutil
from pathlib import Path

import pytest

from headtohead import Result, load
from headtohead.cli.main import main
from headtohead.store.studies import StudyFolder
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


class TestChangedDefaults:
    """A table with three numbers beside a review, and a head that asks for the labels."""

    KEYS = "data=reviews.csv epochs=3 batch_size=16 device=cpu tensorboard=false"
    COMPARE = f"compare {KEYS} trials=0 figures=false"
    MARGIN = f"{COMPARE} --config-dir configs encoder=identity arms=linear,margin"

    @pytest.fixture(autouse=True)
    def unpacked(self, in_a_copy):
        shutil.unpack_archive("changed_defaults.tar.xz", filter="data")

    @pytest.mark.parametrize(
        "command",
        [
            f"{COMPARE} arms=linear,cosine_fixed seeds=2",
            f"{COMPARE} arms=linear,cosine_fixed seeds=2 out=outputs/own-identity-ce86865c",
            f"train -m {KEYS} seed=0,1",
        ],
    )
    def test_a_study_of_the_numbers_goes_on(self, command):
        before = {folder: stamps(folder) for folder in Path("outputs").iterdir()}
        assert main(shlex.split(command)) == 0
        assert all(before.values())
        assert {folder: stamps(folder) for folder in Path("outputs").iterdir()} == before

    def test_an_encoder_for_vectors_still_gets_the_numbers(self, capsys):
        assert main(shlex.split(f"train {self.KEYS} encoder=mlp out=new")) == 0
        assert "in the columns 'stars', 'price', 'delay'" in "".join(capsys.readouterr())

    def test_runs_with_and_without_labels_never_share_a_study(self):
        def trained(out):
            assert main(shlex.split(f"{self.MARGIN} seeds=3 out={out}")) == 0
            found = Result.open(out)
            # Without labels, that head is a linear one, whose loss starts near ln 3.
            losses = [
                StudyFolder(Path(out)).run(run).record().curves["train_loss"][0]
                for run in found["arms"]["margin"]["runs"]
            ]
            return losses, "trained without them" in str(found["warnings"])

        before = stamps(Path("margin"))
        losses, warned = trained("margin")
        assert before.items() < stamps(Path("margin")).items()
        assert warned and len(losses) == 3 and max(losses) < 2
        losses, warned = trained("new")
        assert not warned and min(losses) > 3
