"""Images, in memory or on disk, and their corrupted copies."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from PIL import Image, ImageFilter

from headtohead.data.examples import Dataset, Images, Remark
from headtohead.data.image_files import cached_pixels
from headtohead.data.images import Shape, digest_array

LARGEST_NATIVE_SIZE = 64
_CORRUPTIONS: dict[str, tuple[float, ...]] = {
    "noise": (0.04, 0.08, 0.12, 0.18, 0.26),  # standard deviation, where white is 1
    "blur": (0.0125, 0.02, 0.03, 0.045, 0.065),  # Gaussian radius over the shorter side
    "contrast": (0.75, 0.5, 0.35, 0.2, 0.1),  # the share of it that is left
    "brightness": (0.1, 0.2, 0.3, 0.4, 0.5),  # added, where white is 1
}


@dataclass(frozen=True)  # so that a copy in another process is equal to it
class ImageKind:
    name = "images"
    default_encoder = "convnet"
    corruptions = _CORRUPTIONS

    def holds(self, inputs: object) -> bool:
        return hasattr(inputs, "pixels")

    def describe(self, inputs: Images) -> str:
        return "images"

    def shape(self, train: Images, val: Images, image_size: int | None) -> tuple[int, ...]:
        shapes = np.concatenate([train.shapes, val.shapes])
        channels, height, width = shapes.max(axis=0).tolist()
        one_size = (shapes[:, 1:] == (height, width)).all()
        if image_size or not one_size or max(height, width) > LARGEST_NATIVE_SIZE:
            height = width = image_size or LARGEST_NATIVE_SIZE
        return channels, height, width

    def content(self, inputs: Images) -> np.ndarray:
        return inputs.digests

    def content_keys(self, inputs: Images) -> np.ndarray:
        return np.ascontiguousarray(inputs.digests).view(np.uint64)[:, 0]

    def diagnose(self, dataset: Dataset) -> Iterator[Remark]:
        sizes = np.concatenate([cast(Images, s.inputs).shapes[:, 1:] for s in dataset.splits])
        channels, height, width = dataset.shape
        seen = f"{width}×{height} {'grey' if channels == 1 else 'colour'}"
        if (sizes == (height, width)).all():
            yield f"The images are {seen}."
            return
        own = f"{sizes[0, 1]}×{sizes[0, 0]}" if (sizes == sizes[0]).all() else "of mixed sizes"
        yield (
            f"The images are {own}. An encoder trained here sees their centres at {seen} "
            "(dataset.image_size); a pretrained one reads the originals."
        )

    def corrupter(
        self, train: Images, shape: tuple[int, ...], seed: int
    ) -> Callable[[Images, str, float], Images]:
        return functools.partial(CorruptedImages, seed=seed, grain=min(shape[1:]))


@dataclass(frozen=True)
class CorruptedImages:
    clean: Images
    corruption: str
    level: float
    seed: int
    # Noise has at most this many grains along the shorter side: finer would vanish in resizing.
    grain: int

    @functools.cached_property
    def digests(self) -> np.ndarray:
        recipe = repr((self.corruption, self.level, self.seed, self.grain)).encode()
        clean = self.clean.digests
        return digest_array([hashlib.sha256(recipe + one.tobytes()).digest()[:16] for one in clean])

    @property
    def shapes(self) -> np.ndarray:
        return self.clean.shapes

    def __len__(self) -> int:
        return len(self.clean)

    def take(self, rows: np.ndarray) -> "CorruptedImages":
        return replace(self, clean=self.clean.take(rows))

    def open(self, row: int) -> Image.Image:
        image = self.clean.open(row)
        if self.corruption == "blur":
            return image.filter(ImageFilter.GaussianBlur(self.level * min(image.size)))
        values = np.asarray(image, np.float32)
        if self.corruption == "noise":
            values = values + 255 * self.level * self._noise(row, values.shape)
        elif self.corruption == "contrast":
            mean = values.mean(axis=(0, 1), dtype=float).astype(np.float32)
            values = mean + self.level * (values - mean)
        else:
            values = values + 255 * self.level
        return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))

    def pixels(self, shape: Shape) -> np.ndarray:
        return cached_pixels(self, shape)

    def _noise(self, row: int, shape: tuple[int, ...]) -> np.ndarray:
        # Seeded by content, so an image gets the same noise in any order, subset or worker.
        random = np.random.default_rng([self.seed, *self.clean.digests[row].tolist()])
        height, width, *channels = shape
        coarse = min(1, self.grain / min(height, width))
        down, across = ((np.arange(side) * coarse).astype(int) for side in (height, width))
        grains = random.standard_normal((down[-1] + 1, across[-1] + 1, *channels), np.float32)
        return grains[down][:, across]
