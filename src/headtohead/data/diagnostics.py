"""What a user should know about the splits before trusting a result on them."""

import unicodedata
from collections import defaultdict
from itertools import combinations

import numpy as np

from headtohead.data.examples import Dataset, Examples, blocks
from headtohead.data.fingerprints import content_keys
from headtohead.data.pool import SPLIT_TITLES
from headtohead.prose import counted, listing, quoted
from headtohead.spec.model import DEFAULT_EPS

UNIT_TOLERANCE = 5e-3  # wide enough for vectors that were normalised in bfloat16


def add_findings(dataset: Dataset) -> None:
    """Add to the data set's notes and warnings."""
    splits = dict(zip(SPLIT_TITLES, (dataset.train, dataset.val, dataset.test), strict=True))
    _duplicates(dataset, splits)
    _absent_classes(dataset)
    _lookalike_classes(dataset)
    _groups(dataset, splits)
    if isinstance(dataset.train.inputs, np.ndarray):
        _norms(dataset, splits)
        _dominant_feature(dataset)
    else:
        _image_sizes(dataset, splits)


def _duplicates(dataset: Dataset, splits: dict[str, Examples]) -> None:
    keys = {title: content_keys(examples) for title, examples in splits.items()}
    found = []
    for earlier, later in combinations(splits, 2):
        copies = splits[later].ids[np.isin(keys[later], keys[earlier])]
        if len(copies):
            found.append(
                f"Duplicates across splits: {counted(len(copies), f'{later} example')} with "
                f"identical content in {earlier} ({listing(copies, 3)}). That flatters every arm."
            )
    dataset.warnings.extend(found)
    if not found:
        dataset.notes.append("No example has a duplicate in another split.")


def _absent_classes(dataset: Dataset) -> None:
    for examples, title, messages in (
        (dataset.val, "Validation", dataset.notes),
        (dataset.test, "The test split", dataset.warnings),
    ):
        absent = np.setdiff1d(np.arange(len(dataset.classes)), examples.labels)
        if len(absent):
            names = quoted(dataset.classes[label] for label in absent)
            messages.append(f"{title} lacks {counted(len(absent), 'class')}: {names}.")


def _lookalike_classes(dataset: Dataset) -> None:
    spellings = defaultdict(list)
    for name in dataset.classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")].append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        dataset.warnings.append(
            "These are separate classes, but differ only in case, spaces or a full stop: "
            f"{listing(alike)}."
        )


def _groups(dataset: Dataset, splits: dict[str, Examples]) -> None:
    counts = {t: len(np.unique(e.groups)) for t, e in splits.items() if e.groups is not None}
    if counts:
        shown = ", ".join(f"{count:,} in {title}" for title, count in counts.items())
        dataset.notes.append(f"Groups: {shown}. Intervals count groups, not examples.")


def _norms(dataset: Dataset, splits: dict[str, Examples]) -> None:
    parts = (block for examples in splits.values() for block in blocks(np.asarray(examples.inputs)))
    norms = np.sqrt(np.concatenate([np.einsum("ij,ij->i", b, b, dtype=float) for b in parts]))
    zero, ordinary = int((norms == 0).sum()), norms[norms >= DEFAULT_EPS]
    if len(ordinary) < len(norms):
        dataset.warnings.append(
            f"Kept {counted(zero, 'zero vector')} and "
            f"{counted(len(norms) - len(ordinary) - zero, 'tiny vector')} (norm under "
            f"{DEFAULT_EPS:g}). A cosine head scores them at or near zero for every class."
        )
    if len(ordinary) and np.abs(ordinary - 1).max() < UNIT_TOLERANCE:
        dataset.warnings.append(
            "The vectors already have unit norm, so normalising them as given changes nothing."
        )
    else:
        dataset.notes.append(
            f"The vectors are not unit-norm: norms run from {norms.min():.3g} to {norms.max():.3g}."
        )


def _dominant_feature(dataset: Dataset) -> None:
    """Measurements in mixed units, unlike embeddings, train badly under every head."""
    vectors = np.asarray(dataset.train.inputs)
    variances = vectors[:: 1 + vectors.size // 2**22].var(0, dtype=float)
    if len(variances) > 2 and variances.max() > 0.95 * variances.sum():
        largest = int(variances.argmax())
        name = repr(dataset.feature_names[largest]) if dataset.feature_names else largest
        dataset.notes.append(
            f"Feature {name} holds {variances.max() / variances.sum():.1%} of the variance, and "
            "will drown the others under encoder=identity. If they are in different units, "
            "standardise them or use encoder=mlp, which does."
        )


def _image_sizes(dataset: Dataset, splits: dict[str, Examples]) -> None:
    inputs = [e.inputs for e in splits.values() if not isinstance(e.inputs, np.ndarray)]
    sizes = np.concatenate([images.shapes[:, 1:] for images in inputs])
    channels, height, width = dataset.shape
    seen = f"{width}×{height} {'grey' if channels == 1 else 'colour'}"
    if (sizes == (height, width)).all():
        dataset.notes.append(f"The images are {seen}.")
        return
    own = f"{sizes[0, 1]}×{sizes[0, 0]}" if (sizes == sizes[0]).all() else "of mixed sizes"
    dataset.notes.append(
        f"The images are {own}. An encoder trained here sees their centres at {seen} "
        "(dataset.image_size); a pretrained one reads the originals."
    )
