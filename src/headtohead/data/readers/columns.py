"""What each column of a table is for."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from headtohead.data.images import is_image_name
from headtohead.data.limits import check_dimensions
from headtohead.data.pool import ReadOptions
from headtohead.data.readers.roles import (
    AMBIGUOUS,
    ROLES,
    find,
    may_name_an_id,
    names_an_id,
    plain_name,
    possible_role,
    recodes_label,
    suggests_a_role,
)
from headtohead.data.readers.table import InputTable
from headtohead.errors import InputError, unknown
from headtohead.prose import counted, quoted
from headtohead.spec.data import DataSpec

COLUMN_ROLES = ("label", "path", "split", "group", "id")
_LABEL_NAMES, _VECTOR_NAMES = (
    [name for name in ROLES[role] if name not in AMBIGUOUS] for role in ("label", "features")
)
# This many numbers beside a path are an embedding of the image, not its width, height or box.
_EMBEDDING_LENGTH = 8


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]  # by the names in COLUMN_ROLES
    features: tuple[str, ...]  # empty in a manifest
    chosen: bool  # whether the features were named, rather than recognised
    id_like: tuple[str, ...]


def header_marks(spec: DataSpec, options: ReadOptions) -> list[str]:
    given = [getattr(spec, f"{role}_column") for role in COLUMN_ROLES]
    usual = [*_LABEL_NAMES, *ROLES["path"][:7], *_VECTOR_NAMES]
    return [*filter(None, given), *spec.feature_columns, *(options.feature_names or ()), *usual]


def choose_columns(table: InputTable, spec: DataSpec, options: ReadOptions) -> Columns:
    ignored = set(_find_named(table, spec.ignore_columns, "ignore_columns", options))
    chosen = _find_named(table, spec.feature_columns, "feature_columns", options)
    known = [table.find(name) for name in options.feature_names or ()]
    roles = _roles(table, spec, options, ignored | {*chosen, *filter(None, known)})
    # A second label column, such as the class's number, would leak the label.
    reserved = {*roles.values(), *ignored, *map(table.find, _LABEL_NAMES)}
    others = [name for name in table.names if name not in reserved]
    id_like = tuple(n for n in others if n in table.indexes or _is_id(table, n, roles.get("label")))
    others = [name for name in others if name not in id_like]
    if any(known):
        return Columns(
            roles, _training_columns(table, options.feature_names or (), others), True, id_like
        )
    if chosen:
        return Columns(roles, tuple(chosen), True, id_like)
    check_dimensions(len(others), table.path)
    lists = [name for name in others if table.is_list(name)]
    numeric = [name for name in others if table.is_numeric(name)]
    if "path" in roles and (spec.path_column or _points_to_images(table, roles, lists, numeric)):
        return Columns(roles, (), False, id_like)
    return Columns(roles, _features(table, lists, numeric), False, id_like)


def possible_roles_of_columns(
    table: InputTable, unused: list[str], labels: np.ndarray
) -> dict[str, list[str]]:
    """The `unused` columns that could be a split or a group, each with that role."""
    candidates: dict[str, list[str]] = {}
    for name in unused:
        if table.is_numeric(name) and (not suggests_a_role(name) or table.has_fractions(name)):
            continue
        values = None if table.is_list(name) else table.categories(name)
        if values is not None and (role := possible_role(name, values, labels)):
            candidates[name] = [role]
    return candidates


def numbered_stems(names: tuple[str, ...] | list[str]) -> set[str]:
    """The stems that several names share, as f is shared by f0 and f1."""
    stems = Counter(filter(None, map(stem, names)))
    return {found for found, count in stems.items() if count > 1}


def stem(name: str) -> str | None:
    found = re.fullmatch(r"(.*?)\d+", plain_name(name))
    return found and f"{found[1]}#"


def _is_id(table: InputTable, name: str, label: str | None) -> bool:
    """By its name and its values: a measurement may be called NO, key or uv_index."""
    if not (names_an_id(name) or may_name_an_id(name)) or table.has_fractions(name):
        return False
    if names_an_id(name) or not table.is_numeric(name):
        return True
    values = table.text(name)
    # The class's number, or a counter, would leak the label.
    leaks = label is not None and recodes_label(values, table.text(label))
    return (
        leaks
        or len(set(values.tolist())) == len(values)
        or suggests_a_role(name.lower().removesuffix("index").rstrip("_. "))
    )


def _find_named(
    table: InputTable, names: tuple[str, ...], key: str, options: ReadOptions
) -> list[str]:
    for name in names:
        if options.is_main and not table.find(name):
            raise unknown(f"column in dataset.{key}:", name, table.names[:50])
    return [found for name in names if (found := table.find(name))]


def _roles(
    table: InputTable, spec: DataSpec, options: ReadOptions, taken: set[str]
) -> dict[str, str]:
    roles = {}
    for role in COLUMN_ROLES:
        given = getattr(spec, f"{role}_column")
        if found := _find_named(table, (given,) if given else (), f"{role}_column", options):
            roles[role] = found[0]
    if clash := taken & {roles.get("label")}:
        raise InputError(f"The label column {quoted(clash)} cannot also be a feature or ignored.")
    for role in COLUMN_ROLES:
        free = [n for n in map(table.find, ROLES[role]) if n and n not in {*taken, *roles.values()}]
        if role == "path":  # a column called image may hold the image itself
            free = [name for name in free if table.sample(name) and not table.is_list(name)]
        if role not in roles and (name := find(role, free)):
            roles[role] = name
    if plain_name(roles.get("label", "")) in AMBIGUOUS and _is_coordinate(
        table, roles, spec, options
    ):
        del roles["label"]
    if options.require_labels and "label" not in roles:
        raise InputError(
            f"{table.path} has no column named label; it has {quoted(table.names)}. Rename the "
            "column that holds the classes, or name it in dataset.label_column."
        )
    return roles


def _is_coordinate(
    table: InputTable, roles: dict[str, str], spec: DataSpec, options: ReadOptions
) -> bool:
    """Is the column y a feature, rather than the label?"""
    if spec.label_column or any(map(table.find, options.feature_names or ())):
        return False
    x = table.find("x")
    return (
        not options.require_labels
        or table.has_fractions(roles["label"])
        or bool(x and table.is_numeric(x))
    )


def _points_to_images(
    table: InputTable, roles: dict[str, str], lists: list[str], numeric: list[str]
) -> bool:
    embedded = len(numeric) >= _EMBEDDING_LENGTH or any(
        plain_name(name) in _VECTOR_NAMES or table.list_length(name) >= _EMBEDDING_LENGTH
        for name in lists
    )
    images = any(map(is_image_name, table.sample(roles["path"])))
    return not (lists or numeric) or (images and not embedded and not numbered_stems(numeric))


def _features(table: InputTable, lists: list[str], numeric: list[str]) -> tuple[str, ...]:
    usual = [name for name in lists if plain_name(name) in _VECTOR_NAMES]
    if len(lists) > 1 and len(usual) != 1:
        raise InputError(
            f"{table.path} has several list columns: {quoted(lists)}. Name the one to use in "
            "dataset.feature_columns."
        )
    if lists and not usual and numbered_stems(numeric):
        raise InputError(
            f"The features of {table.path} could be the lists in {lists[0]!r} or the columns "
            f"{quoted(numeric, 3)}. Use dataset.feature_columns or dataset.ignore_columns to say."
        )
    if not lists and not numeric:
        raise InputError(
            f"{table.path} has neither features nor a column named path; its columns are "
            f"{quoted(table.names)}. Vectors need one column of lists or several of numbers "
            "(dataset.feature_columns); images need their paths (dataset.path_column)."
        )
    return tuple(usual or lists or numeric)


def _training_columns(
    table: InputTable, names: tuple[str, ...], others: list[str]
) -> tuple[str, ...]:
    """The columns called `names`, in that order, wherever they lie in the table."""
    found = tuple(filter(None, map(table.find, names)))
    stems, used = numbered_stems(names), set(found)
    further = [name for name in others if name not in used and stem(name) in stems]
    if further or len(found) < len(names):
        missing = [name for name in names if not table.find(name)]
        differs = f"lacks {quoted(missing, 5)}" if missing else f"adds {quoted(further, 5)}"
        raise InputError(
            f"{table.path} has {counted(len(found) + len(further), 'feature column')}, and the "
            f"training data had {len(names):,}: it {differs}. Give it the same columns."
        )
    return found
