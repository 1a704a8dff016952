import importlib
import sys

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
