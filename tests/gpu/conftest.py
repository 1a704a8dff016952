"""Every test in this folder needs `cuda`: a real GPU, or the stand-in of tests/stand_in."""

from pathlib import Path

import pytest
import torch

from headtohead.analysis.estimate import UNDEFINED
from headtohead.training.bundle import Bundle
from tests.builders import blobs, image_folder
from tests.gpu.builders import waits_forbidden


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.gpu)
        if not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("no GPU: tests/stand_in runs this"))


@pytest.fixture(autouse=True)
def no_step_waits(request, monkeypatch):
    if not request.node.get_closest_marker("may_wait"):
        monkeypatch.setattr(Bundle, "step", waits_forbidden()(Bundle.step))


@pytest.fixture(autouse=True)
def no_scipy(monkeypatch):
    """An offline node may lack SciPy and scikit-learn. No test here needs intervals or k-means."""
    monkeypatch.setattr("headtohead.analysis.interval.t_quantile", lambda *_: 2.0)
    monkeypatch.setattr("headtohead.analysis.embeddings.clustering", lambda *_: UNDEFINED)


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    return blobs(tmp_path_factory.mktemp("vectors") / "blobs.npz")


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("images"), per_class=20)
