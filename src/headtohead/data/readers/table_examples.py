"""Tables of vectors, and manifests of images."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from headtohead.data.image_files import handle_unreadable, scan
from headtohead.data.pool import Pool, ReadOptions, number_splits
from headtohead.data.problems import Problems
from headtohead.data.readers.checks import MULTI_LABEL, check_names, check_vectors, warn_of_unused
from headtohead.data.readers.columns import (
    Columns,
    choose_columns,
    header_marks,
    numbered_stems,
    possible_roles_of_columns,
    stem,
)
from headtohead.data.readers.roles import ROLES, may_name_an_id
from headtohead.data.readers.table import SAMPLE_ROWS, InputTable
from headtohead.data.readers.table_formats import read_table
from headtohead.errors import InputError
from headtohead.prose import counted, quoted
from headtohead.spec.data import DataSpec

_FEWEST_FOR_INDEX = 10  # with fewer rows, a real feature may well count upwards


def is_manifest(path: Path, spec: DataSpec) -> bool:
    marks = header_marks(spec, ReadOptions())
    table = read_table(path, spec, expected=marks, limit=SAMPLE_ROWS, problems=Problems(path))
    return not choose_columns(table, spec, ReadOptions()).features


def read_rows(path: Path, spec: DataSpec, options: ReadOptions) -> Pool:
    problems = Problems(path)
    table = read_table(path, spec, expected=header_marks(spec, options), problems=problems)
    columns = choose_columns(table, spec, options)
    roles = columns.roles
    if roles.get("label") in table.lists:
        raise InputError(f"The column {roles['label']!r} of {path} holds lists. {MULTI_LABEL}")
    text = {role: table.text(name) for role, name in roles.items()}
    splits = text.get("split", table.part_splits)
    pool = Pool(
        np.empty(0),
        _ids(table, columns, text),
        text.get("label", np.full(len(table), "")),
        None if splits is None else number_splits(splits, table.rows, options, problems),
        text.get("group"),
        text.get("path"),
        notes=table.notes,
        warnings=table.warnings,
    )
    check_names(pool, table.rows, options, problems)
    if columns.features:
        pool = _with_vectors(pool, table, columns, options, problems)
    else:
        pool = _with_images(pool, text["path"], table, spec, options, problems)
    problems.refuse()
    _describe_columns(pool, table, columns, spec, options)
    if (
        table.empty_rows
        and not options.require_finite
        and len(columns.features) == len(table.names)
    ):
        return _with_empty_rows(pool, table)
    return pool


def _with_empty_rows(pool: Pool, table: InputTable) -> Pool:
    """An all-NaN vector is saved as a bare `,,`. With no ids, dropping it would shift the rest."""
    places = np.searchsorted(table.rows, table.empty_rows)
    vectors = np.insert(np.asarray(pool.inputs), places, np.nan, axis=0)
    count = len(vectors)
    return replace(
        pool, inputs=vectors, ids=np.arange(count).astype(str), labels=np.full(count, "")
    )


def _ids(table: InputTable, columns: Columns, text: dict[str, np.ndarray]) -> np.ndarray:
    """The id column; or the paths; or the first id-like column that tells all rows apart."""
    if "id" in text or "path" in text:
        return text["id" if "id" in text else "path"]
    named_first = sorted(columns.id_like, key=lambda name: name.startswith(("Unnamed", "__")))
    for name in named_first:
        if name not in table.lists and not table.is_list(name):
            ids = table.text(name)
            if len(set(ids.tolist())) == len(table):
                return ids
    return np.arange(len(table)).astype(str)


def _with_vectors(
    pool: Pool, table: InputTable, columns: Columns, options: ReadOptions, problems: Problems
) -> Pool:
    names = columns.features
    vectors = table.numbers(names, problems=problems)
    is_list = len(names) == 1 and table.is_list(names[0])
    if not is_list and not columns.chosen:
        vectors, names = _without_counters(vectors, names, pool)
        if options.feature_names:
            pool.warn(
                "input",
                f"The columns of {table.path.name} are not named like the training data's "
                f"({quoted(options.feature_names, 3)}), so they were taken in the file's order.",
                "Rename them, or check that order.",
            )
    if options.require_finite:
        check_vectors(vectors, table.rows, problems)
    noun = "columns" if len(names) > 1 else "column"
    pool.notes.insert(
        0,
        f"Read {counted(len(table), 'vector')} of {counted(vectors.shape[1], 'dimension')} from "
        f"{table.path.name}, in the {noun} {quoted(names, 8)}.",
    )
    return replace(pool, inputs=vectors, feature_names=None if is_list else names)


def _without_counters(
    vectors: np.ndarray, names: tuple[str, ...], pool: Pool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Drop columns that number the rows, whatever they are called, and warn of possible ids."""
    stems = numbered_stems(names)
    # Columns outside a numbered series such as f0, f1, ...
    unnumbered = [place for place, name in enumerate(names) if stem(name) not in stems]
    unique = [place for place in unnumbered if _distinct_whole_numbers(vectors[:, place])]
    counters = [place for place in unique if np.ptp(vectors[:, place]) == len(vectors) - 1]
    doubtful = unnumbered if len(unnumbered) * 4 <= len(names) else unique
    keys = [p for p in unnumbered if may_name_an_id(names[p]) and not (vectors[:, p] % 1).any()]
    if suspects := [names[place] for place in sorted({*doubtful, *keys} - {*counters})]:
        pool.warn(
            "input",
            f"Used {quoted(suspects)} among the features.",
            "If that is an id or other metadata, leave it out with dataset.ignore_columns=[NAME].",
        )
    if not counters or len(counters) == len(names):
        return vectors, names
    pool.notes.append(f"{quoted(names[place] for place in counters)} only numbers the rows.")
    kept = tuple(name for place, name in enumerate(names) if place not in counters)
    return np.delete(vectors, counters, axis=1), kept


