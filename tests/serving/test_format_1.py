"""Users keep their exports, so every release must open `format_1/`. Never write it again.

`export` made it from `write_vectors`' rows as a table, with encoder=mlp and arm cosine_adjusted.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy.special import softmax

from headtohead import load
from tests.serving.builders import read_json

FOLDER = Path(__file__).parent / "format_1"


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_a_format_1_model_still_gives_its_answers(tmp_path):
    card, tensors = read_json(FOLDER / "model.json"), load_file(FOLDER / "model.safetensors")
    assert card["format"] == 1 and np.ptp(tensors["shift"]) > 0.1
    vectors = 1 + 3 * np.eye(3, 6)
    scaled = (vectors - card["preprocessing"]["mean"]) / card["preprocessing"]["std"]
    hidden = np.maximum(scaled @ tensors["encoder.1.weight"].T + tensors["encoder.1.bias"], 0)
    features = hidden @ tensors["encoder.3.weight"].T + tensors["encoder.3.bias"]
    cosines = unit(features) @ unit(tensors["head.weight"]).T
    logits = tensors["head.scale.value"] * cosines + tensors["shift"]

    table = pd.DataFrame(vectors, columns=[f"f{i}" for i in range(6)])
    table["species"] = ["NA", "007", "猫"]
    table.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    found = load(FOLDER, device="cpu").predict(tmp_path / "new.csv", embeddings=True)
    assert found.labels.tolist() == ["NA", "007", "猫"]
    assert found.prediction.tolist() == [["007", "NA", "猫"][i] for i in logits.argmax(1)]
    np.testing.assert_allclose(found.embeddings, features, atol=1e-5)
    np.testing.assert_allclose(found.logits, logits, atol=1e-4)
    expected = softmax(logits / card["temperature"], 1)
    np.testing.assert_allclose(found.probabilities, expected, atol=1e-5)
