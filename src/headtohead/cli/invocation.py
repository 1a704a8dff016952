"""One `compare` or `train` command, as the points of its sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from omegaconf import DictConfig

from headtohead.cli.choices import Chooser
from headtohead.cli.composer import Composer, plain_values
from headtohead.cli.overrides import Override, as_typed, command_line, expand, read_words
from headtohead.cli.requests import request_from
from headtohead.errors import InputError
from headtohead.spec.study import Request


@dataclass(frozen=True)
class SweepPoint:
    label: str  # the swept values; empty where nothing is swept
    overrides: list[Override]
    config: DictConfig
    request: Request


class Invocation:
    def __init__(self, name: str, words: Sequence[str], sweeping: bool, composer: Composer) -> None:
        self.name, self.words, self.composer = name, words, composer
        self.chooser = Chooser(composer)
        self.given = read_words(words, sweeping)
        self.fixed = [override for override in self.given if not composer.swept(override)]
        self._asked_to_sweep = sweeping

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
        return [override.key for override in self.overrides if self.composer.swept(override)]

    @property
    def command(self) -> str:
        folders = [word for f in self.composer.config_dirs for word in ("--config-dir", str(f))]
        words = [word for word in self.words if not word.startswith("dry_run=")]
        return command_line([self.name, *["-m"] * self._asked_to_sweep, *words, *folders])

    def points(self) -> list[SweepPoint]:
        if self.samples:
            raise InputError("compare tunes by itself. Use a sampling sweeper with train -m.")
        swept = self.swept_keys
        for key in {"out", "dry_run"}.intersection(swept):
            raise InputError(f"{key} cannot be swept. Give it one value.")
        points = []
        for overrides in expand(self.overrides, self.composer.parser):
            label = " ".join(as_typed(override) for override in overrides if override.key in swept)
            config = self.chooser.config(overrides)
            points.append(SweepPoint(label, overrides, config, self.request(config, overrides)))
        return points

    def request(self, config: DictConfig, overrides: Sequence[Override]) -> Request:
        given = [override.key for override in overrides]
        comparing, folders = self.name == "compare", self.composer.config_dirs
        return request_from(plain_values(config), given, comparing, self.command, folders)
