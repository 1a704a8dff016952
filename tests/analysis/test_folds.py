"""The interval over repeats, against its formula worked out on plain arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from headtohead.analysis.advice import amounts_needed, noise_shares
from headtohead.analysis.estimate import chance_imbalance, rate_of
from headtohead.analysis.interval import difference, level_of

SIZE = 400


def folds(cuts=1, luck=0.0, seed=0):
    """For each fold, its rows and whether each of two arms got them right."""
    random = np.random.default_rng(seed)
    rows = [part for _ in range(cuts) for part in np.split(random.permutation(SIZE), 5)]
    chances = 0.7 + luck * random.normal(size=(len(rows), 2, 1))
    return [(own, random.random((2, len(own))) < p) for own, p in zip(rows, chances, strict=True)]


def excludes_zero(interval):
    return interval[0] > 0


def found(runs, groups=None, repeats=None, solved=False):
    def side(at):
        estimates = [
            replace(rate_of(right[at]), repeat=repeat, rows=rows, groups=groups and groups(rows))
            for repeat, (rows, right) in zip(repeats or range(len(runs)), runs, strict=True)
        ]
        return [replace(estimate, solved=solved) for estimate in estimates]

    return difference(side(0), side(1))


@pytest.mark.parametrize(("cuts", "luck"), [(1, 0.0), (1, 0.1), (2, 0.0), (2, 0.1)])
@pytest.mark.parametrize(("solved", "share"), [(False, 1), (True, 1.5)])
def test_the_interval_follows_its_formula(cuts, luck, solved, share):
    runs, by_example = folds(cuts, luck), np.zeros(SIZE)
    gaps = [right[0].astype(float) - right[1] for _, right in runs]
    for (rows, _), gap in zip(runs, gaps, strict=True):
        by_example[rows] += (gap - gap.mean()) / cuts
    examples = by_example.var(ddof=1) / SIZE
    within = np.mean([gap.var(ddof=1) for gap in gaps]) / (SIZE / 5)
    excess = max(0, np.var([gap.mean() for gap in gaps], ddof=1) - share * within) / 5
    assert excess > 0 or not luck
    total = examples + 2 / SIZE**2 + excess
    freedom = min(total**2 / (excess**2 / (5 * cuts - 1) + examples**2 / (SIZE - 1)), SIZE - 1)
    half = stats.t.ppf(0.975, freedom) * np.sqrt(total)
    expected = (np.mean(gaps) - half, np.mean(gaps) + half)
    assert found(runs, solved=solved).interval == pytest.approx(expected)


def test_chance_imbalance_is_how_far_drawing_groups_moves_the_classes_shares():
    random = np.random.default_rng(0)
    sizes = random.choice([2, 5, 20], 300)
    classes = random.choice(4, 300, p=[0.1, 0.2, 0.3, 0.4])
    labels = classes.repeat(sizes)
    shares = np.bincount(labels) / len(labels)
    distances = []
    for drawn in random.integers(300, size=(4000, 300)):
        moved = np.bincount(classes[drawn], sizes[drawn]) / sizes[drawn].sum() - shares
        distances.append((moved**2 / shares).sum())
    beyond_single_examples = np.mean(distances) - 3 / len(labels)
    imbalance = chance_imbalance(labels, np.arange(300).repeat(sizes))
    assert imbalance == pytest.approx(beyond_single_examples, rel=0.05)


def test_groups_that_mix_the_classes_or_hold_one_example_bring_no_imbalance():
    rows = np.arange(120)
    assert chance_imbalance(rows % 4, rows // 8) == 0
    assert chance_imbalance(rows % 4, rows) == pytest.approx(0)


def test_imbalance_widens_an_arms_own_interval_and_no_difference():
    def arm(side, **fields):
        return [
            replace(rate_of(right[side]), repeat=repeat, rows=rows, groups=rows // 2, **fields)
            for repeat, (rows, right) in enumerate(folds())
        ]

    def own_floor(**fields):
        return level_of(arm(0, **fields)).variance.floors[0]

    spread = np.concatenate([right[0] - right[0].mean() for _, right in folds()]).std()
    assert own_floor(imbalance=0.5) - own_floor() == pytest.approx((0.6 * 0.1 * spread) ** 2)
    assert own_floor(imbalance=0.5, tight=False) == own_floor()
    assert own_floor(imbalance=0.5, classes=2) == own_floor()
    uneven = difference(arm(0, imbalance=0.5), arm(1, imbalance=0.5))
    assert uneven.interval == difference(arm(0), arm(1)).interval


def test_examples_are_pooled_by_row_and_not_by_position():
    runs, order = folds(2), np.random.default_rng(1).permutation(SIZE // 5)
    shuffled = [(rows[order], right[:, order]) for rows, right in runs[:5]] + runs[5:]
    assert found(shuffled).interval == pytest.approx(found(runs).interval)


def test_a_group_of_copies_counts_as_one_example():
    runs = folds(2, luck=0.1)
    copied = [((3 * rows[:, None] + [0, 1, 2]).ravel(), right.repeat(3, 1)) for rows, right in runs]
    assert found(copied, lambda rows: rows // 3).interval == pytest.approx(found(runs).interval)


def test_seeds_are_averaged_within_their_repeat():
    runs = folds(luck=0.1)
    twice = found([run for run in runs for _ in range(2)], repeats=[0, 0, 1, 1, 2, 2, 3, 3, 4, 4])
    assert twice.interval == pytest.approx(found(runs).interval)
    assert len(twice.per_seed) == 10
    assert noise_shares(twice.variance, repeated=True).seeds == 0


def test_the_noise_is_put_down_to_its_source():
    calm, erratic = (noise_shares(found(folds(luck=x)).variance, True) for x in (0, 0.2))
    assert calm.examples > 0.5 and erratic.repeats > 0.7
    assert sum(vars(erratic).values()) == pytest.approx(1)


def test_halving_an_interval_takes_about_four_times_the_examples():
    variance = replace(found(folds()).variance, between=0.0)
    need = amounts_needed(variance.half_widths(1)[0] / 2, variance, excludes_zero, comparisons=1)
    assert 3.8 * SIZE <= need.examples <= 4.5 * SIZE
    assert (need.runs, need.runs_at_least) == (21, True)


def test_no_number_of_repeats_settles_what_the_same_examples_always_show():
    right = np.random.default_rng(0).random((2, SIZE)) < 0.7
    same = [[replace(rate_of(each), repeat=repeat) for repeat in range(5)] for each in right]
    variance = difference(*same).variance
    need = amounts_needed(variance.half_widths(1)[0] / 2, variance, excludes_zero, comparisons=1)
    assert need.runs is None and need.examples > SIZE
