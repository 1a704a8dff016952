"""A study's chosen run, written as a folder that needs neither the study nor its data."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import safetensors.torch

from headtohead.errors import InputError
from headtohead.serving.assembly import assemble
from headtohead.serving.card import CARD, ONNX, WEIGHTS, Card, is_export, write_card
from headtohead.serving.checks import check_logits
from headtohead.serving.choice import choose_run
from headtohead.serving.classifier import Folder, admit_own_code
from headtohead.serving.model import open_model
from headtohead.serving.onnx_file import require_onnx, write_onnx
from headtohead.store import files
from headtohead.store.studies import StudyFolder, check_no_file


def export_model(
    study: Path, out: Path, arm: str | None, onnx: bool, code_folders: Sequence[Folder]
) -> Card:
    """Write the model to `out`, once it has been reloaded and has passed its checks."""
    _check_destination(out)
    if onnx:
        require_onnx()
    chosen = choose_run(StudyFolder(study), arm)
    if edited := admit_own_code(chosen.recipe.own_code, code_folders):
        raise InputError(
            f"The file of {edited[0]} was edited since the study ran, so this would not be the "
            "model that was tested. Restore the file, or run the study again."
        )
    card, state = assemble(chosen)
    with _staged(out) as stage:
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
    return card


def _check_destination(out: Path) -> None:
    check_no_file(out)
    occupied = any(not path.match(".*.partial") for path in out.glob("*"))
    if occupied and not is_export(out):
        raise InputError(f"{out} holds other files, and is no export. Choose a new --out.")


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A folder whose files replace those of the export in `out`. Other files there are kept."""
    existed, stage = out.exists(), out / f".{uuid.uuid4().hex}.partial"
    try:
        yield stage
        # The card first: after a kill the folder is still an export, and its checksums say
        # that it is not whole.
        (stage / CARD).replace(out / CARD)
        (out / ONNX).unlink(missing_ok=True)
        for path in list(stage.iterdir()):
            path.replace(out / path.name)
    except OSError as error:
        raise files.cannot_write(out, error) from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                out.rmdir()  # only if it is empty
