"""Whatever `predict` is handed, as the vectors or images that a model takes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from headtohead.cautions import Caution
from headtohead.data.augment import plain_view
from headtohead.data.examples import Images
from headtohead.data.images import UnreadableImage, decode, standardise
from headtohead.data.unlabelled import read_inputs
from headtohead.errors import InputError, unknown
from headtohead.prose import counted, quoted
from headtohead.serving.card import Card
from headtohead.spec.data import DataSpec
from headtohead.spec.parse import parse

# These keys carry over from training. Separator, decimal mark and encoding belong to each file.
INHERITED_KEYS = (
    *("label_column", "path_column", "id_column", "feature_columns", "ignore_columns"),
    "class_depth",
)
READING_KEYS = (*INHERITED_KEYS, "separator", "decimal", "encoding")
_IMAGES_AT_ONCE, _VECTORS_AT_ONCE = 32, 1024
_EMPTY = "There is nothing to classify: the input is empty."


@dataclass(frozen=True)
class PredictionInput:
    """Either `vectors`, or `images`, each of which is called to open it."""

    ids: list[str]
    vectors: np.ndarray | None = None
    images: Sequence[Callable[[], Image.Image]] = ()
    labels: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[Caution] = field(default_factory=list)

    def batches(self, card: Card) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Inputs as the network takes them, and which of them could be read."""
        size = _IMAGES_AT_ONCE if card.takes_images else _VECTORS_AT_ONCE
        for start in range(0, len(self.ids), size):
            rows = range(start, min(start + size, len(self.ids)))
            readable = np.ones(len(rows), bool)
            if self.vectors is not None:
                yield np.array(self.vectors[start : rows.stop], order="C"), readable
                continue
            pixels = np.zeros((len(rows), *card.preprocessing.shape), np.uint8)
            for place, row in enumerate(rows):
                try:
                    pixels[place] = plain_view(self.images[row](), card.preprocessing)
                except UnreadableImage:
                    readable[place] = False
            yield pixels, readable


def as_source(given: Any, card: Card, keys: Mapping[str, Any]) -> PredictionInput:
    if isinstance(given, str | os.PathLike):
        source = _from_path(given, card, keys)
    elif keys:
        raise InputError("dataset= says how to read a file or folder. Leave it out here.")
    else:
        source = _from_memory(given, card)
    _check_kind(card, images=source.vectors is None)
    if source.vectors is not None and source.vectors.shape[1] != card.preprocessing.shape[0]:
        raise InputError(
            f"The input's vectors have {counted(source.vectors.shape[1], 'value')}, and the model "
            f"takes {card.preprocessing.shape[0]}. Make them as the training data was made."
        )
    return source


def _from_memory(given: Any, card: Card) -> PredictionInput:
    if isinstance(given, Image.Image):
        return _from_images([given])
    if hasattr(given, "to_pandas"):  # Arrow and Polars: as arrays they would lose their names
        given = given.to_pandas()
    if hasattr(given, "columns"):
        return _from_frame(given, card)
    if isinstance(given, Iterator):
        given = list(given)
    listed = isinstance(given, list | tuple) or getattr(given, "ndim", None) == 1
    if listed and len(given) and all(map(_is_image, given)):
        return _from_images(list(given))
    if hasattr(given, "to_frame") and set(card.feature_names or ()) & set(map(str, given.index)):
        return _from_frame(given.to_frame().T, card)  # one row of a table
    return _from_array(given, card)


def _check_kind(card: Card, images: bool) -> None:
    if card.takes_images and not images:
        raise InputError(
            "This model takes images, not vectors or arrays. Give image files, a folder or a "
            "manifest; in Python, also PIL images (see Image.fromarray)."
        )
    if images and not card.takes_images:
        raise InputError(
            f"This model takes vectors of {counted(card.preprocessing.shape[0], 'value')}, not "
            "images. Give a table or an .npz file."
        )


def _from_path(
    path: str | os.PathLike[str], card: Card, keys: Mapping[str, Any]
) -> PredictionInput:
    for key in keys:
        if key not in READING_KEYS:
            raise unknown("key", f"dataset.{key}", (f"dataset.{name}" for name in READING_KEYS))
    spec = parse(DataSpec, {**card.reading, **keys}, "dataset")
    names = None if "feature_columns" in keys else card.feature_names
    read = read_inputs(path, names, spec, keep_unreadable=True)
    labels = None if read.labels is None else read.labels.tolist()
    source = PredictionInput(
        read.ids.tolist(), labels=labels, notes=read.notes, warnings=read.warnings
    )
    if isinstance(read.inputs, np.ndarray):
        return replace(source, vectors=read.inputs)
    return replace(
        source, images=[partial(_open_scanned, read.inputs, row) for row in range(len(read))]
    )


def _open_scanned(images: Images, row: int) -> Image.Image:
    if not images.shapes[row].any():
        raise UnreadableImage
    return images.open(row)


def _is_image(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | Image.Image)


def _from_images(images: Sequence[Any]) -> PredictionInput:
    ids, openers = [], []
    for place, image in enumerate(images):
        in_memory = isinstance(image, Image.Image)
        ids.append(str(place) if in_memory else os.fspath(image))
        openers.append(partial(_open_in_memory, image) if in_memory else partial(_open_file, image))
    return PredictionInput(ids, None, openers)


def _open_in_memory(image: Image.Image) -> Image.Image:
    try:
        return standardise(image)
    except OSError as error:  # Pillow reads a file's pixels only now
        raise UnreadableImage(str(error)) from error


def _open_file(path: str | os.PathLike[str]) -> Image.Image:
    return decode(str(Path(path).expanduser()))


def _from_frame(frame: Any, card: Card) -> PredictionInput:
    """A pandas table's columns go by name where the training data's had names."""
    present = {str(column): column for column in frame.columns}
    if names := card.feature_names:
        if missing := [name for name in names if name not in present]:
            raise InputError(
                f"The table has {len(names) - len(missing)} of the model's {len(names)} columns: "
                f"it lacks {quoted(missing, 5)}. To go by position, give frame.to_numpy()."
            )
        frame = frame[[present[name] for name in names]]
    vectors = _from_array(frame.to_numpy(na_value=np.nan), card).vectors
    return PredictionInput([str(label) for label in frame.index], vectors)


def _from_array(given: Any, card: Card) -> PredictionInput:
    if isinstance(given, list | tuple) and not given:
        raise InputError(_EMPTY)
    _check_kind(card, images=False)
    given = list(map(_to_numpy, given)) if isinstance(given, list | tuple) else _to_numpy(given)
    try:
        with np.errstate(over="ignore"):  # too large for float32: marked as not finite
            vectors = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"Vectors must be numbers, in rows of one length: {error}") from error
    width = card.preprocessing.shape[0]
    if vectors.ndim not in (1, 2):
        raise InputError(f"Vectors must have the shape [N, {width}], not {list(vectors.shape)}.")
    if not vectors.size:
        raise InputError(_EMPTY)
    vectors = np.atleast_2d(vectors)
    return PredictionInput([str(row) for row in range(len(vectors))], vectors)


def _to_numpy(values: Any) -> Any:
    return values.detach().cpu().float().numpy() if isinstance(values, torch.Tensor) else values
