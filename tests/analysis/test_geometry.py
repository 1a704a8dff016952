import numpy as np
from hypothesis import given
from pytest import approx
from scipy.spatial.distance import cdist, pdist

from headtohead.analysis import geometry
from tests.analysis import strategies

EPS = 1e-8


def test_a_simplex_meets_the_bound_and_has_collapsed():
    corners = np.eye(4) - 0.25
    found, counts = geometry.weight_angles(3 * corners, EPS)
    assert geometry.simplex_angle(4, 3) == approx(109.4712, abs=1e-4)
    assert [each.value for each in found.values()] == approx([geometry.simplex_angle(4, 3)] * 2)
    assert counts.sum() == 6
    assert geometry.simplex_angle(4, 2) is None
    collapsed = geometry.collapse(corners + 5, np.zeros((4, 4)), 3 * corners)
    assert [each.value for each in collapsed.values()] == approx([0, 0, 0], abs=1e-7)


def test_a_zero_vector_has_no_angle_and_an_orthogonal_one_has_90_degrees():
    weights = np.array([[2.0, 0], [0, 0], [-1, 1]])
    features = np.array([[0, 3.0], [0, 0], [1e-9, 0], [1, 0]])
    angles = geometry.example_angles(features, np.array([0, 0, 0, 1]), weights, EPS)
    np.testing.assert_allclose(angles.own, [90, np.nan, np.nan, np.nan])
    np.testing.assert_allclose(angles.nearest, [45, np.nan, np.nan, 0])
    assert geometry.angle_counts(angles.own).sum() == 1
    assert geometry.weight_angles(weights, EPS)[0]["min_weight_angle"].value == approx(135)
    assert geometry.weight_angles(weights[:2], EPS)[0]["min_weight_angle"].value is None


def test_weight_angles_in_blocks_agree_with_scipy():
    weights = np.random.default_rng(0).normal(size=(1100, 8))
    expected = np.degrees(np.arccos(1 - pdist(weights, "cosine")))
    found, counts = geometry.weight_angles(weights, EPS)
    assert [each.value for each in found.values()] == approx([expected.min(), expected.mean()])
    assert counts.sum() == len(expected)


@given(strategies.embeddings())
def test_neural_collapse_agrees_with_its_definition(example):
    features, labels = example
    present = np.unique(labels)
    count, weights = len(present), np.random.default_rng(0).normal(size=(7, 4))
    means = np.array([features[labels == label].mean(0) for label in present])
    offsets, centred = features - means[np.searchsorted(present, labels)], means - means.mean(0)
    between = np.linalg.pinv(centred.T @ centred / count, rcond=1e-11)
    gram, simplex = centred @ centred.T, (np.eye(count) - 1 / count) / np.sqrt(count - 1)
    head, norm = weights[present], np.linalg.norm
    expected = [
        np.trace(offsets.T @ offsets / len(labels) @ between) / count,
        norm(gram / norm(gram) - simplex),
        norm(head / norm(head) - centred / norm(centred)),
    ]
    ours, within = geometry.class_statistics(features, labels, 7)
    found = geometry.collapse(ours, within, weights)
    assert [each.value for each in found.values()] == approx(expected, rel=1e-6, abs=1e-7)
    nearest = present[cdist(features, means).argmin(1)]
    nc4 = geometry.nearest_mean_disagreement(features, ours, labels)
    assert nc4.value == approx(np.mean(nearest != labels))
