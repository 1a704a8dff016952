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


def birds(count=90, seed=0):
    """Measurements in mixed units. One value is missing in each of the three columns."""
    import pandas as pd

    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    frame = pd.DataFrame(
        {
            "mass": (random.normal(4000, 300, count) + 400 * labels).round(),
            "island": random.choice(["Torgersen", "Biscoe", "Dream"], count, p=[0.6, 0.2, 0.2]),
            "bill": (random.normal(0.04, 0.002, count) + 0.004 * (labels == 1)).round(5),
            "label": np.array(["Adelie", "Chinstrap", "Gentoo"])[labels],
        }
    )
    frame.loc[3, "mass"] = frame.loc[10, "bill"] = frame.loc[20, "island"] = np.nan
    return frame


def scans(root, count=20, factor=1, base=0):
    """12-bit scans in 16-bit files. A lesion is 80 brighter, which is under one 8-bit level."""
    random = np.random.default_rng(0)
    for number in range(count):
        scan = random.normal(1030, 8, (16, 16))
        scan[0], scan[15, 15] = 0, random.integers(3800, 4096)
        scan[4:12, 4:12] += 80 * (number % 2)
        path = root / ("clear", "lesion")[number % 2] / f"{number}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((scan * factor + base).astype(np.uint16)).save(path)
    return root
