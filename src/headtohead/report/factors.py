"""The settings in which several studies differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headtohead.report import digits, names
from headtohead.report.view import View

Settings = Mapping[str, Mapping[str, Any]]  # by study, then by key
# They come with settings of their own, which are then no factors beside them.
_LEADING = ("data", "dataset", "encoder", "encoder.name")
_SAID_BY_OTHERS = (
    *(f"dataset.{key}" for key in ("name", "source", "encoder", "augment", "train", "val", "test")),
    *(f"encoder.{key}" for key in ("kind", "name", "weights_hash", "own.source", "own.target")),
    "dataset.prefer_text",
)
_UNSET = {"dataset.per_class": "all", "encoder.dim": "default"}


@dataclass(frozen=True)
class Factor:
    key: str
    values: Mapping[str, Any]  # by study; a list is held as its text
    labels: Mapping[str, str]

    @property
    def label(self) -> str:
        return names.key_label(self.key, self.labels)

    @cached_property
    def ordered(self) -> bool:
        """Are its values amounts? A seed is a number, but only names a draw."""
        given = {value for value in self.values.values() if value is not None}
        numbers = all(type(value) in (int, float) for value in given)
        return numbers and bool(given) and self.key.rpartition(".")[2] != "seed"

    @cached_property
    def levels(self) -> list[Any]:
        found = list(dict.fromkeys(self.values.values()))
        return sorted(found, key=lambda v: (v is None, v)) if self.ordered else found

    def text(self, value: Any) -> str:
        if value is None:
            return _UNSET.get(self.key, "none")
        if isinstance(value, str):
            return names.label(value, self.labels)
        exact = isinstance(value, float) and float(f"{value:.3g}") != value
        return f"{value:g}" if exact else digits.brief(value)

    def described(self, study: str) -> str:
        text = self.text(self.values[study])
        return text if self.key in (*_LEADING, "study") else f"{self.label}: {text}"


def factors_of(settings: Settings, labels: Mapping[str, str]) -> list[Factor]:
    """One for each key that differs. Studies that none tells apart go by their names."""
    keys = dict.fromkeys(key for each in settings.values() for key in each)
    every = (
        Factor(key, {study: _held(each.get(key)) for study, each in settings.items()}, labels)
        for key in keys
    )
    found = [factor for factor in every if len(factor.levels) > 1]
    if found and len(grouped(list(settings), found)) == len(settings):
        return found
    return [*found, Factor("study", {study: study for study in settings}, labels)]


def discovered(views: Mapping[str, View]) -> tuple[Settings, list[str]]:
    """Each study's settings, and apart the keys that only follow its data set or encoder."""
    settings = {name: _settings(view, list(views.values())) for name, view in views.items()}
    factors = [each for each in factors_of(settings, {}) if each.key != "study"]
    leading = [each for each in factors if each.key in _LEADING]
    count = len(grouped(list(views), leading))
    following = [
        each.key
        for each in factors
        if each not in leading and len(grouped(list(views), [*leading, each])) == count
    ]
    kept = {
        name: {key: value for key, value in each.items() if key not in following}
        for name, each in settings.items()
    }
    return kept, following


def grouped(studies: Sequence[str], factors: Sequence[Factor]) -> list[list[str]]:
    """The studies that agree in all of `factors`, in the order of their levels."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for study in studies:
        place = tuple(factor.levels.index(factor.values[study]) for factor in factors)
        groups.setdefault(place, []).append(study)
    return [groups[place] for place in sorted(groups)]


def _held(value: Any) -> Any:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple | dict) else value


def _settings(view: View, views: Sequence[View]) -> dict[str, Any]:
    """Under the keys that a user would type."""
    own_data = any(each.shared.get("dataset.source") == "auto" for each in views)
    kinds = {each.shared.get("encoder.kind") for each in views}
    found: dict[str, Any] = {"data" if own_data else "dataset": view.data.name}
    if len(kinds) > 1:
        found["encoder"] = view.encoder
    else:
        found["encoder.name"] = view.shared.get("encoder.name")
        found["encoder._target_"] = view.shared.get("encoder.own.target")
    found |= {key: value for key, value in view.shared.items() if key not in _SAID_BY_OTHERS}
    for arm, record in view.arms.items():
        if all(arm in each.arms for each in views):
            found |= {f"arms.{arm}.{k}": v for k, v in record.differences.items()}
    found |= {"metric": view.results.metric, "tolerance": view.results.tolerance}
    if protocol := view.results.protocol:
        first = view.planned or protocol
        runs = view.planned.seeds if view.planned else len(protocol.seeds)
        found |= {"trials": first.trials, "tuning": protocol.tuning, "repeats": first.repeats}
        found |= {"seeds": runs // first.repeats, "seed": min(protocol.seeds, default=None)}
    return _shared_by_arms(found, views)


def _shared_by_arms(settings: dict[str, Any], views: Sequence[View]) -> dict[str, Any]:
    """`scale.value=8` sets every arm that has a scale, and is one factor."""
    found = {}
    for key, value in settings.items():
        inner = key.split(".", 2)[-1]
        alike = key.startswith("arms.") and all(
            inner not in view.shared
            and len(
                {repr(a.differences[inner]) for a in view.arms.values() if inner in a.differences}
            )
            <= 1
            for view in views
        )
        found[inner if alike else key] = value
    return found
