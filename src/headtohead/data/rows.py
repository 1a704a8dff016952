"""Checks that the rows of tables and archives share."""

from collections.abc import Iterator

import numpy as np

from headtohead.data.pool import Needs, Pool
from headtohead.data.problems import Problems, quoted


def blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """`vectors` a few megabytes at a time, which bounds the memory that work on them takes."""
    step = max(1, 2**20 // vectors.shape[1])
    return (vectors[start : start + step] for start in range(0, len(vectors), step))


def check_vectors(
    vectors: np.ndarray, rows: np.ndarray, problems: Problems, unit: str = "row"
) -> None:
    finite = np.concatenate([np.isfinite(block).all(axis=1) for block in blocks(vectors)])
    problems.add_rows(
        "A feature that is missing, NaN, infinite or beyond float32",
        rows[~finite],
        "Recompute or remove those examples.",
        unit,
    )


def check_names(
    pool: Pool, rows: np.ndarray, needs: Needs, problems: Problems, unit: str = "row"
) -> None:
    if not needs.labels:
        return
    empty = np.char.strip(pool.labels) == ""
    problems.add_rows("An empty label", rows[empty], "Label or remove those examples.", unit)
    if pool.groups is not None:
        fix = "Give every example a group, if need be one of its own."
        problems.add_rows("An empty group", rows[np.char.strip(pool.groups) == ""], fix, unit)
    if isinstance(pool.inputs, np.ndarray) and pool.groups is None:
        repeats = len(pool) - len(set(pool.ids.tolist()))
        if repeats:
            ids, counts = np.unique(pool.ids, return_counts=True)
            pool.warnings.append(
                f"Some ids occur more than once: {quoted(ids[counts > 1], 3)}. If rows with one id "
                "belong together, name that column in dataset.group_column."
            )
