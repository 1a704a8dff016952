import numpy as np
import pandas as pd
import pytest
from PIL import Image

from headtohead.data.readers.sources import peek_kind
from headtohead.spec.data import DataSpec
from tests.data.builders import image, load, refusal, sizes, splits


@pytest.fixture
def frame(tmp_path):
    names = [f"fotós/p{number // 2}_{number}.png" for number in range(10)]
    for name in names:
        image(tmp_path / name)
    return pd.DataFrame({"path": names, "label": ["007", "7"] * 5, "width": 6, "height": 6})


def saved(frame, folder):
    frame.to_csv(folder / "list.csv", index=False)
    return folder / "list.csv"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_paths_start_from_the_manifest_and_sources_stay_untouched(frame, tmp_path, suffix):
    path = tmp_path / f"list.{suffix}"
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {}
    getattr(frame, f"to_{suffix.removesuffix('l')}")(path, **options)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    dataset = load(path)
    assert peek_kind(DataSpec(path=str(path))).name == "images"
    assert (dataset.classes, sizes(dataset)) == (("007", "7"), (6, 2, 2))
    with Image.open(tmp_path / dataset.test.ids[1]) as original:
        assert np.array_equal(dataset.test.inputs.open(1), original)
    assert before == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}


def test_paths_as_other_systems_write_them(frame, tmp_path):
    expected = load(saved(frame, tmp_path)).fingerprint
    for paths in (
        frame.path.str.replace("/", "\\"),
        frame.path.str.normalize("NFD"),
        f"{tmp_path}/" + frame.path,
    ):
        assert load(saved(frame.assign(path=paths), tmp_path)).fingerprint == expected


def test_missing_files_and_empty_labels_are_named_together(frame, tmp_path):
    frame.loc[1, "path"], frame.loc[4, "label"] = "gone.png", ""
    message = refusal(saved(frame, tmp_path))
    assert "'gone.png' (row 3: No such file" in message
    assert "An empty label in row 6." in message


def test_a_manifest_in_the_wrong_folder(frame, tmp_path):
    assert "manifest's own folder" in refusal(saved(frame, tmp_path / "fotós"))


def test_an_image_with_two_labels_is_multi_label(frame, tmp_path):
    frame.loc[1, "path"] = frame.path[0]
    assert "another label in row 3. Multi-label" in refusal(saved(frame, tmp_path))


def test_a_pattern_finds_groups_in_the_file_names(frame, tmp_path):
    path = saved(frame.assign(id=range(10)), tmp_path)
    for part in splits(load(path, group_pattern=r"^p(\d+)_")):
        assert part.groups.tolist() == [str(int(name) // 2) for name in part.ids]
        assert set(np.unique(part.groups, return_counts=True)[1]) == {2}
    assert "finds no group in 'fotós/p1_2.png'" in refusal(path, group_pattern="p0")
