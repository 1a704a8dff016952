"""Small sources on disk, and ways to compare what was read from them."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from headtohead.data.load import load_dataset
from headtohead.errors import InputError
from headtohead.spec.data import DataSpec
from headtohead.spec.parse import parse

_serial = itertools.count()


def load(path, **keys):
    return load_dataset(DataSpec(path=str(path), **keys))


def known(name, path=None, **keys):
    text = (Path(__file__).parents[2] / "conf" / "dataset" / f"{name}.yaml").read_text()
    return parse(DataSpec, yaml.safe_load(text) | {"path": path and str(path)} | keys)


def refusal(path, **keys):
    with pytest.raises(InputError) as caught:
        load(path, **keys)
    return str(caught.value)


def said(dataset):
    return "\n".join(dataset.notes + warned(dataset))


def warned(dataset):
    return [str(warning) for warning in dataset.warnings]


def splits(dataset):
    return dataset.train, dataset.val, dataset.test


def sizes(dataset):
    return tuple(map(len, splits(dataset)))


def by_id(dataset):
    """Every vector with its class name."""
    return {
        str(name): (dataset.classes[label], vector.tolist())
        for part in splits(dataset)
        for name, label, vector in zip(part.ids, part.labels, part.inputs, strict=True)
    }


def image(path, size=(6, 6), mode="RGB"):
    """A picture unlike any other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(next(_serial)).integers(256, size=(*size[::-1], 3), dtype="u1")
    Image.fromarray(pixels).convert(mode).save(path)
    return path


def folder(root, places, count=5, **options):
    for place in places:
        for number in range(count):
            image(root / place / f"{number}.png", **options)
    return root


def archive(path, labels, dimensions=3, **arrays):
    features = np.random.default_rng(next(_serial)).normal(size=(len(labels), dimensions))
    np.savez(path, **{"features": features, "labels": np.asarray(labels), **arrays})
    return path
