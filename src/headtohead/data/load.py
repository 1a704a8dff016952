"""From a spec to the splits of a study."""

import numpy as np

from headtohead.data.classes import choose_classes, with_pattern_groups
from headtohead.data.diagnostics import add_findings
from headtohead.data.examples import Dataset, Examples
from headtohead.data.extras import Extras
from headtohead.data.fingerprints import fingerprint
from headtohead.data.pool import SPLIT_TITLES, TEST, TRAIN, VAL
from headtohead.data.readers.sources import read_source
from headtohead.data.splits import draw_splits
from headtohead.errors import InputError
from headtohead.spec.data import DataSpec
from headtohead.store.files import digest

LARGEST_NATIVE_SIZE = 64


def load_dataset(spec: DataSpec) -> Dataset:
    """Read, check and split the data. The same spec and files always give the same result."""
    pool = with_pattern_groups(read_source(spec), spec.group_pattern)
    given = np.full(len(pool), TRAIN, np.int8) if pool.splits is None else pool.splits.copy()
    classes, held_out = choose_classes(pool, given, spec)
    splits = draw_splits(pool, given, classes, spec)
    _check_filled(splits)
    train, val, test = (
        pool.examples(np.flatnonzero(splits == split), classes) for split in (TRAIN, VAL, TEST)
    )
    shape = _shape(train, val, spec.image_size)
    extras = Extras(spec, pool, classes, train, shape)
    extras.gather(test, held_out)
    tuning = digest([classes, shape, fingerprint(train), fingerprint(val)])
    dataset = Dataset(
        name=spec.name,
        classes=classes,
        train=train,
        val=val,
        test=test,
        extras=tuple(extras.sets),
        shape=shape,
        tuning_fingerprint=tuning,
        fingerprint=digest([tuning, fingerprint(test), extras.fingerprints]),
        notes=pool.notes,
        warnings=pool.warnings,
        feature_names=pool.feature_names,
    )
    add_findings(dataset)
    return dataset


def _check_filled(splits: np.ndarray) -> None:
    for split in (VAL, TEST):
        if split not in splits:
            raise InputError(
                f"No examples are left for the {SPLIT_TITLES[split]} split, since training needs "
                "every class. Add examples or groups, or give the splits yourself."
            )


def _shape(train: Examples, val: Examples, image_size: int | None) -> tuple[int, ...]:
    if isinstance(train.inputs, np.ndarray) or isinstance(val.inputs, np.ndarray):
        return np.shape(train.inputs)[1:]  # type: ignore[arg-type]
    shapes = np.concatenate([train.inputs.shapes, val.inputs.shapes])
    channels, height, width = shapes.max(axis=0).tolist()
    native = (shapes[:, 1:] == (height, width)).all() and max(height, width) <= LARGEST_NATIVE_SIZE
    if image_size or not native:
        height = width = image_size or LARGEST_NATIVE_SIZE
    return channels, height, width
