import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headtohead.data.splits import long_tail
from tests.data.builders import archive, load, refusal, said, sizes, splits, warned


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npz"


def counts(dataset):
    classes = len(dataset.classes)
    return [np.bincount(part.labels, minlength=classes).tolist() for part in splits(dataset)]


def with_test_split(path, trained, classes):
    labels = np.r_[np.repeat(range(classes), trained), range(classes)]
    return archive(path, labels, 1, split=["train"] * (trained * classes) + ["test"] * classes)


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ({}, [[60, 30], [20, 10], [20, 10]]),
        ({"split": ["train"] * 120 + ["test"] * 30}, [[72, 36], [8, 4], [20, 10]]),
        ({"split": ["train"] * 120 + ["val"] * 30}, [[64, 32], [20, 10], [16, 8]]),
    ],
)
def test_missing_splits_are_drawn_by_class(path, split, expected):
    assert counts(load(archive(path, [0, 0, 1] * 50, **split))) == expected


@given(st.lists(st.integers(3, 30), min_size=2, max_size=6), st.integers(0, 2**32 - 1))
def test_every_example_lies_in_one_split_and_every_class_in_all(tmp_path_factory, numbers, seed):
    labels = np.repeat(range(len(numbers)), numbers)
    dataset = load(archive(tmp_path_factory.getbasetemp() / "split.npz", labels), seed=seed)
    rows = np.concatenate([part.ids for part in splits(dataset)]).astype(int)
    assert sorted(rows) == list(range(len(labels)))
    assert np.array_equal(np.concatenate([part.labels for part in splits(dataset)]), labels[rows])
    assert np.min(counts(dataset)) >= 1


@given(st.integers(6, 30), st.integers(0, 999), st.booleans(), st.sampled_from([None, 4]))
def test_a_group_never_lies_in_two_splits(tmp_path_factory, number, seed, pure, per_class):
    random = np.random.default_rng(seed)
    groups = np.repeat(range(number), random.integers(2, 9, number))
    labels = groups % 2 if pure else np.arange(len(groups)) % 2
    path = archive(tmp_path_factory.getbasetemp() / "groups.npz", labels, groups=groups)
    dataset = load(path, seed=seed, per_class=per_class)
    found = [set(groups[part.ids.astype(int)]) for part in splits(dataset)]
    assert sum(map(len, found)) == len(set.union(*found))
    assert np.min(counts(dataset)) >= 1


def test_groups_are_shared_out_in_proportion(path):
    groups = np.repeat(range(100), 3)
    assert counts(load(archive(path, groups % 2, groups=groups))) == [[90, 90], [30, 30], [30, 30]]


def test_the_data_seed_decides_the_split(path):
    archive(path, [0, 1] * 20)
    assert load(path, seed=1).fingerprint == load(path, seed=1).fingerprint
    assert set(load(path, seed=1).test.ids) != set(load(path, seed=2).test.ids)


@pytest.mark.parametrize("keys", [{}, {"imbalance_ratio": 4}, {"held_out_count": 1}])
def test_test_labels_do_not_reach_tuning(path, keys):
    features = np.random.default_rng(0).normal(size=(66, 2))
    split = ["train"] * 60 + ["test"] * 6
    first, second = (
        load(archive(path, [0, 1, 2] * 20 + tested, features=features, split=split), **keys)
        for tested in ([0, 1, 2, 0, 1, 2], [2, 2, 1, 1, 1, 0])
    )
    assert first.tuning_fingerprint == second.tuning_fingerprint
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    ("labels", "arrays", "cause"),
    [
        ([*"aaabbbcc"], {}, "fewer: 'c' (2)"),
        ([*"aaaa"], {}, "only the class 'a'"),
        ([*"abab"], {"split": ["test"] * 4}, "no training split"),
        ([*"abab"], {"groups": [*"xxyy"]}, "at least 3 groups"),
        ([*"abcd"], {"groups": [*"wxyz"]}, "No examples are left"),
        (
            [*"ababab"],
            {"groups": [*"xxyyyz"], "split": ["train"] * 4 + ["test"] * 2},
            "1 group in both training and test: 'y'",
        ),
    ],
)
def test_what_cannot_be_split(path, labels, arrays, cause):
    assert cause in refusal(archive(path, labels, **arrays))


def test_small_classes_can_be_left_out(path):
    dataset = load(archive(path, [*"aaabbbcc"]), min_class_size=3)
    assert (dataset.classes, sizes(dataset)) == (("a", "b"), (2, 2, 2))


def test_a_lone_example_stays_in_training_with_a_warning(path):
    dataset = load(archive(path, [*"aabbcab"], split=["train"] * 5 + ["test"] * 2))
    assert counts(dataset)[:2] == [[1, 1, 1], [1, 1, 0]]
    assert "Only one training example has the label 'c'" in said(dataset)


def test_identical_vectors_across_splits_are_counted(path):
    features = [[0.0, 1], [2, 3], [1, 0], [3, 2], [-0.0, 1], [2, 3], [2, 4]]
    split = ["train"] * 2 + ["val"] * 2 + ["test"] * 3
    (warning,) = warned(load(archive(path, [*"abababa"], features=features, split=split)))[1:]
    assert "2 test examples with identical content in training (4, 5)" in warning


def test_published_long_tails():
    hundred, ten = long_tail(500, 100, 100), long_tail(5000, 10, 100)
    assert (hundred.sum(), hundred[0], hundred[-1]) == (10_847, 500, 5)
    assert np.histogram(hundred, [0, 20, 101, 501])[0].tolist() == [30, 35, 35]
    assert (ten.sum(), ten.min()) == (12_406, 50)
    assert long_tail(49, 2, 49).tolist() == [49, 1]


def test_long_tail_validation_prefers_unused_examples_and_states_the_rest(path):
    keys = {"imbalance_ratio": 100, "val_per_class": 5}
    taking = load(with_test_split(path, 100, 3), **keys)
    assert counts(taking) == [[95, 10, 1], [5, 5, 5], [1, 1, 1]]
    assert "10 unused examples, and 5 taken from training" in said(taking)
    keeping = load(path, **keys, val_takes_training=False)
    assert counts(keeping) == [[100, 10, 1], [0, 5, 5], [1, 1, 1]]
    assert not set(keeping.train.ids) & set(keeping.val.ids)
    assert "Use at most 100" in refusal(path, imbalance_ratio=200)


def test_an_imbalanced_set_keeps_its_ranking(path):
    labels = np.r_[np.repeat([0, 1, 2], [30, 80, 40]), [0, 1, 2] * 2]
    archive(path, labels, split=["train"] * 150 + ["val"] * 3 + ["test"] * 3)
    assert counts(load(path, imbalance_ratio=16))[0] == [5, 80, 20]


def test_a_smaller_sample_lies_within_a_larger_and_shares_its_validation(path):
    small, large = (load(archive(path, [0, 1] * 50), per_class=number) for number in (2, 8))
    assert counts(small) == [[2, 2], [10, 10], [10, 10]]
    assert set(small.train.ids) < set(large.train.ids)
    assert set(small.val.ids) == set(large.val.ids)
