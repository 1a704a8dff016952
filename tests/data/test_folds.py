import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headtohead.data.pool import TEST, TRAIN, UNUSED, VAL, Pool
from headtohead.data.splits import draw_splits
from headtohead.errors import InputError
from headtohead.spec.data import DataSpec


def drawn(sizes, repeats=5, group_size=0, splits=None, **keys):
    """Each repeat's split of every row, the rows' classes, and their groups."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    groups = np.arange(len(labels)) // group_size if group_size else None
    rows = np.arange(len(labels))
    pool = Pool(rows[:, None], rows.astype(str), labels.astype(str), groups=groups)
    source = np.full(len(labels), TRAIN) if splits is None else np.resize(splits, len(labels))
    classes = tuple(map(str, range(len(sizes))))
    each = [draw_splits(pool, source, classes, DataSpec(**keys), r)[0] for r in range(repeats)]
    return np.array(each), labels, groups


@given(st.lists(st.integers(5, 40), min_size=2, max_size=6), st.integers(0, 99))
def test_five_folds_test_and_validate_every_example_once_and_by_class(sizes, seed):
    splits, labels, _ = drawn(sizes, seed=seed)
    assert ((splits == TEST).sum(0) == 1).all() and ((splits == VAL).sum(0) == 1).all()
    counts = np.array([np.bincount(labels[each == TEST]) for each in splits])
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(1)) <= 1


@given(st.integers(2, 5), st.integers(0, 99))
def test_folds_keep_groups_whole(group_size, seed):
    splits, _, groups = drawn([60, 45, 30], group_size=group_size, seed=seed)
    assert ((splits == TEST).sum(0) == 1).all()
    assert all(len(set(zip(groups, each, strict=True))) == groups.max() + 1 for each in splits)
    assert np.ptp((splits == TEST).sum(1)) <= 3 * group_size


def test_beyond_five_the_folds_are_cut_afresh():
    tested = drawn([50, 50], repeats=10)[0] == TEST
    assert (tested[5:].sum(0) == 1).all()
    assert max((late & early).sum() for late in tested[5:] for early in tested[:5]) < 12


def test_a_given_validation_split_is_kept_and_training_is_folded():
    source = np.resize([TRAIN, TRAIN, TRAIN, VAL], 80)
    splits, *_ = drawn([40, 40], splits=source)
    assert ((splits == VAL) == (source == VAL)).all()
    assert ((splits == TEST).sum(0) == (source == TRAIN)).all()


@pytest.mark.parametrize("source", [[TRAIN, TRAIN, TRAIN, TEST], [TRAIN, TRAIN, VAL, TEST]])
def test_a_given_test_split_is_kept_and_thinning_is_redrawn(source):
    splits, *_ = drawn([80, 80], splits=source, per_class=10)
    assert ((splits == TEST) == (np.resize(source, 160) == TEST)).all()
    assert len({(each == TRAIN).tobytes() for each in splits}) == 5
    assert set((splits == TRAIN).sum(1)) == {20}


def test_thinned_folds_still_test_everything_and_validate_evenly():
    splits, labels, _ = drawn([100, 60], per_class=10, val_per_class=7)
    assert ((splits == TEST).sum(0) == 1).all() and (splits == UNUSED).any()
    assert {tuple(np.bincount(labels[each == VAL])) for each in splits} == {(7, 7)}


@pytest.mark.parametrize(
    ("sizes", "group_size", "cause"), [([20, 2], 0, "'1'"), ([20, 20], 10, "at least 5 groups")]
)
def test_data_too_small_for_folds_is_refused_with_the_way_to_one_split(sizes, group_size, cause):
    with pytest.raises(InputError, match=f"{cause}.*seeds=5"):
        drawn(sizes, group_size=group_size)
