"""Vectors and their labels in an .npz file."""

from pathlib import Path

import numpy as np

from headtohead.data.limits import check_dimensions
from headtohead.data.pool import Pool, ReadOptions, number_splits
from headtohead.data.problems import Problems
from headtohead.data.readers.checks import check_names, check_vectors, from_one_hot, warn_of_unused
from headtohead.data.readers.npz import array_shapes, as_text, read_npz
from headtohead.data.readers.roles import find_array, names_a_split, possible_role, suggests_a_role
from headtohead.errors import InputError, unknown
from headtohead.prose import counted, quoted
from headtohead.spec.data import DataSpec

_ROLES = ("features", "label", "split", "group", "id", "classes")


def read_archive(path: Path, spec: DataSpec, options: ReadOptions) -> Pool:
    shapes = array_shapes(path)
    names = _find_arrays(path, shapes, spec, options)
    count, dimensions = _check_shapes(path, {role: shapes[name] for role, name in names.items()})
    stored = read_npz(path, only=names.values(), as_float32=[names["features"]])
    arrays = {role: stored[name] for role, name in names.items()}
    features = arrays.pop("features")
    if features.dtype != np.float32:
        raise InputError(f"The features in {path} are {features.dtype}. Save them as real numbers.")
    problems, rows = Problems(f"{path} (rows count from 0)"), np.arange(count)
    labels = _labels(arrays, problems) if "label" in arrays else np.full(count, "")
    text = {role: as_text(arrays[role]) for role in ("split", "group", "id") if role in arrays}
    if options.require_finite:
        check_vectors(features, rows, problems)
    pool = Pool(
        features,
        text.get("id", rows.astype(str)),
        labels,
        number_splits(text["split"], rows, options, problems) if "split" in text else None,
        text.get("group"),
        class_order=tuple(as_text(arrays["classes"]).tolist()) if "classes" in arrays else (),
        notes=[
            f"Read {counted(count, 'vector')} of {counted(dimensions, 'dimension')} from "
            f"{path.name}."
        ],
    )
    check_names(pool, rows, options, problems)
    problems.refuse()
    if ignored := [name for name in shapes if name not in names.values()]:
        pool.notes.append(f"Ignored the arrays {quoted(ignored)}.")
    undeclared = {name: shapes[name] for name in ignored if name not in spec.ignore_columns}
    candidates = possible_roles_of_arrays(path, undeclared, labels)
    for name, shape in undeclared.items():
        if len(shape) == 2 and shape[0] == count and shape[1] > 1 and not spec.feature_columns:
            candidates.setdefault(name, ["feature"])
    warn_of_unused(pool, candidates, "array", options)
    return pool


def possible_roles_of_arrays(
    path: Path, shapes: dict[str, tuple[int, ...]], labels: np.ndarray
) -> dict[str, list[str]]:
    """The unused arrays in `shapes` that could be a split or a group, each with that role."""
    candidates = {
        name: ["split"] for name, shape in shapes.items() if shape and names_a_split(name)
    }
    for name in shapes.keys() - candidates.keys():
        if shapes[name] not in ((len(labels),), (len(labels), 1)):
            continue
        try:
            values = read_npz(path, only=[name])[name]
        except InputError:  # pickled, so only its name can tell
            if suggests_a_role(name):
                candidates[name] = ["group"]
            continue
        plausible = values.dtype.kind in "SU" or suggests_a_role(name)
        if plausible and (role := possible_role(name, as_text(values), labels)):
            candidates[name] = [role]
    return {name: candidates[name] for name in shapes if name in candidates}


def _find_arrays(
    path: Path, shapes: dict[str, tuple[int, ...]], spec: DataSpec, options: ReadOptions
) -> dict[str, str]:
    given = {role: getattr(spec, f"{role}_column", None) for role in _ROLES}
    if len(spec.feature_columns) == 1:
        given["features"] = spec.feature_columns[0]
    offered = [name for name in shapes if name not in (*spec.ignore_columns, *given.values())]
    names = {}
    for role, name in given.items():
        if name and name not in shapes and options.is_main:
            raise unknown(f"array in {path}:", name, shapes)
        if name not in shapes:
            name = find_array(role, offered)
        if name:
            names[role] = name
    if "features" not in names or (options.require_labels and "label" not in names):
        missing = "labels" if "features" in names else "features"
        raise InputError(
            f"{path} has no array named {missing}; it has {quoted(shapes) or 'none'}. "
            "Save it with np.savez(path, features=features, labels=labels)."
        )
    return names


def _check_shapes(path: Path, shapes: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    if len(shapes["features"]) != 2 or 0 in shapes["features"]:
        raise InputError(
            f"The features in {path} have the shape {shapes['features']}. Save them as "
            "[examples, dimensions], with at least one of each; images go in a folder."
        )
    count, dimensions = shapes["features"]
    check_dimensions(dimensions, path)
    for role, shape in shapes.items():
        flat = shape[1:] in ((), (1,)) or (role == "label" and len(shape) == 2)
        if role not in ("features", "classes") and (shape[:1] != (count,) or not flat):
            raise InputError(
                f"{path} has {counted(count, 'row')} of features, but its {role} array has the "
                f"shape {shape}. Give one value for each row."
            )
    return count, dimensions


def _labels(arrays: dict[str, np.ndarray], problems: Problems) -> np.ndarray:
    labels = arrays["label"]
    if labels.ndim == 2 and labels.shape[1] > 1:
        labels = from_one_hot(labels, np.arange(len(labels)), problems)
        problems.refuse()
    if "classes" not in arrays or labels.dtype.kind not in "iu":
        return as_text(labels)
    classes, labels = as_text(arrays["classes"]), labels.ravel()
    outside = np.flatnonzero((labels < 0) | (labels >= len(classes)))
    fix = f"Beside an array of classes, labels must run from 0 to {len(classes) - 1}."
    problems.add_rows("A label that names no class", outside, fix)
    problems.refuse()
    return classes[labels]
