"""What a user should know about the data before trusting a result on it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from headtohead.cautions import Caution
from headtohead.data.episodes import copies_within_classes, groups_across_classes
from headtohead.data.examples import Dataset, Remark, blocks
from headtohead.data.pool import SPLIT_TITLES, without_zero_fraction
from headtohead.prose import counted, join_first, join_quoted

# The data check recognises an offset in a saved study by these words, so they must not change.
OFFSET_REMEDY = "Set encoder.centre=true."
NO_DUPLICATES = "No example has a duplicate in another split."
# Twice the 1% that counts as few, because a repeat sees only some of the rows.
_MOST_OUTLIERS = 0.02
_FAR = 10  # times the distance of the furthest ordinary row
_FAR_IN_SPREADS = 6  # of the log distance: a wide spread of norms is no fault
_LARGE_OFFSET = 10  # the squared mean over the variance; usual embeddings have 1 to 4
_DOMINANT = 0.95  # of the variance within classes
_SAMPLED_VALUES = 2**22


def diagnose(dataset: Dataset) -> Iterator[Remark]:
    """Yield the notes and warnings about one split of the data."""
    for check in (_duplicates, _absent_classes, _similar_names, _minus_one, _groups):
        yield from check(dataset)
    yield from dataset.kind.diagnose(dataset)


def _duplicates(dataset: Dataset) -> list[Remark]:
    """Return a warning for each pair of splits that share content, or a note that none do."""
    splits = (dataset.train, *dataset.novel) if dataset.novel else dataset.splits
    keys = [dataset.kind.content_keys(split.inputs) for split in splits]
    warnings: list[Remark] = []
    if dataset.novel:
        warnings += copies_within_classes(dataset.novel, keys[1:])
    for earlier, later in combinations(range(len(keys)), 2):
        copies = splits[later].ids[np.isin(keys[later], keys[earlier])]
        if len(copies):
            count = counted(len(copies), f"{SPLIT_TITLES[later]} example")
            problem = (
                f"Duplicates across splits: {count} "
                f"with identical content in {SPLIT_TITLES[earlier]} ({join_first(copies, 3)}). "
                "That inflates every arm's score."
            )
            warnings.append(Caution("duplicates", problem, "Remove the copies, or group them."))
    return warnings or [NO_DUPLICATES]


def _absent_classes(dataset: Dataset) -> Iterator[Remark]:
    """Name the classes that the validation or the test split has no example of."""

    def absent(labels: np.ndarray) -> str:
        names = np.delete(dataset.classes, labels)
        return f"{counted(len(names), 'class')}: {join_quoted(names)}" if len(names) else ""

    if classes := absent(dataset.val.labels):
        yield f"Validation lacks {classes}."
    if classes := absent(dataset.test.labels):
        yield Caution("untested_classes", f"The test split lacks {classes}.")


def _similar_names(dataset: Dataset) -> Iterator[Caution]:
    """Warn of classes, or categories in a column, whose names look like spellings of one."""
    columns = dataset.preparation.columns if dataset.preparation else ()
    groups = {f"categories of {c.name!r}": c.categories for c in columns if c.categories}
    for nouns, names in {"classes": dataset.classes, **groups}.items():
        spellings = defaultdict(list)
        for name in names:
            folded = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
            spellings[without_zero_fraction(folded)].append(name)
        alike = [" and ".join(map(repr, same)) for same in spellings.values() if same[1:]]
        if alike:
            yield Caution(
                "classes" if nouns == "classes" else "input",
                f"These are separate {nouns}, but differ only in case, spaces, a full stop or .0: "
                f"{join_first(alike)}.",
                "If they are the same, spell them alike.",
            )


def _minus_one(dataset: Dataset) -> Iterator[Caution]:
    """Warn of a class -1, unless there are only two classes, or other negative ones."""
    names = {without_zero_fraction(name): name for name in dataset.classes}
    if "-1" in names and len(names) > 2 and "-2" not in names:
        yield Caution(
            "classes",
            "The label -1 was taken as a class, but often marks examples that have no label.",
            f"If it does, keep them out of the splits with dataset.held_out=[{names['-1']!r}].",
        )


def _groups(dataset: Dataset) -> Iterator[Remark]:
    """Say how many groups each split has, if the examples are grouped."""
    if dataset.novel:
        yield from groups_across_classes(dataset)
        return
    counts = [
        f"{len(np.unique(split.groups)):,} in {title}"
        for title, split in zip(SPLIT_TITLES, dataset.splits, strict=True)
        if split.groups is not None
    ]
    if counts:
        yield f"Groups: {', '.join(counts)}. Intervals count groups, not examples."


def find_faults(
    vectors: np.ndarray,
    labels: np.ndarray,
    ids: np.ndarray,
    names: Sequence[str] | None,
    eps: float,
    as_given: bool,
) -> Iterator[Caution]:
    """Yield a warning for each fault that harms one head more than another, and could fake a win.

    Unless the first trained layer gets the vectors `as_given`, only outliers matter.
    """
    step = 1 + vectors.size // _SAMPLED_VALUES
    outliers = _outliers(vectors, np.median(vectors[::step], axis=0))
    if outliers.any():
        yield Caution(
            "data",
            f"The data has {counted(int(outliers.sum()), 'outlier')}, far from all the rest "
            f"({join_first(ids[outliers], 10)}), perhaps from a missing-value code such as -9999. "
            "Outliers harm a linear head more than a cosine head.",
            "Correct or remove them.",
        )
    if not as_given:
        return
    rows = np.flatnonzero(~outliers)[::step]
    sample = vectors[rows].astype(np.float64)
    norm = np.median(np.linalg.norm(sample, axis=1))
    if norm < eps:
        yield Caution(
            "data",
            f"A typical vector's norm is {norm:.3g}, under head.eps, so a cosine head cannot "
            "normalise it.",
            "Rescale the features, or lower head.eps.",
        )
    yield from _offset(sample, names)
    yield from _dominant_feature(sample, labels[rows], names)


def _outliers(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return which rows lie far from `centre`, compared with nearly all the others."""
    offsets = (block - centre.astype(np.float64) for block in blocks(vectors))
    distances = np.concatenate([np.linalg.norm(block, axis=1) for block in offsets])
    logs = np.log(distances[distances > 0])
    if len(logs) < len(distances) / 2:
        return np.zeros(len(distances), bool)
    low, middle, high = np.quantile(logs, [0.16, 0.5, 0.84])
    ordinary = np.quantile(distances, 1 - _MOST_OUTLIERS, method="lower")
    return distances > max(_FAR * ordinary, np.exp(middle + _FAR_IN_SPREADS * (high - low) / 2))


