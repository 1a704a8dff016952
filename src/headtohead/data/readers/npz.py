"""NumPy archives, read without unpickling anything."""

import math
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from headtohead.data.limits import check_memory
from headtohead.data.problems import existing, unreadable
from headtohead.errors import InputError

_BLOCK = 2**21  # values


def read_npz(
    path: str | os.PathLike[str],
    only: Collection[str] | None = None,
    as_float32: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """The arrays in `path`, or just those named in `only`.

    Numbers named in `as_float32` are converted as they are read, which saves memory.
    """
    with _opened(path) as archive:
        arrays = {}
        for name, member in _members(archive).items():
            if only is None or name in only:
                with archive.open(member) as file:
                    arrays[name] = _read_array(file, name, path, name in as_float32)
        return arrays


def array_shapes(path: str | os.PathLike[str]) -> dict[str, tuple[int, ...]]:
    """Each array's shape, from the headers alone."""
    with _opened(path) as archive:
        shapes = {}
        for name, member in _members(archive).items():
            with archive.open(member) as file:
                shapes[name] = _read_header(file)[0]
        return shapes


def as_text(values: np.ndarray) -> np.ndarray:
    """Labels or ids of any type as a flat array of text, with 3.0 as "3" and NaN as ""."""
    values = values.ravel()
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f":
        return np.array(["" if v != v else str(v).removesuffix(".0") for v in values], str)
    # By way of a list, since NumPy would give every whole number room for 21 characters.
    return values if values.dtype.kind == "U" else np.array([*map(str, values.tolist())], str)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[zipfile.ZipFile]:
    file = existing(path)
    try:
        with file.open("rb") as stream:
            if not zipfile.is_zipfile(stream):
                raise InputError(
                    f"{path} is cut short, or is no .npz archive. Save it again with "
                    "np.savez(path, name=array, ...)."
                )
            with zipfile.ZipFile(stream) as archive:
                yield archive
    except InputError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, error) from None


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _read_array(file: IO[bytes], name: str, path: object, as_float32: bool) -> np.ndarray:
    shape, by_column, stored = _read_header(file)
    if stored.hasobject:
        raise InputError(
            f"The array {name!r} in {path} holds pickled Python objects, and loading those can run "
            f"code. Save it again as plain values: np.asarray({name}).astype(str) for text, or "
            f"np.stack({name}).astype(np.float32) for vectors."
        )
    wanted = np.dtype(np.float32) if as_float32 and stored.kind in "biuf" else stored
    check_memory(math.prod(shape) * wanted.itemsize, f"The array {name!r} in {path}")
    values = np.empty(math.prod(shape), wanted.newbyteorder("="))
    for start in range(0, len(values), _BLOCK):
        count = min(_BLOCK, len(values) - start)
        with np.errstate(over="ignore"):  # the caller finds the infinities, by row
            values[start : start + count] = np.frombuffer(
                file.read(count * stored.itemsize), stored, count
            )
    return values.reshape(shape, order="F" if by_column else "C")
