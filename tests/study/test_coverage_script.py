"""The coverage that the docs report is measured in memory. It must be that of real studies."""

import numpy as np
import pytest

from headtohead import compare
from scripts import coverage_trained


@pytest.mark.parametrize("keys", [{"trials": 4}, {"trials": 4, "epochs": 2}], ids=["solved", "sgd"])
def test_the_script_gives_the_intervals_that_compare_gives(tmp_path, keys):
    random = np.random.default_rng(0)
    labels = np.arange(900) % 3
    vectors = 0.2 * random.normal(size=(3, 64))[labels] + random.normal(size=(900, 64))
    np.savez(tmp_path / "population.npz", X=vectors, y=labels)
    regime = coverage_trained.Regime("In groups", 0, 400, grouped=True)
    whole = coverage_trained.population(tmp_path / "population.npz", True, 1)
    data = tmp_path / "sample.npz"
    coverage_trained.save_sample(regime, whole, 0, data)

    words = " ".join(f"{key}={value}" for key, value in keys.items())
    measured = coverage_trained.study(regime, data, whole, 0, words)["accuracy"]
    keys |= {"arms": "linear,cosine_fixed", "figures": False, "tensorboard": False}
    result = compare(data=data, encoder="identity", out=tmp_path / "study", **keys)

    assert measured["interval"] == pytest.approx(result["comparisons"][0]["interval"])
    own = result["arms"]["linear"]["metrics"]["accuracy"]["interval"]
    assert measured["own_interval"] == pytest.approx(own)
