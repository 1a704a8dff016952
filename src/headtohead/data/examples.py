"""What every source is read into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from PIL import Image


class Images(Protocol):
    """Images in memory or on disk. Picklable, so that loader workers can be handed them."""

    @property
    def digests(self) -> np.ndarray:
        """uint8 [N, 16]: each image's content hash, the same wherever the image lies."""

    @property
    def shapes(self) -> np.ndarray:
        """int [N, 3]: each image's own (channels, height, width); one channel if it is grey."""

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> "Images": ...

    def open(self, row: int) -> Image.Image:
        """One image at its own size: upright, 8-bit, mode L or RGB."""

    def pixels(self, shape: tuple[int, int, int]) -> np.ndarray:
        """Every image, fitted to (channels, height, width), as uint8 [N, C, H, W]."""


def take(inputs: np.ndarray | Images, rows: np.ndarray) -> np.ndarray | Images:
    return inputs[rows] if isinstance(inputs, np.ndarray) else inputs.take(rows)


def blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """`vectors` a few megabytes at a time, which bounds the memory that work on them takes."""
    step = max(1, 2**20 // vectors.shape[1])
    return (vectors[start : start + step] for start in range(0, len(vectors), step))


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray | Images  # vectors are float32 [N, D]
    labels: np.ndarray  # int64
    ids: np.ndarray  # str
    groups: np.ndarray | None = None  # str
    support: np.ndarray | None = None  # bool; in episodes, the examples that queries are matched to

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class ExtraSet:
    """A further test set, never tuned on.

    Shifted and corrupted sets are labelled with the study's classes. Unseen sets number their own
    classes, with -1 where there is no label. In episodes, `groups` names each example's episode.
    """

    name: str
    kind: Literal["shifted", "corrupted", "unseen", "episodes"]
    load: Callable[[], Examples]  # called when needed: twenty corrupted copies may not fit at once
    corruption: str | None = None
    severity: int | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Examples
    val: Examples
    test: Examples
    extras: tuple[ExtraSet, ...]
    # (D,) for vectors; for images, the (C, H, W) at which an encoder trained here sees them.
    shape: tuple[int, ...]
    # Hashes of content, labels, groups and order; never of paths.
    tuning_fingerprint: str  # classes, shape, training and validation
    fingerprint: str  # those, the test set and the extra sets
    notes: list[str] = field(default_factory=list)  # what was read, ignored and drawn
    warnings: list[str] = field(default_factory=list)
    feature_names: tuple[str, ...] | None = None  # where each feature was a column of a table
