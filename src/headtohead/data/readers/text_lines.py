"""A plain file with one text a line, and no labels."""

from pathlib import Path

import numpy as np

from headtohead.cautions import Caution
from headtohead.data.pool import Pool
from headtohead.data.problems import unreadable
from headtohead.data.readers.encodings import open_text
from headtohead.data.texts import Texts
from headtohead.errors import InputError
from headtohead.prose import counted
from headtohead.spec.data import DataSpec


def read_lines(path: Path, spec: DataSpec) -> Pool:
    """An empty line keeps its row, so that ids stay the lines' places."""
    warnings: list[Caution] = []
    try:
        with open_text(path, spec.encoding, warnings) as file:
            lines = [line.strip().removeprefix("\ufeff") for line in file]
    except (OSError, UnicodeError) as error:
        raise unreadable(path, error) from None
    while lines and lines[-1] in ("", "\x1a"):
        lines.pop()
    if not lines:
        raise InputError(f"{path} is empty. Give it one text a line.")
    return Pool(
        Texts.of(lines),
        np.arange(len(lines)).astype(str),
        np.full(len(lines), ""),
        notes=[f"Read {counted(len(lines), 'text')} from {path.name}, one a line."],
        warnings=warnings,
    )
