import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_dir

from headtohead import InputError, compare
from headtohead.cli.main import main
from headtohead.config import composer as composing
from headtohead.config.composer import shipped_configs
from headtohead.config.invocation import Invocation
from headtohead.config.overrides import read_values
from tests.builders import QUIET, blobs, compared, final_runs, image_folder, prepared

TINY = ["trials=1", "seeds=2", "epochs=1"]
EXAMPLE = Path(__file__).parents[2] / "docs" / "example"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare epoch=3", "Did you mean 'epochs'"),
        ("compare optim.rate=3", "optim.lr"),
        ("compare encoder=resnet", "resnet20, resnet32"),
        ("compare dataset=cifar", "cifar100_lt"),
        ("compare arms=linear,cosin_fixed", "Did you mean 'cosine_fixed'"),
        ("compare arms.cosine.scale.value=3", "cosine_fixed, cosine_learned, linear"),
        ("compare arms.linear.hed.bias=false", "Did you mean 'arms.linear.head'"),
        ("compare arms.linear.second.head=cosine", "second.head takes keys"),
        ("compare arms=linear", "two arms or more"),
        ("compare arms=linear,linear", "twice"),
        ("compare arms.linear.epochs=99", "one budget"),
        ("compare head=cosine", "arms=linear,cosine_learned"),
        ("compare data=nowhere", "nowhere"),
        ("compare dataset=digits data=.", "bundled"),
        ("compare device=cuda:99", "device=auto"),
        ("compare device=tpu", "device=auto"),
        ("compare seeds=0", "seeds must be a count"),
        ("compare seeds=2.5", "whole number"),
        ("compare seeds=1,2", "-m"),
        ("compare trials=-1", "0 or more"),
        ("compare optim.lr=nan", "finite number"),
        ("compare metric=ece", "nll"),
        ("compare metric=acuracy", "accuracy"),
        ("compare tolerance=-1", "0 or more"),
        ("compare head.eps=0", "positive"),
        ("compare search.lr.low=0.1", "search.lr.high is missing"),
        ("compare search.scale={low:1,high:999} arms=linear,normalised_weights x", "key=value"),
        ("compare arms.cosine_learned.search.scale={low:1,high:999}", "scale.high"),
        ("compare augment=crop", "needs images"),
        ("compare encoder=timm", "needs images"),
        ("compare encoder.kind=transformer", "convnet"),
        ("compare --config-dir nowhere", "not a folder"),
        ("compare experiment=ablaton", "Did you mean 'ablation'"),
        ("compare out=", "no value"),
        ("compare encoder=null", "Choose one of"),
        ("train optim=null", "adamw, auto, lbfgs, sgd"),
        ("compare ~trials", "trials cannot be removed"),
        ("compare search.d={key:optim.lr.a,low:1,high:2}", "no setting optim.lr.a"),
        ("compare encoder.name=resnet50", "timm, torchvision"),
        ("compare encoder=identity encoder.hidden=[512]", "mlp, convnet"),
        ("train seeds=3", "seed=0,1,2"),
        ("train loss=arcface", "head=cosine"),
        ("train head=cosine scale.value=0", "positive"),
        ("report nowhere", "not a folder"),
        ("status .", "study.json"),
        ("audit", "needs a file"),
        ("audit --arm a", "no file"),
        ("comapre", "compare"),
    ],
)
def test_bad_usage_gets_one_message_before_anything_is_written(words, message, capsys, tmp_path):
    assert main(words.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.startswith("Error: ")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", ["compare -m encoder.dim=2,3 out=taken", "report . --out taken"])
def test_an_output_that_is_a_file_is_refused(words, capsys):
    Path("taken").write_text("mine")
    assert main(words.split()) == 2
    assert "is a file" in capsys.readouterr().err


def test_running_out_of_memory_before_training_is_one_message(capsys):
    assert main(["compare", f"encoder.hidden=[{2**50}]"]) == 1
    assert capsys.readouterr().err.startswith("Error: Out of memory")


def test_adacos_is_refused_for_two_classes_before_training(capsys):
    data = blobs(Path("two.npz"), classes=2)
    assert main(["compare", f"data={data}", "arms=linear,adacos_fixed"]) == 2
    assert "In arm adacos_fixed" in capsys.readouterr().err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    "command", ["", "compare", "train", "report", "audit", "status", "export", "predict"]
)
def test_help_has_examples_and_imports_nothing_heavy(command):
    words = [sys.executable, "-X", "importtime", "-m", "headtohead", *command.split(), "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert f"headtohead {command or 'compare'}" in done.stdout.split("options:")[1]
    assert not any(name in done.stderr for name in ("torch", "hydra", "numpy"))


@pytest.mark.parametrize(
    "folder", ["~/d", "a,b", "x (1)", "lr=0.1/x", "données", "it's [1]", "${x}", "007", "a\\b"]
)
def test_awkward_paths_work_and_the_saved_command_repeats_them(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    real = Path(folder).expanduser()
    real.mkdir(parents=True)
    blobs(real / "v.npz")
    words = ["compare", *QUIET, *TINY, f"data={folder}/v.npz", f"out={folder}"]
    assert main(words) == 0
    command = json.loads((real / "results.json").read_text())["protocol"]["command"]
    assert shlex.split(command) == ["headtohead", *words]


def test_a_dry_run_summarises_and_writes_nothing(capsys, tmp_path):
    assert main(["compare", "dry_run=true", "device=cpu"]) == 0
    summary = capsys.readouterr().err
    for expected in (
        "Training: 1,077",
        "104 to 111 per class",
        "By class",
        "Runs: 255",
        "can show",
    ):
        assert expected in summary
    assert "  cosine_fixed: cosine head with a fixed scale\n" in summary
    assert not list(tmp_path.iterdir())


def test_the_output_ends_with_a_table_a_verdict_and_the_report(capsys):
    assert main(["compare", *QUIET, *TINY]) == 0
    (folder,) = Path("outputs").iterdir()
    results, printed = json.loads((folder / "results.json").read_text()), capsys.readouterr().out
    assert results["verdict"] in " ".join(printed.split())
    assert printed.strip().endswith(str(folder / "report.html"))


def test_the_encoder_suits_the_data(tmp_path):
    sources = [blobs(tmp_path / "v.npz"), image_folder(tmp_path / "images")]
    recipes = [final_runs(prepared(f"data={source}"))[0].recipe for source in sources]
    assert [(r.encoder.kind, r.augment) for r in recipes] == [
        ("identity", "none"),
        ("convnet", "crop"),
    ]


@pytest.mark.parametrize("encoder", ["identity", "mlp", "convnet", "resnet20", "resnet32"])
def test_every_encoder_trains_at_a_chosen_dimension(encoder, tmp_path):
    data = image_folder(tmp_path / "images", per_class=6, side=9)
    words = [f"data={data}", f"encoder={encoder}", "encoder.dim=5", "arms=linear,cosine_fixed"]
    results = compared(tmp_path / "out", *words, "trials=0", "seeds=1", "epochs=1")
    assert {arm["contract"]["dimension"] for arm in results["arms"].values()} == {5}
    assert results["comparisons"][0]["verdict"] == "inconclusive"


def test_the_resnets_have_their_published_sizes(tmp_path):
    from headtohead.models.network import build_encoder
    from headtohead.spec.model import EncoderSpec

    encoders = [build_encoder(EncoderSpec("resnet", depth=d), (3, 32, 32))[0] for d in (20, 32)]
    with_head = [650 + sum(p.numel() for p in encoder.parameters()) for encoder in encoders]
    assert with_head == [269_722, 464_154]  # He et al.'s 0.27M and 0.46M, for ten classes


def test_every_ready_arm_trains_and_is_labelled(tmp_path):
    names = sorted(path.stem for path in (shipped_configs() / "arms").iterdir())
    names = [name for name in names if "imprinted" not in name]  # those need a task
    data = blobs(tmp_path / "v.npz", classes=4)
    words = [f"data={data}", f"arms={','.join(names)}", "trials=1", "seeds=1", "batch_size=30"]
    arms = compared(tmp_path / "out", *words, "epochs=10")["arms"]
    assert list(arms) == names
    assert min(arm["metrics"]["accuracy"]["mean"] for arm in arms.values()) > 0.7
    assert arms["cosine_bias"]["note"] == "no longer purely angular"
    assert arms["arcface"]["note"] == arms["cosface"]["note"] == "a different objective"
    assert "margin" in arms["arcface"]["search"]
    path = arms["cosine_scheduled"]["curves"]["scale"]["mean"]
    assert path == pytest.approx([16 ** (epoch / 10) for epoch in range(1, 11)], rel=1e-4)


def test_the_presets_on_digits():
    ablation = compared(Path("a"), "experiment=ablation", *TINY)["arms"]
    assert list(ablation)[:2] == ["linear", "linear_no_bias"]
    assert ablation["linear_no_bias"]["differences"] == {"head.bias": False}
    scale = compared(Path("s"), "experiment=scale", *TINY)["arms"]
    assert next(iter(scale)) == "linear"
    assert [scale[f"scale_{2**n}"]["scale"] for n in range(7)] == [2**n for n in range(7)]


def test_own_code_joins_and_an_edit_makes_a_new_study(tmp_path):
    mine = shutil.copytree(EXAMPLE, tmp_path / "mine")
    words = ["compare", "--config-dir", "mine", "arms=linear,distance", "encoder=tanh", *QUIET]
    words += ["trials=2", "seeds=2", "epochs=5"]
    assert main(words) == 0
    (results,) = Path("outputs").glob("*/results.json")
    arm = json.loads(results.read_text())["arms"]["distance"]
    assert len({trial["settings"]["sharpness"] for trial in arm["tuning"]}) == 2
    assert arm["metrics"]["accuracy"]["mean"] > 0.85
    source = mine / "my_parts.py"
    source.write_text(source.read_text().replace("-self.sharpness", "+self.sharpness"))
    assert main([*words, f"out={results.parent}"]) == 2
    # In the same process, as in a notebook, the new study must run the new code.
    compare(config_dir="mine", arms="linear,distance", trials=0, seeds=1, epochs=1, dry_run=True)
    head = sys.modules["my_parts"].DistanceHead(2, 3, sharpness=1.0)
    assert (head(torch.ones(1, 2)) > 0).all()
    sys.path.remove(str(mine))
    del sys.modules["my_parts"]


def test_an_arm_file_without_its_header_is_named(tmp_path, capsys):
    (tmp_path / "arms").mkdir()
    (tmp_path / "arms" / "mine.yaml").write_text("defaults:\n  - /head: cosine\n")
    assert main(["compare", "--config-dir", ".", "arms=linear,mine"]) == 2
    assert "# @package arms.mine" in capsys.readouterr().err


def test_compare_from_python_inside_another_hydra_application(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42\n")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        keys = {"encoder": {"dim": 3}, "arms": ["linear", "cosface"], "figures": False}
        result = compare(**keys, trials=1, seeds=2, epochs=1, out=tmp_path / "x y", tolerance=None)
        assert compose("theirs").answer == 42
    assert result["arms"]["cosface"]["contract"]["dimension"] == 3
    with pytest.raises(InputError, match=r"no labels\. Give a path, \(X, y\)"):
        compare(data=np.zeros((3, 3)))


def test_audit_pairs_files_into_arms(capsys):
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    for name, signal in (("weak0", 1), ("weak1", 1), ("strong0", 4), ("strong1", 4)):
        logits = random.normal(size=(400, 4)) + signal * np.eye(4)[labels]
        np.savez(f"{name}.npz", logits=logits, labels=labels)
    arms = "--arm weak weak0.npz weak1.npz --arm strong strong0.npz strong1.npz"
    assert main(["audit", *arms.split()]) == 0
    (saved,) = Path("outputs").glob("audit-*/results.json")
    assert json.loads(saved.read_text())["comparisons"][0]["verdict"] == "better"
    assert main(["audit", "weak0.npz", "weak0.npz"]) == 2
    assert "both named 'weak0'" in capsys.readouterr().err


def test_report_needs_no_data_no_weights_and_no_torch(tmp_path):
    data = blobs(tmp_path / "v.npz")
    compared(Path("study"), f"data={data}", "arms=linear,nearest_mean,cosine_adjusted", *TINY)
    before, moved = Path("study/results.json").read_bytes(), Path("study").rename("moved")
    for path in [data, moved / "results.json", *moved.glob("runs/*/*.safetensors")]:
        path.unlink()
    code = (
        "import sys; from headtohead.cli.main import main; "
        "sys.exit(main(['report', 'moved']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert (moved / "results.json").read_bytes() == before


def test_a_sweep_of_values_is_composed_once_and_python_values_stay_values(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(composing, "compose", lambda *a, **k: calls.append(a) or compose(*a, **k))
    with composing.composer([tmp_path]) as hydra:  # with a folder, it shares no other test's work
        keys = read_values(
            {"dataset": {"held_out": ["${x}", "a, b"]}, "tolerance": np.float64(0.5)}
        )
        points = Invocation("compare", ["encoder.dim=2,3,4", *keys], True, hydra).points()
    assert len(calls) == 1
    assert [point.request.study.arms[0].recipe.encoder.dim for point in points] == [2, 3, 4]
    assert points[0].request.dataset.held_out == ("${x}", "a, b")
    assert points[0].request.study.tolerance == 0.5
