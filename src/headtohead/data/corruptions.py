"""Seeded damage to the test split, at five severities."""

import functools
import hashlib
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from headtohead.data.examples import Examples, ExtraSet, Images, blocks
from headtohead.data.image_files import cached_pixels
from headtohead.data.images import Shape, digest_array

IMAGE_LEVELS = {
    "noise": (0.04, 0.08, 0.12, 0.18, 0.26),  # standard deviation, where white is 1
    "blur": (0.0125, 0.02, 0.03, 0.045, 0.065),  # Gaussian radius over the shorter side
    "contrast": (0.75, 0.5, 0.35, 0.2, 0.1),  # the share of it that is left
    "brightness": (0.1, 0.2, 0.3, 0.4, 0.5),  # added, where white is 1
}
VECTOR_LEVELS = {
    "noise": (0.1, 0.25, 0.5, 1.0, 2.0),  # in each feature's standard deviations in training
    "rescaling": (1.5, 2.0, 4.0, 8.0, 16.0),  # each vector times up to this, or its inverse
}


def corrupted_sets(
    train: Examples, test: Examples, shape: tuple[int, ...], seed: int
) -> list[ExtraSet]:
    if isinstance(train.inputs, np.ndarray):
        levels = VECTOR_LEVELS
        corrupt = functools.partial(_corrupt_vectors, test, seed, _spread(train.inputs))
    else:
        levels = IMAGE_LEVELS
        corrupt = functools.partial(_corrupt_images, test, seed, min(shape[1:]))
    return [
        ExtraSet(
            f"{name}_{severity}",
            "corrupted",
            functools.partial(corrupt, name, level),
            name,
            severity,
        )
        for name in levels
        for severity, level in enumerate(levels[name], 1)
    ]


def _spread(vectors: np.ndarray) -> np.ndarray:
    mean = vectors.mean(axis=0, dtype=float)
    squares = sum(((block - mean) ** 2).sum(axis=0) for block in blocks(vectors))
    return np.sqrt(squares / len(vectors)).astype(np.float32)


def _corrupt_vectors(
    test: Examples, seed: int, spread: np.ndarray, name: str, level: float
) -> Examples:
    # Every severity has the same draws, so severities differ by their strength alone.
    vectors, random = np.asarray(test.inputs), np.random.default_rng(seed)
    if name == "noise":
        noise = random.standard_normal(vectors.shape, np.float32)
        return replace(test, inputs=vectors + level * spread * noise)
    factors = level ** random.uniform(-1, 1, (len(vectors), 1))
    return replace(test, inputs=vectors * factors.astype(np.float32))


def _corrupt_images(test: Examples, seed: int, grain: int, name: str, level: float) -> Examples:
    assert not isinstance(test.inputs, np.ndarray)
    return replace(test, inputs=CorruptedImages(test.inputs, name, level, seed, grain))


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
