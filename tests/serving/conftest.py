import pytest

from tests.serving.builders import compare, export, write_vectors

ARMS = (
    "linear,cosine_fixed,cosine_learned,cosine_scheduled,adacos_fixed,adacos_dynamic,arcface,"
    "cosine_bias,normalised_weights,tau_norm,linear_adjusted,cosine_adjusted,nearest_mean"
)


@pytest.fixture(scope="session")
def vector_study(tmp_path_factory):
    """A study of every kind of arm on centred vectors, whose data file is gone; and the vectors."""
    folder = tmp_path_factory.mktemp("vectors")
    features = write_vectors(folder / "data.npz")
    keys = ["trials=2", "seeds=3", "epochs=4", "batch_size=32", "metric=balanced_accuracy"]
    keys += [f"data={folder / 'data.npz'}", f"arms={ARMS}", "encoder.centre=true"]
    study = compare(folder / "study", *keys)
    (folder / "data.npz").unlink()
    return study, features


@pytest.fixture(scope="session")
def vector_model(vector_study, tmp_path_factory):
    return export(vector_study[0], tmp_path_factory.mktemp("model"), "--arm", "cosine_fixed")
