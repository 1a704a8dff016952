"""Text files, in whatever encoding they were saved."""

import codecs
import gzip
import io
import re
from itertools import islice
from pathlib import Path
from typing import IO

from headtohead.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
FIX = "Save it as UTF-8 or, to train on it, name its encoding, as in dataset.encoding=cp1251."


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding, newline="")


def find_encoding(path: Path, given: str | None, warnings: list[str]) -> str:
    with open_bytes(path) as file:
        start = file.read(4096)
    if marked := next((name for mark, name in _MARKS if start.startswith(mark)), None):
        return marked
    if given:
        return given
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a spreadsheet or a zip file. Save the table as CSV.")
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) <= max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 100:
        raise InputError(
            f"{path} is not a table. Give CSV, TSV, JSON Lines, Parquet, .npz or an image folder."
        )
    return _unmarked_encoding(path, warnings)


def _unmarked_encoding(path: Path, warnings: list[str]) -> str:
    with open_bytes(path) as file:
        foreign = ((n, line) for n, line in enumerate(file, 1) if not line.isascii())
        lines = dict(islice(foreign, 2000))
    faulty = [number for number, line in lines.items() if not _decodes(line, "utf-8")]
    if not faulty:
        return "utf-8"
    if len(faulty) <= len(lines) / 2:
        raise InputError(f"{path} is UTF-8, but its line {faulty[0]} is not. {FIX}")
    text = b"".join(lines.values())
    words = re.findall(rb"[A-Za-z]*[\x80-\xff][A-Za-z\x80-\xff]*", text)
    # Detectors tell the Latin code pages apart badly on a few words, and this one is the commonest.
    if not (2 * sum(map(_looks_latin, words)) > len(words) and _decodes(text, "cp1252")):
        raise InputError(f"{path} is not UTF-8 (line {faulty[0]}).{_guess(words)} {FIX}")
    warnings.append(
        f"{path.name} is not UTF-8, and was read as Windows-1252. If "
        f"{words[0].decode('cp1252')!r} is misspelt: {FIX[0].lower()}{FIX[1:]}"
    )
    return "cp1252"


def _looks_latin(word: bytes) -> bool:
    """Plain letters with some accented ones. Other scripts are mostly, or half, high bytes."""
    high = [byte for byte in word if byte >= 0x80]
    return 2 * len(high) < len(word) or (len(high) < min(len(word), 4) and min(high) >= 0xC0)


def _guess(words: list[bytes]) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(b" ".join(words)).best()
    return f" It may be {best.encoding}." if best else ""


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        content.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
