"""The further test sets that a spec names."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from headtohead.data.classes import with_pattern_groups
from headtohead.data.corruptions import corrupted_sets
from headtohead.data.examples import Examples, ExtraSet
from headtohead.data.fingerprints import content_keys, fingerprint
from headtohead.data.pool import TEST, Pool, ReadOptions, distinct
from headtohead.data.problems import existing
from headtohead.data.readers.episodes import read_episodes
from headtohead.data.readers.sources import read_path, standard_episodes
from headtohead.errors import InputError
from headtohead.prose import counted, quoted
from headtohead.spec.data import DataSpec


@dataclass
class Extras:
    """Reads and checks each set against the study's own data, to whose notes it adds."""

    spec: DataSpec
    pool: Pool
    classes: tuple[str, ...]
    train: Examples
    shape: tuple[int, ...]
    sets: list[ExtraSet] = field(default_factory=list)
    fingerprints: list[object] = field(default_factory=list)

    def gather(self, test: Examples, held_out: tuple[str, ...]) -> None:
        for name, path in sorted(self.spec.shifted.items()):
            self._add(name, "shifted", self._shifted(name, path))
        for name, path in sorted(self.spec.unseen.items()):
            self._add(name, "unseen", self._unseen(name, path))
        if held_out:
            self.pool.notes.append(f"Held out of training and validation: {quoted(held_out)}.")
            rows = _test_rows(self.pool, np.isin(self.pool.labels, held_out))
            self._add("held_out", "unseen", self.pool.examples(rows, held_out))
        for name, path in sorted((self.spec.episodes or standard_episodes(self.spec)).items()):
            self._add(name, "episodes", read_episodes(existing(path)))
        if self.spec.corruptions:
            self._add_corruptions(test)
        names = [extra.name for extra in self.sets]
        if taken := [name for name in names if names.count(name) > 1 or name in _SPLITS]:
            raise InputError(f"The name {taken[0]!r} is taken. Rename that extra test set.")

    def _read(self, name: str, path: str, labelled: bool) -> Pool:
        options = ReadOptions(
            require_labels=labelled, is_main=False, feature_names=self.pool.feature_names
        )
        source = read_path(path, self.spec, options)
        self.pool.warnings.extend(f"{name}: {warning}" for warning in source.warnings)
        rows = _test_rows(source, np.ones(len(source), bool))
        if len(rows) < len(source):
            self.pool.notes.append(f"Only the test split of {name} is used.")
            source = source.take(rows)
        if source.groups is not None and (source.groups == "").any():
            source = replace(source, groups=None)
        if source.groups is None:
            source = with_pattern_groups(source, self.spec.group_pattern, required=False)
        return source

    def _shifted(self, name: str, path: str) -> Examples:
        source = self._read(name, path, labelled=True)
        if new := distinct(np.setdiff1d(source.labels, self.pool.labels)):
            raise InputError(
                f"The shifted set {name} has classes that training lacks: {quoted(new)}. Correct "
                f"the labels, or give it as unseen classes: dataset.unseen.{name}=PATH."
            )
        rows = np.flatnonzero(np.isin(source.labels, self.classes))  # less those left out above
        if not len(rows):
            raise InputError(f"Every class of the shifted set {name} is held out or left out.")
        return source.examples(rows, self.classes)

    def _unseen(self, name: str, path: str) -> Examples:
        source = self._read(name, path, labelled=False)
        own = tuple(label for label in distinct(source.labels) if label.strip())
        if seen := distinct(np.intersect1d(own, self.classes)):
            self.pool.warnings.append(
                f"The unseen set {name} shares class names with training: {quoted(seen)}. If they "
                "are the same classes, its detection scores mean little."
            )
        return source.examples(np.arange(len(source)), own)

    def _add(
        self, name: str, kind: Literal["shifted", "unseen", "episodes"], examples: Examples
    ) -> None:
        if _form(examples) != _form(self.train):
            raise InputError(
                f"The extra test set {name} holds {_form(examples)}, but the training data holds "
                f"{_form(self.train)}. Give it the same form."
            )
        self.sets.append(ExtraSet(name, kind, partial(replace, examples)))
        self.fingerprints.append([name, kind, fingerprint(examples)])
        self.pool.notes.append(
            f"Extra test set {name} ({kind}): {counted(len(examples), 'example')}."
        )
        if copies := int(np.isin(content_keys(examples), content_keys(self.train)).sum()):
            self.pool.warnings.append(
                f"The extra test set {name} has {counted(copies, 'example')} with identical "
                "content in training."
            )

    def _add_corruptions(self, test: Examples) -> None:
        sets = corrupted_sets(self.train, test, self.shape, self.spec.seed)
        self.sets += sets
        self.fingerprints.append([self.spec.seed, *(extra.name for extra in sets)])
        kinds = ", ".join(dict.fromkeys(str(extra.corruption) for extra in sets))
        self.pool.notes.append(f"Corrupted copies of the test split, at five severities: {kinds}.")


_SPLITS = ("train", "val", "test")


def _test_rows(pool: Pool, wanted: np.ndarray) -> np.ndarray:
    """Those of the `wanted` rows that lie in a given test split; all of them if none does."""
    tested = wanted & (pool.splits == TEST)
    return np.flatnonzero(tested if tested.any() else wanted)


def _form(examples: Examples) -> str:
    if isinstance(examples.inputs, np.ndarray):
        return f"vectors of {counted(examples.inputs.shape[1], 'dimension')}"
    return "images"
