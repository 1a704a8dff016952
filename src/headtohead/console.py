"""Standard output and error that survive any encoding, and a reader that has gone."""

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

_IN_ASCII = {"−": "-", "–": "-", "─": "-", "±": "+/-", "×": "x", "·": "*", "…": "...", "τ": "tau"}


def _spell_out(error: Any) -> tuple[str, int]:
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(c) or ascii(c)[1:-1] for c in lacking), error.end


codecs.register_error("headtohead", _spell_out)


def printable(text: str, stream: TextIO) -> str:
    """`text` in the characters that the encoding of `stream` has."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "headtohead").decode(encoding)


class _Tolerant:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(printable(text, self._stream))
            self._stream.flush()
        except BrokenPipeError:
            # As after `| head`. The work goes on, and Python's own last flush must not fail.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


def tolerant(stream: TextIO) -> TextIO:
    return cast(TextIO, _Tolerant(stream))


@contextmanager
def tolerant_output() -> Iterator[None]:
    with redirect_stdout(tolerant(sys.stdout)), redirect_stderr(tolerant(sys.stderr)):
        yield
