"""Checks on rows, shared by tables and .npz files."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from headtohead.data.examples import blocks
from headtohead.data.pool import Pool, ReadOptions
from headtohead.data.problems import Problems
from headtohead.prose import quoted

MULTI_LABEL = "Multi-label data is not supported: give each example exactly one class."
_KEYS = {
    "split": "dataset.split_column",
    "group": "dataset.group_column",
    "feature": "dataset.feature_columns",
}


def check_vectors(vectors: np.ndarray, rows: np.ndarray, problems: Problems) -> None:
    finite = np.concatenate([np.isfinite(block).all(axis=1) for block in blocks(vectors)])
    problems.add_rows(
        "A feature that is missing, NaN, infinite or beyond float32",
        rows[~finite],
        "Recompute or remove those examples.",
    )


def from_one_hot(labels: np.ndarray, rows: np.ndarray, problems: Problems) -> np.ndarray:
    single = np.zeros(len(labels), bool)
    if labels.dtype.kind in "biuf":
        single = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
    problems.add_rows("Not exactly one label", rows[~single], MULTI_LABEL)
    return labels.argmax(axis=1)


def check_names(pool: Pool, rows: np.ndarray, options: ReadOptions, problems: Problems) -> None:
    if not options.require_labels:
        return
    empty = np.char.strip(pool.labels) == ""
    problems.add_rows("An empty label", rows[empty], "Label or remove those examples.")
    if joined := _joined_labels(set(pool.labels.tolist())):
        fault = f"Several labels in one cell ({quoted(joined, 3)})"
        problems.add_rows(fault, rows[np.isin(pool.labels, joined)], MULTI_LABEL)
    if pool.groups is not None:
        fix = "Give every example a group, if need be one of its own."
        problems.add_rows("An empty group", rows[np.char.strip(pool.groups) == ""], fix)
    elif len(set(pool.ids.tolist())) < len(pool):
        ids, counts = np.unique(pool.ids, return_counts=True)
        pool.warn(
            "input",
            f"Some ids occur more than once: {quoted(ids[counts > 1], 3)}.",
            "If rows with one id belong together, name that column in dataset.group_column.",
        )


def warn_of_unused(
    pool: Pool, candidates: Mapping[str, list[str]], noun: str, options: ReadOptions
) -> None:
    """`candidates` gives each unused column or array the roles that it could have had."""
    open_roles = {
        "split": options.is_main and pool.splits is None,
        "group": options.require_labels and pool.groups is None,
        "feature": options.is_main,
    }
    by_roles = defaultdict(list)
    for name, roles in candidates.items():
        by_roles[tuple(role for role in roles if open_roles[role])].append(name)
    for found, names in by_roles.items():
        if found:
            keys = " or ".join(_KEYS[role] for role in found)
            nouns = f"{noun}s" if len(names) > 1 else noun
            pool.warn(
                "unused_column",
                f"Did not use the {nouns} {quoted(names)}, which could be a "
                f"{' or a '.join(found)} and change the verdict.",
                f"To use one, name it in {keys}. To confirm that it plays no part, name it in "
                "dataset.ignore_columns.",
            )


def _joined_labels(labels: set[str]) -> list[str]:
    """The labels that list other labels. A comma alone is not enough: `tabby, tabby cat`."""
    parts = {label: [part.strip(" []'\"") for part in re.split("[|;,]", label)] for label in labels}
    single = {found[0] for found in parts.values() if len(found) == 1}
    return sorted(
        label
        for label, found in parts.items()
        if len(found) > 1 and (single.issuperset(found) or label.startswith(("['", '["')))
    )
