"""A study's chosen run, written as a folder that needs neither the study nor its data."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch

from headtohead.errors import InputError
from headtohead.serving.assembly import assemble
from headtohead.serving.card import CARD, ONNX, WEIGHTS, Card, listed_files, write_card
from headtohead.serving.checks import check_logits
from headtohead.serving.choice import choose_run
from headtohead.serving.classifier import Folder, admit_own_code
from headtohead.serving.model import open_model
from headtohead.serving.onnx_file import require_onnx, write_onnx
from headtohead.store import files
from headtohead.store.destination import Destination
from headtohead.store.studies import StudyFolder


def export_model(
    study: Path, out: Path, arm: str | None, onnx: bool, code_folders: Sequence[Folder]
) -> Card:
    """Write the model to `out`, once it has been reloaded and has passed its checks."""
    names = [CARD, WEIGHTS, ONNX] if onnx else [CARD, WEIGHTS]
    destination = _destination(out)
    destination.check(names)
    if onnx:
        require_onnx()
    chosen = choose_run(StudyFolder(study), arm)
    if edited := admit_own_code(chosen.recipe.own_code, code_folders):
        raise InputError(
            f"The file of {edited[0]} was edited since the study ran, so this would not be the "
            "model that was tested. Restore the file, or run the study again."
        )
    card, state = assemble(chosen)
    with tempfile.TemporaryDirectory() as temporary:
        stage = Path(temporary)
        files.write_bytes(stage / WEIGHTS, safetensors.torch.save(state))
        checksums = {WEIGHTS: files.checksum(stage / WEIGHTS)}
        write_card(stage, replace(card, files=checksums))
        card, module, _ = open_model(stage, code_folders)
        checks = check_logits(module, card, chosen)
        if onnx:
            checks["onnx"] = write_onnx(stage / ONNX, module, card)
            checksums[ONNX] = files.checksum(stage / ONNX)
        card = replace(card, checks=checks, files=checksums)
        write_card(stage, card)
        contents = {name: (stage / name).read_bytes() for name in names}
    destination.write(contents, obsolete=[ONNX])
    return card


def _destination(out: Path) -> Destination:
    for stage in out.glob(files.PARTIAL):  # version 0.1.0, if killed, left a folder of that name
        shutil.rmtree(stage, ignore_errors=True)
    checksums = listed_files(out)
    if checksums is None and any(not path.match(files.PARTIAL) for path in out.glob("*")):
        raise InputError(f"{out} holds other files, and is no export. Choose a new --out.")
    return Destination(
        out,
        lambda path: path.name == CARD or files.checksum(path) == (checksums or {}).get(path.name),
    )
