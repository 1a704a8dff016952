"""Which examples a study uses: the keys under `dataset.`."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from headtohead.errors import InputError
from headtohead.spec.parse import require

Augment = Literal["none", "crop", "crop_flip", "resized_crop"]


@dataclass(frozen=True)
class DataSpec:
    name: str = "own"
    source: str = "auto"
    path: str | None = None  # set by the top-level key `data`
    seed: int = 0
    # What suits this set where `encoder=` and `augment=` are left out.
    encoder: str | None = None
    augment: Augment | None = None
    image_size: int | None = None
    val_per_class: int | None = None
    # Whether a thinned class with too few unused examples gives up training ones to validation.
    val_takes_training: bool = True
    imbalance_ratio: float = 1.0
    per_class: int | None = None
    min_class_size: int = 1
    group_pattern: str | None = None
    class_depth: int | None = None
    skip_unreadable: bool = False
    # Tables. Each is recognised from the file where it is left out.
    label_column: str | None = None
    path_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    feature_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    # Extra test sets, by name and path.
    shifted: dict[str, str] = field(default_factory=dict)
    unseen: dict[str, str] = field(default_factory=dict)
    episodes: dict[str, str] = field(default_factory=dict)
    held_out: tuple[str, ...] = ()
    held_out_count: int = 0
    corruptions: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "dataset.seed", self.seed, "from 0 to 4294967295")
        for key in ("image_size", "val_per_class", "per_class", "min_class_size", "class_depth"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"dataset.{key}", value, "at least 1")
        require((self.image_size or 1) <= 4096, "dataset.image_size", self.image_size, "up to 4096")
        require(
            self.imbalance_ratio >= 1,
            "dataset.imbalance_ratio",
            self.imbalance_ratio,
            "at least 1 (the largest class's size over the smallest's)",
        )
        require(
            self.held_out_count >= 0, "dataset.held_out_count", self.held_out_count, "at least 0"
        )
        if self.held_out and self.held_out_count:
            raise InputError("Give dataset.held_out or dataset.held_out_count, not both.")
        require(
            self.separator in (None, "tab") or len(self.separator or "") == 1,
            "dataset.separator",
            self.separator,
            "one character, or tab",
        )
        self._check_pattern()
        self._check_encoding()
        self._check_extra_names()

    @property
    def paths(self) -> list[Path]:
        """Every file or folder that is read."""
        extras = (*self.shifted.values(), *self.unseen.values(), *self.episodes.values())
        return [Path(path) for path in (self.path, *extras) if path]

    def _check_pattern(self) -> None:
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise InputError(
                f"dataset.group_pattern {self.group_pattern!r} is no regular expression: {error}."
            ) from None

    def _check_encoding(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"Unknown dataset.encoding {self.encoding!r}. Use a name such as utf-8 or cp1252."
            ) from None

    def _check_extra_names(self) -> None:
        names = [*self.shifted, *self.unseen, *self.episodes]
        for name in names:
            # The name goes into file names and keys.
            rule = "made of letters, digits, _ and -"
            require(bool(re.fullmatch(r"[\w-]+", name)), "An extra test set's name", name, rule)
            if names.count(name) > 1:
                raise InputError(f"Two extra test sets are named {name!r}. Rename one.")
