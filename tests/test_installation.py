"""Installed away from the checkout. Only the dependencies are borrowed from this environment."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # via the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize(("source", "figures"), [(wheel, "true"), (git_url, "false")])
def test_compare_works_in_an_empty_folder(source, figures, tmp_path):
    site, empty = tmp_path / "site", tmp_path / "empty"
    empty.mkdir()
    install = [
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
    ]
    run(sys.executable, "-m", *install, source(tmp_path))
    # -S skips the editable install's .pth file, so the checkout cannot be reached.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    words = ["compare", "trials=1", "seeds=2", "epochs=1", f"figures={figures}"]
    environment = {**os.environ, "PYTHONPATH": paths}
    run(sys.executable, "-S", site / "bin" / "headtohead", *words, cwd=empty, env=environment)
    (folder,) = (empty / "outputs").iterdir()
    assert len(json.loads((folder / "results.json").read_text())["comparisons"]) == 2
    assert (folder / "figures" / "difference.pdf").exists() == (figures == "true")
