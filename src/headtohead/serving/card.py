"""An exported model's folder and its `model.json`. docs/export.md describes the format."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headtohead.analysis.calibration import at_bound
from headtohead.errors import InputError
from headtohead.spec.model import EncoderSpec, HeadSpec, OwnCode
from headtohead.spec.parse import parse, plain, require
from headtohead.spec.preprocessing import Preprocessing
from headtohead.store import files
from headtohead.store.studies import StudyFolder

FORMAT = 1
CARD, WEIGHTS, ONNX = "model.json", "model.safetensors", "model.onnx"
_KIND = "headtohead model"


@dataclass(frozen=True)
class Card:
    """All that a model is, beside its tensors."""

    classes: tuple[str, ...]
    temperature: float
    preprocessing: Preprocessing
    encoder: EncoderSpec
    backbone_width: int | None
    head: HeadSpec
    scale: float | None  # where the policy had left it
    contract: dict[str, Any]
    feature_names: tuple[str, ...] | None
    reading: dict[str, Any]  # the `dataset.` keys that also apply to new inputs
    origin: dict[str, Any]
    checks: dict[str, float] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # SHA-256, by name

    def __post_init__(self) -> None:
        require(self.temperature > 0, "temperature", self.temperature, "positive")

    @property
    def takes_images(self) -> bool:
        return len(self.preprocessing.shape) == 3

    def cautions(self) -> list[str]:
        if not at_bound(self.temperature):
            return []
        return [
            f"The temperature is at its bound ({self.temperature:g}), as when all of validation is "
            "right or the model is at chance. The confidence is not calibrated: see raw_confidence."
        ]

    def own_code(self) -> Iterator[OwnCode]:
        return (code for code in (self.encoder.own, self.head.own) if code)


def write_card(folder: Path, card: Card) -> None:
    files.write_json(folder / CARD, {"format": FORMAT, "kind": _KIND, **plain(card)})


def read_card(folder: Path) -> Card:
    """The card of the model in `folder`, whose weights are checked against it."""
    values = _marked_json(folder)
    if values is None:
        raise InputError(_why_no_model(folder))
    files.check_format(values.pop("format", None), FORMAT, folder / CARD)
    del values["kind"]
    try:
        card = parse(Card, values)
    except InputError as error:
        raise InputError(f"{folder / CARD} is damaged: {error} Export the model again.") from error
    try:
        intact = files.checksum(folder / WEIGHTS) == card.files.get(WEIGHTS)
    except OSError:
        intact = False
    if not intact:
        raise InputError(
            f"{folder / WEIGHTS} is missing, damaged or another model's. Copy the whole folder "
            "again, or export to a new folder."
        )
    return card


def listed_files(folder: Path) -> dict[str, str] | None:
    """The checksums in the card of the export in `folder`; None where there is no export."""
    values = _marked_json(folder)
    return None if values is None else dict(values.get("files") or {})


def _marked_json(folder: Path) -> dict[str, Any] | None:
    """Other tools write a model.json too."""
    with suppress(OSError, ValueError):
        values = files.read_json(folder / CARD)
        if isinstance(values, dict) and values.get("kind") == _KIND:
            return values
    return None


def _why_no_model(folder: Path) -> str:
    if not folder.is_dir():
        return f"{folder} is no folder. Give the one that export wrote, which holds {CARD}."
    if StudyFolder(folder).exists():
        return f"{folder} is a study. Make a model of it first: headtohead export DIR --out MODEL"
    if (folder / CARD).exists():
        return (
            f"{folder / CARD} is damaged, or headtohead did not write it. Export the model again."
        )
    return f"{folder} holds no {CARD}. Give the folder that export wrote."
