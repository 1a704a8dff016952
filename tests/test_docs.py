"""The manual's commands and examples work, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headtohead.cli.main import main
from headtohead.config.composer import composer
from headtohead.config.invocation import Invocation
from tests.data.builders import birds
from tests.serving.builders import code_blocks, write_photos

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PRESETS = sorted(ROOT.glob("conf/experiment/*.yaml"))
COMMAND = re.compile(r"^(?:# (?:Command:)? +)?(headtohead (?:compare|train)(?! \[).*)$", re.M)
COMMANDS = sorted(
    {
        shlex.join(shlex.split(line, comments=True)[1:])
        for file in PAGES + PRESETS
        if file.name != "tutorial.md"  # it has a test of its own
        for line in COMMAND.findall(file.read_text("utf-8"))
    }
)
NEEDS_MORE = re.compile(
    "encoder=text|sst2|banking|clinc|cifar|fashion|omniglot|overfitted|timm|launcher=", re.I
)
SMALL = {
    "compare": ["epochs=1", "trials=1", "seeds=2", "figures=false", "tensorboard=false"],
    "train": ["epochs=1", "tensorboard=false"],
}


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the manual supposes its reader to have."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "docs" / "example", "docs/example")
    photos = sorted(write_photos(Path("photos")).glob("*/*.png"))
    labels = [path.parent.name for path in photos]
    pd.DataFrame({"path": photos, "label": labels}).to_csv("manifest.csv", index=False)
    vectors = list(np.random.default_rng(0).normal(size=(len(labels), 4)))
    pd.DataFrame({"embedding": vectors, "label": labels}).to_parquet("embeddings.parquet")
    birds().to_csv("birds.csv", index=False)
    for path in photos:
        (folder := Path("scans", path.parent.name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"p{path.stem}_front.png")


@pytest.mark.parametrize("command", [c for c in COMMANDS if not NEEDS_MORE.search(c)])
def test_a_quick_command_runs(command, readers_folder):
    name, *words = shlex.split(command)
    fewer_trials = ["hydra.sweeper.n_trials=2"] * ("optuna" in command)
    assert main([name, *words, *SMALL[name], *fewer_trials]) == 0
    assert "dry_run" in command or list(Path("outputs").rglob("run.json"))


@pytest.mark.parametrize("command", [c for c in COMMANDS if NEEDS_MORE.search(c)])
def test_a_long_command_has_valid_keys(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("BANKING77").mkdir()  # the default encoder follows from what the data holds
    for split in ("train", "test"):
        Path(f"BANKING77/{split}.csv").write_text("text,category\nwhere is my new card,arrival\n")
        Path("sst2").mkdir(exist_ok=True)
        Path(f"sst2/{split}.tsv").write_text("a fine and moving film\t1\n")
    rows = [["where is my new card", "arrival"]]
    splits = ("train", "val", "test", "oos_val", "oos_test")
    Path("data_full.json").write_text(json.dumps(dict.fromkeys(splits, rows)))
    exec(code_blocks("findings.md", "python")[0], {})
    name, *words = shlex.split(command)
    keys = [word for word in words if word != "-m"]
    if "launcher=ray" in keys:
        pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    with composer() as hydra:
        assert Invocation(name, keys, "-m" in words, hydra).points()


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_a_preset_opens_with_its_command_cost_and_expected_result(preset):
    header = preset.read_text("utf-8").partition("\ndefaults:")[0]
    assert re.findall(r"^# (Command|Cost|Expected):", header, re.M) == [
        "Command",
        "Cost",
        "Expected",
    ]
    assert preset.stem in COMMAND.findall(header)[0]


def test_the_python_examples_run(readers_folder, capsys):
    assert main(["compare", "out=outputs/a", *SMALL["compare"]]) == 0
    shutil.copytree("outputs/a", "outputs/my_study")
    printed = {
        "config.md": "learned-scale cosine head",
        "objects.md": "fixed-scale cosine head",
        "audit.md": "Switch to new",
        "reports.md": "linear",
        "results.md": "cosine_fixed",
    }
    exec(code_blocks("heads.md", "python")[0], names := {})
    assert names["logits"].allclose(16 * names["cosines"]) and names["norms"].shape == (4,)
    for page, expected in printed.items():
        capsys.readouterr()
        exec(code_blocks(page, "python")[0], {})
        assert expected in capsys.readouterr().out


def test_the_findings_figures_are_drawn_from_their_summary(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/findings.py", "--out", tmp_path], check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["overview.png", "scale.png"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
