import io
import os
import subprocess
import sys

from scripts import gpu_check

# What a GPU node with only torch and torchvision lacks, and `make wheels` cannot carry.
TOO_LARGE = ["matplotlib", "pandas", "pyarrow", "scipy", "sklearn", "tensorboard"]

TROUBLE = """
import os, time

spoiled = []

def test_fails():
    spoiled.append("this process")
    assert not spoiled

def test_passes_in_a_new_process():
    assert not spoiled

def test_crashes():
    os._exit(1)

def test_hangs():
    time.sleep(60)

def test_last():
    assert not spoiled
"""


def test_the_gpu_tests_pass_on_the_stand_in_without_the_large_packages(tmp_path):
    for name in TOO_LARGE:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [gpu_check.__file__, "--stand-in", "--only=tests", f"--out={tmp_path}"]
    assert subprocess.run([sys.executable, *command], env=environment).returncode == 0
    (log,) = tmp_path.glob("*.txt")
    assert "passed, 0 failed, 0 skipped" in log.read_text()


def test_a_failure_a_crash_or_a_hang_stops_no_other_test(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "SECONDS_A_TEST", 2)
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    (tmp_path / "test_trouble.py").write_text(TROUBLE)
    (tmp_path / "test_unimportable.py").write_text("import no_such_module")
    check = gpu_check.Check(io.StringIO(), gpu_check.environment(tmp_path, stand_in=False))
    outcomes = check.tests(".", until=300)
    assert {name.partition("::")[2] or name: outcome for name, outcome in outcomes.items()} == {
        "collecting the tests": "ERROR",
        "test_fails": "FAILED",
        "test_passes_in_a_new_process": "PASSED",
        "test_crashes": "CRASHED OR HUNG",
        "test_hangs": "CRASHED OR HUNG",
        "test_last": "PASSED",
    }
    assert "no_such_module" in check.log.getvalue()
