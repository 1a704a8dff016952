import importlib
import os
import subprocess
import sys
import time

import pytest

from headtohead.errors import InputError, RunError
from headtohead.models.own import check_unedited, instantiate, with_source_hash
from headtohead.spec.model import OwnCode

SOURCE = "from torch import nn\n\ndef head(inputs, classes):\n    return nn.Linear(inputs, {})\n"
CODE = OwnCode("edited_parts.head")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "edited_parts.py"
    path.write_text(SOURCE.format(1))
    yield path
    sys.modules.pop("edited_parts", None)


@pytest.mark.parametrize(
    "first_use", [lambda: importlib.import_module("edited_parts"), lambda: with_source_hash(CODE)]
)
def test_what_is_hashed_is_what_runs(file, first_use):
    first_use()
    file.write_text(SOURCE.format(2))
    assert instantiate(with_source_hash(CODE), 4, 3).out_features == 2


def test_a_study_keeps_its_code_and_a_late_worker_refuses_other_code(file):
    planned = with_source_hash(CODE)
    file.write_text(SOURCE.format(2))
    check_unedited(planned)
    assert instantiate(planned, 4, 3).out_features == 1
    del sys.modules["edited_parts"]  # as in a new process
    with pytest.raises(RunError, match="edited after the study was planned"):
        check_unedited(planned)


def test_a_module_that_raises_is_one_message(file):
    file.write_text("undefined")
    with pytest.raises(InputError, match="'undefined' is not defined"):
        with_source_hash(CODE)


@pytest.mark.parametrize("user_imports", [False, True])
def test_a_module_saved_just_before_the_start_is_executed_once(file, user_imports):
    file.write_text("print('executed')\n" + SOURCE.format(1))
    os.utime(file, (time.time() - 0.1,) * 2)  # the kernel counts a process's start in 10 ms
    code = (
        f"import {'edited_parts' if user_imports else 'os'}\n"
        "from headtohead.models.own import OwnCode, instantiate, with_source_hash\n"
        "instantiate(with_source_hash(with_source_hash(OwnCode('edited_parts.head'))), 4, 3)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=file.parent, capture_output=True)
    assert done.stdout.split() == [b"executed"], done.stderr
