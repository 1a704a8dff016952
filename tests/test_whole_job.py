"""A user's whole job, through every dependency. `make lowest-check` runs it on their oldest."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headtohead import Result
from headtohead.cli.main import main
from tests.serving.builders import SMALL_BACKBONE, write_backbone, write_photos

SMALL = "trials=2 seeds=2 epochs=5 batch_size=16 device=cpu"


@pytest.fixture(autouse=True)
def with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(150) % 3
    vectors = np.random.default_rng(0).normal(size=(150, 4)) + 6 * np.eye(3, 4)[labels]
    frame = pd.DataFrame(vectors).add_prefix("f").assign(label=np.array(["é", "b", "c"])[labels])
    frame.to_csv("table.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    frame.to_parquet("table.parquet")


def run(command):
    assert main(command.split()) == 0


def test_a_study_its_report_and_its_export():
    run(f"compare data=table.csv arms=linear,cosine_fixed {SMALL} figures=false out=study")
    run("report study --out paper")
    assert Path("paper/figures/difference.pdf").read_bytes().startswith(b"%PDF")
    scores = Result.open("paper").frame().query("metric == 'accuracy'").value
    assert len(scores) >= 4 and scores.min() > 0.9
    run("export study --out model --onnx")
    run("predict model table.parquet --out answers.parquet")
    answers = pd.read_parquet("answers.parquet")
    assert (answers.prediction == answers.label).mean() > 0.9


def test_a_search_goes_on_past_a_failed_trial():
    words = "train -m hydra/sweeper=optuna data=table.parquet epochs=2 device=cpu out=search"
    grid = ["hydra/sweeper/sampler=grid", "optim.momentum=choice(0.5,0.9,1.5)"]
    assert main([*words.split(), *grid, "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=3"]) == 1
    assert len(json.loads(Path("search/study.json").read_text("utf-8"))["runs"]) == 2


def test_a_frozen_backbone_on_photos():
    write_photos(Path("photos"), per_class=5)
    backbone = f"encoder=timm encoder.name={SMALL_BACKBONE} encoder.image_size=32"
    weights = write_backbone(Path("weights.safetensors"))
    run(f"compare data=photos {backbone} encoder.weights={weights} {SMALL} figures=false out=study")
    assert Result.open("study")["data"]["classes"] == ["blue", "green", "red"]
