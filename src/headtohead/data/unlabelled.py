"""Inputs for a finished model: every one, in order, with or without labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtohead.cautions import Caution
from headtohead.data.examples import Inputs
from headtohead.data.pool import ReadOptions
from headtohead.data.readers.sources import read_path
from headtohead.spec.data import DataSpec


@dataclass(frozen=True)
class UnlabelledData:
    inputs: Inputs  # vectors are float32 [N, D], and may hold NaN or infinity
    ids: np.ndarray  # str
    labels: np.ndarray | None  # str, empty where an input has none; None where none has
    notes: list[str]
    warnings: list[Caution]

    def __len__(self) -> int:
        return len(self.ids)


def read_inputs(
    path: str | os.PathLike[str],
    feature_names: Sequence[str] | None = None,
    spec: DataSpec | None = None,
    keep_unreadable: bool = False,
) -> UnlabelledData:
    """One image, a folder (flat or by class), a manifest, a table of vectors or an .npz file.

    `feature_names`, from `Dataset.feature_names`, picks a table's columns in their training order.
    `spec` may name other columns, say how a table is written, and set `skip_unreadable`.
    With `keep_unreadable`, a broken image in a folder or manifest keeps its row, with a warning.
    Its row of `Images.shapes` is zero, and it must not be opened.
    """
    names = tuple(feature_names) if feature_names else None
    options = ReadOptions(
        require_labels=False,
        require_finite=False,
        require_readable=not keep_unreadable,
        is_main=False,
        feature_names=names,
    )
    pool = read_path(path, spec or DataSpec(), options)
    labels = pool.labels if (pool.labels != "").any() else None
    return UnlabelledData(pool.inputs, pool.ids, labels, pool.notes, pool.warnings)
