import numpy as np
import pytest

from headtohead import load
from tests.serving.builders import export, read_json, saved_test

onnxruntime = pytest.importorskip("onnxruntime")


def test_vectors_are_served_and_invalid_ones_get_no_class(vector_study, tmp_path):
    study, features = vector_study
    export(study, tmp_path, "--arm", "cosine_fixed", "--onnx")
    assert set(read_json(tmp_path / "model.json")["files"]) == {"model.safetensors", "model.onnx"}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    test = saved_test(study, tmp_path)
    vectors = features[test["ids"].astype(int)]
    logits, probabilities = session.run(["logits", "probabilities"], {"input": vectors})
    np.testing.assert_allclose(logits, test["logits"], atol=1e-4)
    expected = load(tmp_path).predict(vectors).probabilities
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)

    odd = np.zeros((4, 6), np.float32)
    odd[:, 2] = [0, 5e-9, np.nan, 1e30]
    prediction, validity = session.run(["prediction", "validity"], {"input": odd})
    assert validity.tolist() == [1, 2, 3, 0]
    assert (prediction == -1).tolist() == [True, True, True, False]
