"""One `compare` or `train` command, as the points of its sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from omegaconf import DictConfig

from headtohead.config.composer import Composer
from headtohead.config.overrides import Override, as_typed, command_line, expand, read_words
from headtohead.config.requests import request_from
from headtohead.errors import InputError
from headtohead.spec.study import Request


@dataclass(frozen=True)
class SweepPoint:
    label: str  # the swept values; empty where nothing is swept
    request: Request


class Invocation:
    def __init__(
        self, name: str, keys: Sequence[str | Override], sweeping: bool, composer: Composer
    ) -> None:
        """`keys` are a shell's words, or values that were given in Python."""
        self.name, self.composer, self._asked_to_sweep = name, composer, sweeping
        self.given = [k if isinstance(k, Override) else read_words([k], sweeping)[0] for k in keys]
        self.fixed = [override for override in self.given if not override.swept]
        words = [key if isinstance(key, str) else as_typed(key) for key in keys]
        words = [word for word in words if not word.startswith("dry_run=")]
        words += [word for folder in composer.config_dirs for word in ("--config-dir", str(folder))]
        self.command = command_line([name, "-m", *words] if sweeping else [name, *words])

    @cached_property
    def hydra(self) -> DictConfig:
        """Hydra's own settings: the launcher and the sweeper."""
        return self.composer.config(self.fixed).hydra

    @cached_property
    def sweeping(self) -> bool:
        return self._asked_to_sweep or str(self.hydra.mode).endswith("MULTIRUN")

    @property
    def samples(self) -> bool:
        """Does a sweeper choose the points, rather than a grid?"""
        return self.sweeping and not self.hydra.sweeper._target_.endswith("BasicSweeper")

    @cached_property
    def overrides(self) -> list[Override]:
        """What was given, and the sweep that a preset holds for the keys that were not."""
        preset = self.hydra.sweeper.get("params") if self.sweeping and not self.samples else None
        listed = read_words([f"{key}={values}" for key, values in (preset or {}).items()], True)
        keys = {override.key for override in self.given}
        return [*(override for override in listed if override.key not in keys), *self.given]

    @property
    def swept_keys(self) -> list[str]:
        return [override.key for override in self.overrides if override.swept]

    def points(self) -> list[SweepPoint]:
        if self.samples:
            raise InputError("compare tunes by itself. Use a sampling sweeper with train -m.")
        swept = self.swept_keys
        for key in {"out", "dry_run"}.intersection(swept):
            raise InputError(f"{key} cannot be swept. Give it one value.")
        return [
            SweepPoint(" ".join(as_typed(o) for o in point if o.key in swept), self.request(point))
            for point in expand(self.overrides)
        ]

    def request(self, overrides: Sequence[Override]) -> Request:
        given = [override.key for override in overrides]
        comparing, folders = self.name == "compare", self.composer.config_dirs
        return request_from(
            self.composer.values(overrides), given, comparing, self.command, folders
        )
