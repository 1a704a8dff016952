"""The choices that follow from others: the `dataset` of a path, the `encoder` that suits it."""

from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from headtohead.cli.composer import Composer, plain_values
from headtohead.cli.overrides import Override
from headtohead.cli.requests import data_spec
from headtohead.data.readers.sources import peek_kind
from headtohead.errors import InputError, unknown

_DECIDING = ("data", "dataset", "encoder", "experiment", "arms")


class Chooser:
    def __init__(self, composer: Composer) -> None:
        self.composer = composer
        self._known: dict[tuple[Override, ...], tuple[list[Override], list[str]]] = {}

    def completed(self, overrides: Sequence[Override]) -> list[Override]:
        """`overrides`, after the choices that they imply."""
        deciding = tuple(o for o in overrides if o.key in _DECIDING or o.key.startswith("dataset."))
        if deciding not in self._known:
            self._known[deciding] = self._imply(deciding)
        implied, arms = self._known[deciding]
        for override in overrides:
            group, _, rest = override.key.partition(".")
            # With a plus, an arm is defined on the command line.
            if group == "arms" and rest and not override.prefix and rest.split(".")[0] not in arms:
                raise unknown("arm in this study", rest.split(".")[0], arms)
        keys = {override.key for override in implied}
        return [*implied, *(override for override in overrides if override.key not in keys)]

    def config(self, overrides: Sequence[Override]) -> DictConfig:
        return self.composer.config(self.completed(overrides))

    def _imply(self, deciding: Sequence[Override]) -> tuple[list[Override], list[str]]:
        implied = []
        values = plain_values(self.composer.config(deciding))
        _check_arm_files(deciding, values)
        if values["data"] is not None and values["dataset"].get("source") == "digits":
            if any(override.key == "dataset" for override in deciding):
                raise InputError("The digits are bundled. Leave out either dataset= or data=.")
            implied.append(Override("", "dataset", "own"))
            values = plain_values(self.composer.config([*implied, *deciding]))
        if values["encoder"].get("kind") == "auto":
            spec = data_spec(values)
            implied.append(Override("", "encoder", spec.encoder or peek_kind(spec).default_encoder))
        return implied, list(values.get("arms", {}))


def _check_arm_files(overrides: Sequence[Override], values: dict[str, Any]) -> None:
    listed = [o.value.strip("[]").split(",") for o in overrides if o.key == "arms"]
    for name in listed[-1] if listed else ():
        if name not in values.get("arms", {}):
            raise InputError(f"arms/{name}.yaml must open with the line: # @package arms.{name}")
