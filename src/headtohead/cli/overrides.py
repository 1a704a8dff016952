"""`key=value` words as a shell gives them, made into overrides that Hydra reads as meant."""

import csv
import itertools
import math
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from headtohead.errors import InputError
from headtohead.spec.limits import LIMITS, check_limit

_PATHS = re.compile(r"data|out|(.*\.)?encoder\.weights|dataset\.(shifted|unseen|episodes)\..+")
_TEXT = re.compile(r"dataset\.(\w+_column|group_pattern|separator|decimal|encoding)")
_NAMES = re.compile(r"dataset\.(feature_columns|ignore_columns|held_out)")
_POINTS = "The number of points in a sweep"
_WORD = re.compile(r"(?P<prefix>~|\+{0,2})(?P<key>[\w./@-]+)(=(?P<value>.*))?", re.DOTALL)


@dataclass(frozen=True)
class Override:
    prefix: str
    key: str
    value: str  # in Hydra's grammar

    def __str__(self) -> str:
        removal = self.prefix == "~" and not self.value
        return f"{self.prefix}{self.key}" + ("" if removal else f"={self.value}")


def read_words(words: Iterable[str], sweeping: bool) -> list[Override]:
    overrides = []
    for word in words:
        match = _WORD.fullmatch(word)
        if not match or (match["value"] is None and match["prefix"] != "~"):
            raise InputError(f"Expected key=value, as in data=PATH or seeds=5, and got {word!r}.")
        key, value = match["key"], match["value"] or ""
        if not value and match["prefix"] != "~":
            raise InputError(f"{key}= has no value. Give it one, or leave it out.")
        overrides.append(Override(match["prefix"], key, value and _value(key, value, sweeping)))
    return overrides


def _value(key: str, value: str, sweeping: bool) -> str:
    if key == "arms":
        names = [name.strip() for name in value.strip("[]").split(",") if name.strip()]
        return f"[{','.join(names)}]"
    already_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if _PATHS.fullmatch(key) and not already_quoted and value != "null":
        several = sweeping and key != "out" and not Path(value).expanduser().exists()
        return ",".join(map(quoted, value.split(",") if several else [value]))
    if _TEXT.fullmatch(key) and not already_quoted and value != "null":
        return quoted(value)
    try:
        swept = OverridesParser.create().parse_override(f"key={value}").is_sweep_override()
    except HydraException:
        return quoted_list(names_in(value)) if _NAMES.fullmatch(key) else quoted(value)
    if swept and not sweeping:
        raise InputError(
            f"{key}={value} gives several values. Add -m to sweep over them, or write a list as "
            f"{key}=[{value}]."
        )
    return value


def names_in(value: str) -> list[str]:
    """The items of `[a (cm),'b, c']`, whose brackets and quotes are optional."""
    items = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = '"' if re.search('(^|,) *"', items) else "'"
    cells = next(csv.reader([items], quotechar=quote, skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def quoted_list(names: Iterable[str]) -> str:
    return f"[{','.join(map(quoted, names))}]"


def literal(value: Any) -> Any:
    """`value`, with no interpolation in it: a `${…}` is the shell's, or part of a name."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def quoted(text: str) -> str:
    """`text` as a literal: neither Hydra's grammar nor an interpolation."""
    return QuotedString(literal(text), Quote.single).with_quotes()


def is_swept(override: Override, parser: OverridesParser) -> bool:
    return parser.parse_override(str(override)).is_sweep_override()


def expand(overrides: Sequence[Override], parser: OverridesParser) -> list[list[Override]]:
    """Every combination of the swept values, in the order of Hydra's own sweeper."""
    choices = []
    for override in overrides:
        parsed = parser.parse_override(str(override))
        if not parsed.is_sweep_override():
            choices.append([override])
        elif parsed.is_discrete_sweep():
            values = itertools.islice(parsed.sweep_string_iterator(), LIMITS[_POINTS] + 1)
            choices.append([Override(override.prefix, override.key, value) for value in values])
        else:
            raise InputError(f"{override} needs a sweeper that samples: add hydra/sweeper=optuna.")
    check_limit(_POINTS, math.prod(map(len, choices)), "Sweep over fewer values.")
    return [list(point) for point in itertools.product(*choices)]


def as_typed(override: Override) -> str:
    """The word that a user would give for one of a sweep's values."""
    if not override.value.startswith("'"):
        return str(override)
    text = str(OverridesParser.create().parse_override(f"key={override.value}").value())
    return f"{override.prefix}{override.key}={text}" if "${" not in text else str(override)


def command_line(words: Iterable[str]) -> str:
    return shlex.join(["headtohead", *words])
