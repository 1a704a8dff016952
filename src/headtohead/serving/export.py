"""A study's chosen run, written as a folder that needs neither the study nor its data."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import safetensors.torch

from headtohead.errors import InputError
from headtohead.models.pretrained import load_backbone
from headtohead.models.sentences import SentenceEncoder
from headtohead.serving.assembly import assemble
from headtohead.serving.card import CARD, ONNX, TEXT_MODEL, WEIGHTS, Card, listed_files, write_card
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
    is_text = chosen.recipe.encoder.kind == "text"
    if onnx and is_text:
        raise InputError("An ONNX file cannot hold a text model's tokenizer. Leave out --onnx.")
    if edited := admit_own_code(chosen.recipe.own_code, code_folders):
        raise InputError(
            f"The file of {edited[0]} was edited since the study ran, so this would not be the "
            "model that was tested. Restore the file, or run the study again."
        )
    card, state = assemble(chosen)
    with tempfile.TemporaryDirectory() as temporary:
        stage = Path(temporary)
        files.write_bytes(stage / WEIGHTS, safetensors.torch.save(state))
        if is_text:
            encoder = cast(SentenceEncoder, load_backbone(chosen.recipe.encoder).module)
            encoder.save(stage / TEXT_MODEL)
        saved = sorted(p.relative_to(stage).as_posix() for p in stage.rglob("*") if p.is_file())
        checksums = {name: files.checksum(stage / name) for name in saved}
        write_card(stage, replace(card, files=checksums))
        card, module, _ = open_model(stage, code_folders)
        checks = check_logits(module, card, chosen)
        if onnx:
            checks["onnx"] = write_onnx(stage / ONNX, module, card)
            checksums[ONNX] = files.checksum(stage / ONNX)
        card = replace(card, checks=checks, files=checksums)
        write_card(stage, card)
        contents = {name: (stage / name).read_bytes() for name in (CARD, *checksums)}
    earlier = (path.relative_to(out).as_posix() for path in (out / TEXT_MODEL).rglob("*"))
    destination.write(contents, obsolete=[ONNX, *earlier])
    return card


def _destination(out: Path) -> Destination:
    for stage in out.glob(files.PARTIAL):  # version 0.1.0, if killed, left a folder of that name
        shutil.rmtree(stage, ignore_errors=True)
    checksums = listed_files(out)
    if checksums is None and any(not path.match(files.PARTIAL) for path in out.glob("*")):
        raise InputError(f"{out} holds other files, and is no export. Choose a new --out.")
    listed = {out / name: checksum for name, checksum in (checksums or {}).items()}
    return Destination(
        out, lambda path: path == out / CARD or files.checksum(path) == listed.get(path)
    )
