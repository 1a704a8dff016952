"""Images that stay on disk, each decoded once before training to prove that it can be."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from headtohead.data import image_cache
from headtohead.data.examples import Images
from headtohead.data.images import (
    Shape,
    UnreadableImage,
    decode,
    decode_with_digest,
    fit,
    is_grey,
)
from headtohead.data.pool import Pool, ReadOptions
from headtohead.data.problems import SHOWN, Problems
from headtohead.errors import RunError
from headtohead.prose import counted, listing

Result = TypeVar("Result")
_BLOCK = 64
# In bytes. Below these, threads spend their time waiting for each other.
_LARGE_FILE = 20_000
_LARGE_IMAGE = 100_000


@dataclass(frozen=True)
class ImageFiles:
    paths: np.ndarray  # str, absolute
    stamps: np.ndarray  # bytes
    digests: np.ndarray
    shapes: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray) -> "ImageFiles":
        return ImageFiles(
            self.paths[rows], self.stamps[rows], self.digests[rows], self.shapes[rows]
        )

    def open(self, row: int) -> Image.Image:
        path = str(self.paths[row])
        try:
            if self.stamps[row] and self.stamps[row] == image_cache.stamp(path):
                return decode(path)
            image, digest = decode_with_digest(path)
            if digest == self.digests[row].tobytes():
                return image
            reason = "its content changed"
        except UnreadableImage as error:
            reason = str(error)
        # Going on would store the new content under the old digest.
        raise RunError(f"{path} is not as it was at the start ({reason}). Repeat the command.")

    def pixels(self, shape: Shape) -> np.ndarray:
        return cached_pixels(self, shape)


def cached_pixels(images: Images, shape: Shape) -> np.ndarray:
    """`images` fitted to `shape`. The cache is keyed by content, so it cannot go stale."""
    entry = image_cache.entry("pixels", images.digests.tobytes() + np.array(shape).tobytes())
    if cached := image_cache.recall(entry):
        return cached["pixels"]
    pixels = np.empty((len(images), *shape), np.uint8)
    large = len(images) > 0 and images.shapes.prod(axis=1).mean() > _LARGE_IMAGE
    for row, one in enumerate(
        _for_each(lambda row: fit(images.open(row), shape), len(images), large)
    ):
        pixels[row] = one
    image_cache.remember(entry, {"pixels": pixels})
    return pixels


def scan(paths: Sequence[str], source: Path) -> tuple[ImageFiles, dict[int, str]]:
    """The images at `paths`, and by row the reason why any of them cannot be read."""
    files = ImageFiles(
        np.array(paths, str),
        np.array([image_cache.stamp(path) for path in paths], "S32"),
        np.zeros((len(paths), 16), np.uint8),
        np.zeros((len(paths), 3), np.int32),
    )
    entry = image_cache.entry("index", os.fsencode(source.absolute()))
    new = _fill_from_cache(files, entry)
    sample = [Path(paths[row]) for row in new[:: len(new) // 8 + 1]]
    large = any(os.path.isfile(path) and path.stat().st_size > _LARGE_FILE for path in sample)  # noqa: PTH113
    results = _for_each(lambda place: _inspect(paths[new[place]]), len(new), large)
    faults = {}
    for row, found in zip(new, results, strict=True):
        if isinstance(found, str):
            faults[int(row)] = found
        else:
            files.digests[row], files.shapes[row] = found
    if len(new) > len(faults):
        readable = files.take(np.flatnonzero((files.stamps != b"") & files.shapes.all(axis=1)))
        image_cache.remember(
            entry,
            {"stamps": readable.stamps, "digests": readable.digests, "shapes": readable.shapes},
        )
    return files, faults


def handle_unreadable(
    pool: Pool, faults: dict[int, str], skip: bool, options: ReadOptions, problems: Problems
) -> Pool:
    """Keep or skip the unreadable rows in `faults` if that is allowed, or else report them."""
    if not faults:
        return pool
    named = list(faults.values())
    found = f"{counted(len(named), 'image')} cannot be read: {listing(named, SHOWN)}."
    if not options.require_readable:
        pool.warn("input", found)
    elif skip and len(faults) < len(pool):
        pool.warn("input", f"Skipped {counted(len(named), 'unreadable image')}: {listing(named)}.")
        return pool.take(np.delete(np.arange(len(pool)), list(faults)))
    else:
        problems.add(
            f"{found} Repair or remove them, or leave them out of every arm with "
            "dataset.skip_unreadable=true."
        )
    return pool


def _fill_from_cache(files: ImageFiles, entry: Path) -> np.ndarray:
    """Copy in what is known of unchanged files, and return the rows of the others."""
    known = image_cache.recall(entry)
    if not known:
        return np.arange(len(files))
    places = {stamp: place for place, stamp in enumerate(known["stamps"].tolist())}
    place = np.array([places.get(stamp, -1) for stamp in files.stamps.tolist()], int)
    files.digests[place >= 0] = known["digests"][place[place >= 0]]
    files.shapes[place >= 0] = known["shapes"][place[place >= 0]]
    return np.flatnonzero(place < 0)


def _inspect(path: str) -> tuple[np.ndarray, Shape] | str:
    try:
        image, digest = decode_with_digest(path)
    except UnreadableImage as error:
        return str(error)
    return np.frombuffer(digest, np.uint8), (1 if is_grey(image) else 3, image.height, image.width)


def _for_each(work: Callable[[int], Result], count: int, large: bool) -> Iterator[Result]:
    """`work` on each of `count` rows, in order; in threads where the images are large."""
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        warnings.filterwarnings("ignore", module="PIL")  # odd metadata, and sizes under our limit
        for start in _with_progress(range(0, count, _BLOCK)):
            rows = range(start, min(start + _BLOCK, count))
            yield from threads.map(work, rows) if large else map(work, rows)


def _with_progress(blocks: range) -> Iterable[int]:
    if len(blocks) < 4 or not sys.stderr.isatty():
        return blocks
    from rich.console import Console
    from rich.progress import track

    return track(blocks, "Reading images", console=Console(stderr=True), transient=True)