def _distinct_whole_numbers(values: np.ndarray) -> bool:
    whole = len(values) >= _FEWEST_FOR_INDEX and (values == np.rint(values)).all()
    return bool(whole) and len(np.unique(values)) == len(values)


def _with_images(
    pool: Pool,
    names: np.ndarray,
    table: InputTable,
    spec: DataSpec,
    options: ReadOptions,
    problems: Problems,
) -> Pool:
    folder = table.path.absolute().parent
    paths = [_locate(name, str(folder)) for name in names.tolist()]
    if not any(map(os.path.isfile, paths)):
        raise InputError(
            f"None of the paths in {table.path} names a file; the first is {paths[0]!r}. Paths "
            "start from the manifest's own folder, and must be on this machine."
        )
    if options.require_labels:
        _check_one_label_each(paths, pool.labels, table.rows, problems)
    files, faults = scan(paths, table.path)
    named = {
        row: f"{str(names[row])!r} (row {table.rows[row]}: {why})" for row, why in faults.items()
    }
    pool.notes.insert(0, f"Read {counted(len(table), 'image')} listed in {table.path.name}.")
    return handle_unreadable(
        replace(pool, inputs=files), named, spec.skip_unreadable, options, problems
    )


def _locate(name: str, folder: str) -> str:
    """Where `name` lies, allowing for Windows' backslashes and macOS's separate accents."""
    path = os.path.join(folder, os.path.expanduser(name))  # noqa: PTH111, PTH118 (for speed)
    if (name.isascii() and "\\" not in name) or os.path.exists(path):  # noqa: PTH110
        return path
    forms = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    others = (str(Path(folder, form)) for form in forms)
    return next(filter(os.path.exists, others), path)


def _check_one_label_each(
    paths: list[str], labels: np.ndarray, rows: np.ndarray, problems: Problems
) -> None:
    first: dict[str, str] = {}
    pairs = zip(paths, labels.tolist(), strict=True)
    relabelled = np.array([first.setdefault(path, label) != label for path, label in pairs])
    problems.add_rows("An image listed again with another label", rows[relabelled], MULTI_LABEL)


def _describe_columns(
    pool: Pool, table: InputTable, columns: Columns, spec: DataSpec, options: ReadOptions
) -> None:
    roles = [f"{name!r} as the {role}" for role, name in columns.roles.items()]
    if roles:
        pool.notes.append(f"Took the column {', '.join(roles)}.")
    used = {*columns.roles.values(), *(pool.feature_names or columns.features)}
    unused = [name for name in table.names if name not in used]
    if unused:
        pool.notes.append(f"Did not use as input: {quoted(unused, 20)}.")
    if table.part_splits is not None and "split" in columns.roles:
        pool.warn("input", "The split column was used, and not the names of the Parquet parts.")
    declared = set(map(table.find, spec.ignore_columns))
    unused = [name for name in unused if name not in declared]
    candidates = possible_roles_of_columns(table, unused, pool.labels)
    if options.is_main and columns.features and not columns.chosen:
        # Counters, ids and second labels were left out on purpose, so they need no warning.
        explained = {*columns.features, *columns.id_like, *map(table.find, ROLES["label"][:-1])}
        for name in (name for name in unused if name not in explained):
            if table.is_numeric(name) or table.is_list(name) or candidates.get(name) == ["group"]:
                candidates.setdefault(name, []).append("feature")
    warn_of_unused(pool, candidates, "column", options)
