import numpy as np
import pytest

from headtohead.data.unlabelled import read_inputs
from headtohead.errors import InputError
from tests.data.builders import folder, image, warned


@pytest.fixture
def read(tmp_path):
    def read(text, names=None):
        (tmp_path / "a.csv").write_text(text)
        return read_inputs(tmp_path / "a.csv", names)

    return read


def test_one_image_and_folders(tmp_path):
    one = read_inputs(image(tmp_path / "one.jpg", (5, 3)))
    assert (one.ids.tolist(), one.labels, one.inputs.open(0).size) == (["one.jpg"], None, (5, 3))
    flat = read_inputs(folder(tmp_path / "flat", ["."], 2))
    assert (flat.ids.tolist(), flat.labels) == (["0.png", "1.png"], None)
    mixed = read_inputs(folder(tmp_path / "mixed", [".", "cat"], 1))
    assert (mixed.ids.tolist(), mixed.labels.tolist()) == (["0.png", "cat/0.png"], ["", "cat"])


def test_a_manifest_keeps_its_order_and_repeats(read, tmp_path):
    folder(tmp_path, ["."], 2)
    assert read("path\n1.png\n0.png\n1.png\n").ids.tolist() == ["1.png", "0.png", "1.png"]


def test_vectors_without_a_direction_keep_their_rows(read, tmp_path):
    found = read("id,label,split,x,y\nq,cat,new,1,\nr,,,inf,2\ns,cat,,0,0\n")
    np.testing.assert_array_equal(found.inputs, [[1, np.nan], [np.inf, 2], [0, 0]])
    assert (found.ids.tolist(), found.labels.tolist()) == ([*"qrs"], ["cat", "", "cat"])
    lists = read('id,embedding\nq,"[1, 2]"\nr,\n')
    np.testing.assert_array_equal(lists.inputs, [[1, 2], [np.nan, np.nan]])
    np.savez(tmp_path / "a.npz", features=[[np.nan, 1]])
    np.testing.assert_array_equal(read_inputs(tmp_path / "a.npz").inputs, [[np.nan, 1]])


def test_a_row_of_empty_features_keeps_its_place(read):
    found = read("x,y\n1,2\n,\n3,4\n\n")
    np.testing.assert_array_equal(found.inputs, [[1, 2], [np.nan, np.nan], [3, 4]])


def test_columns_are_matched_to_training_by_name(read):
    assert read("F1,age,f0\n2,9,1\n", ["f0", "f1"]).inputs.tolist() == [[1, 2]]
    renamed = read("a,b\n1,2\n", ["f0", "f1"])
    assert renamed.inputs.tolist() == [[1, 2]]
    assert "in the file's order" in warned(renamed)[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f0,x\n1,2\n", "1 feature column, and the training data had 2: it lacks 'f1'"),
        ("f0,f1,f2\n1,2,3\n", "3 feature columns, and the training data had 2: it adds 'f2'"),
        ("0.5,1\n2,3\n", "no header"),
        ('"[1,2]"\n"[3,4]"\n', "no header"),
    ],
)
def test_a_table_that_would_be_misread(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, ["f0", "f1"])


def test_a_broken_image_can_keep_its_row(tmp_path):
    folder(tmp_path, ["."], 3)
    (tmp_path / "1.png").write_bytes(b"no image")
    (tmp_path / "a.csv").write_text("path\n0.png\n1.png\n2.png\n")
    for path in (tmp_path, tmp_path / "a.csv"):
        with pytest.raises(InputError, match=r"1\.png"):
            read_inputs(path)
        found = read_inputs(path, keep_unreadable=True)
        assert found.inputs.shapes.tolist() == [[3, 6, 6], [0, 0, 0], [3, 6, 6]]
        assert "1.png" in warned(found)[0]
