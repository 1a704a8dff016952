"""Recognises what a path holds, and hands it to its reader."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from headtohead.data.examples import InputKind
from headtohead.data.image_files import scan
from headtohead.data.images import is_image_name
from headtohead.data.kinds import IMAGES, VECTORS
from headtohead.data.pool import Pool, ReadOptions
from headtohead.data.problems import existing
from headtohead.data.readers.folders import read_folder
from headtohead.data.readers.npz_examples import read_archive
from headtohead.data.readers.standard import STANDARD, download, read_digits
from headtohead.errors import InputError, unknown
from headtohead.spec.data import DataSpec

_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib")


def peek_kind(spec: DataSpec) -> InputKind:
    """The kind of input that `spec` gives, parsing no more than the start of a table."""
    _check_source(spec)
    if spec.path is None:
        return VECTORS if spec.source == "digits" else IMAGES
    path = existing(spec.path)
    form = _form(path)
    if form == "table":
        from headtohead.data.readers.table_examples import is_manifest

        return IMAGES if is_manifest(path, spec) else VECTORS
    return VECTORS if form == "archive" else IMAGES


def read_source(spec: DataSpec) -> Pool:
    """The study's own examples."""
    _check_source(spec)
    if spec.source == "digits" and spec.path is None:
        return read_digits()
    path = download(spec.source) if spec.path is None else existing(spec.path)
    if spec.source not in STANDARD:
        return read_path(path, spec, ReadOptions())
    if spec.source == "omniglot":
        path = _omniglot_background(path)
    standard = STANDARD[spec.source]
    pool = standard.read(path) or read_path(path, spec, ReadOptions())
    found = len(set(pool.labels.tolist()))
    if standard.class_count not in (None, found):
        pool.warn(
            "classes",
            f"{spec.source} has {standard.class_count} classes, but {path.name} holds {found:,}.",
        )
    return pool


def standard_episodes(spec: DataSpec) -> dict[str, str]:
    """Omniglot's one-shot runs, where they lie beside its alphabets."""
    if spec.source != "omniglot" or spec.path is None:
        return {}
    folders = (existing(spec.path) / name for name in ("runs", "all_runs"))
    return next(({"one_shot": str(folder)} for folder in folders if folder.is_dir()), {})


def read_path(location: str | os.PathLike[str], spec: DataSpec, options: ReadOptions) -> Pool:
    pool = _read(existing(location), spec, options)
    groups = None if pool.groups is None else _composed(pool.groups)
    return replace(pool, labels=_composed(pool.labels), groups=groups)


def _composed(names: np.ndarray) -> np.ndarray:
    """`names` with é as one character: macOS stores it as two, which look the same."""
    spellings = {name: unicodedata.normalize("NFC", name) for name in set(names.tolist())}
    if all(name == composed for name, composed in spellings.items()):
        return names
    return np.array([spellings[name] for name in names.tolist()])


def _read(path: Path, spec: DataSpec, options: ReadOptions) -> Pool:
    form = _form(path)
    if form == "archive":
        return read_archive(path, spec, options)
    if form == "image":
        return _read_one_image(path, options)
    if form == "table":
        from headtohead.data.readers.table_examples import read_rows  # pyarrow is slow to import

        return read_rows(path, spec, options)
    for standard in STANDARD.values():
        if pool := standard.read(path):
            return pool
    return read_folder(path, spec, options)


def _form(path: Path) -> Literal["folder", "archive", "image", "table"]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return "table" if suffix == ".parquet" else "folder"
    if path.name.startswith("cifar-") and path.name.endswith("-python.tar.gz"):
        return "folder"
    if suffix in (".zip", ".tar", ".tgz") or path.name.endswith(".tar.gz"):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    if suffix in (*_PICKLES, ".npy", ".h5", ".hdf5", ".mat", ".safetensors"):
        why = ", since loading a pickle can run code" if suffix in _PICKLES else ""
        raise InputError(
            f"Files like {path} are not read{why}. Save the vectors with "
            "np.savez(path, features=features, labels=labels)."
        )
    return "archive" if suffix == ".npz" else "image" if is_image_name(path.name) else "table"


def _read_one_image(path: Path, options: ReadOptions) -> Pool:
    if options.require_labels:
        raise InputError(f"{path} is one image. Give the folder that holds the class folders.")
    files, faults = scan([str(path.absolute())], path.parent / "*")
    if faults:
        raise InputError(f"Cannot read the image {path}: {faults[0]}.")
    return Pool(files, np.array([path.name]), np.array([""]))


def _check_source(spec: DataSpec) -> None:
    if spec.source not in (choices := ("auto", "digits", *STANDARD)):
        raise unknown("dataset.source", spec.source, choices)
    if spec.source == "auto" and spec.path is None:
        raise InputError(
            "No data was named. Add data=PATH, giving an image folder, a table or an .npz file, "
            "or choose a known set, as in dataset=digits."
        )


def _omniglot_background(path: Path) -> Path:
    """The training alphabets, where `path` also holds the evaluation ones or the one-shot runs."""
    found = [*path.glob("images_background*"), *path.glob("omniglot-py/images_background")]
    return min((folder for folder in found if folder.is_dir()), default=path)