def _offset(vectors: np.ndarray, names: Sequence[str] | None) -> Iterator[Caution]:
    """Warn if the mean vector is far longer than the spread around it."""
    squares = vectors.mean(0) ** 2
    variance = vectors.var(0).sum()
    if squares.sum() > _LARGE_OFFSET * variance > 0:
        place = "the features"
        if squares.max() > 0.9 * squares.sum():
            place = f"feature {_name(int(squares.argmax()), names)}"
        yield Caution(
            "data",
            f"There is a large offset in {place}: the mean vector is "
            f"{np.sqrt(squares.sum() / variance):,.1f} times as long as the spread around it. All "
            "vectors then point nearly the same way, and heads learn slowly and unequally.",
            OFFSET_REMEDY,
        )


def _dominant_feature(
    vectors: np.ndarray, labels: np.ndarray, names: Sequence[str] | None
) -> Iterator[Caution]:
    """Measure the variance within classes, so that a feature that tells them apart is no fault."""
    sums = np.zeros((labels.max() + 1, vectors.shape[1]))
    np.add.at(sums, labels, vectors)
    variances = (vectors - sums[labels] / np.bincount(labels)[labels, None]).var(0)
    if len(variances) > 2 and variances.max() > _DOMINANT * variances.sum():
        yield Caution(
            "data",
            f"Feature {_name(int(variances.argmax()), names)} holds "
            f"{variances.max() / variances.sum():.1%} of the variance within classes, and so "
            "dominates the others.",
            "If they are in different units, set dataset.standardise=true, or use encoder=mlp.",
        )


def _name(column: int, names: Sequence[str] | None) -> str:
    return repr(names[column]) if names else str(column)
