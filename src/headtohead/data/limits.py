"""Sizes past which an input is refused before it is read."""

import psutil

from headtohead.errors import InputError

MAX_PIXELS = 175_000_000  # just under the size at which Pillow itself refuses
MAX_CLASSES = 100_000
MAX_CATEGORIES = 1000  # of one feature column
MAX_DIMENSIONS = 262_144
MAX_COLUMNS = MAX_DIMENSIONS + 16  # with room for a label, an id and the like
MAX_NAME_LENGTH = 1024  # of a label, id, group or path


def check_dimensions(dimensions: int, source: object) -> None:
    if dimensions > MAX_DIMENSIONS:
        raise InputError(
            f"{source} has vectors of {dimensions:,} dimensions, and the limit is "
            f"{MAX_DIMENSIONS:,}. Each row must be one example: is the array transposed?"
        )


def check_columns(count: int, source: object) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{source} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Each row must be "
            "one example: is the table transposed? Longer vectors go in an .npz file."
        )


def check_memory(needed: int, source: object) -> None:
    total = psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"{source} needs {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{total / 1e9:,.1f} GB. Use a sample of it, or a larger machine."
        )
