"""What the names of columns and arrays mean. Training, `audit` and `predict` all ask here."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np

from headtohead.data.pool import SPLIT_NAMES

# Within a role, an earlier name wins.
ROLES = {
    "label": (
        *("label", "labels", "class", "target", "targets", "category", "class_name", "label_name"),
        *("true_label", "y_true", "y"),
    ),
    "path": (
        *("path", "image_path", "img_path", "file_path", "filepath"),
        *("file_name", "filename", "file", "image", "img", "paths", "filenames"),
    ),
    "text": ("text", "texts", "sentence", "utterance", "query", "review", "tweet", "document"),
    "split": ("split", "splits"),
    "group": ("group", "groups", "group_id", "group_ids"),
    "id": ("id", "ids"),
    "features": (
        *("features", "feature", "embeddings", "embedding", "vectors", "vector"),
        *("feat", "emb", "x"),
    ),
    "images": ("images", "image", "imgs", "img"),  # an archive's pixels
    "classes": ("classes", "class_names"),
    "logits": ("logits", "logit"),
    "probabilities": ("probabilities", "probability", "probs", "proba", "prob"),
}
# In a table these are as often coordinates, so they take a role only where nothing else can.
AMBIGUOUS = ("x", "y")
# Beside a model's scores these may be its answer, so `audit` prefers any other name of a label.
MAY_BE_PREDICTED = ("class", "category", "class_name", "label_name")

_ID = re.compile(
    r"(.*[_.])?(ids?|idx|uuid|guid)|id_\D.*|index|_?index_level_\d+_?|level_0|unnamed:.*"
    r"|row_?(n[uo]m?(ber)?|id)?|#|k?fold"
)
_ID_OR_MEASURE = re.compile(r".*[_.]index|key|no\.?|nr\.?")  # uv_index, a musical key, NO
_IMAGE_NAME = re.compile(r"(image|img|im|photo|picture)_?(id|name|file|file_?name)")
_GROUP = re.compile(r"group|patient|subject|speaker|participant|session|cluster|user|author")
_SPLIT = re.compile(r"(.*_)?(split|k?fold|subset|partition|train|test|val|valid|holdout)(_.*)?")


def plain_name(name: str) -> str:
    """`name`, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find(role: str, names: Iterable[str], last: Collection[str] = ()) -> str | None:
    """The one of `names` that has `role`. The usual names in `last` yield to all others."""
    spelled = {plain_name(name): name for name in reversed(list(names))}
    usual = sorted(ROLES[role], key=lambda name: name in last)
    return next((spelled[name] for name in usual if name in spelled), None)


def find_array(role: str, names: Collection[str], last: Collection[str] = ()) -> str | None:
    """As `find`. Of `labels` and `label`, an archive means the plural."""
    plural = [name for name in names if plain_name(name) == f"{role}s"]
    return plural[0] if plural else find(role, names, last)


def _words(name: str) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def names_an_id(name: str) -> bool:
    return bool(_ID.fullmatch(_words(name)))


def may_name_an_id(name: str) -> bool:
    """Names that ids and measurements share. The values must decide."""
    return bool(_ID_OR_MEASURE.fullmatch(_words(name)))


def names_an_image(name: str) -> bool:
    return bool(_IMAGE_NAME.fullmatch(_words(name)))


def names_a_split(name: str) -> bool:
    return bool(_SPLIT.fullmatch(_words(name)))


def suggests_a_role(name: str) -> bool:
    """Could numbers under this name be a group or a split?"""
    words = _words(name)
    return any((_GROUP.search(words), names_an_id(name), may_name_an_id(name), names_a_split(name)))


def recodes_label(values: np.ndarray, labels: np.ndarray) -> bool:
    """Is `values` the label under another coding, such as a class's number?"""
    pairs = set(zip(values.tolist(), labels.tolist(), strict=True))
    return len(pairs) == len(set(values.tolist())) == len(set(labels.tolist()))


def possible_role(
    name: str, values: np.ndarray, labels: np.ndarray
) -> Literal["split", "group"] | None:
    """The role that an unused column of text might have been meant for."""
    distinct = set(values.tolist())
    if not 1 < len(distinct) < len(values) or recodes_label(values, labels):
        return None
    named = all(value.strip().lower() in SPLIT_NAMES for value in distinct - {""})
    return "split" if named or names_a_split(name) else "group"
