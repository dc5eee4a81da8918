import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastml.reference.neighbors import (
    nearest_neighbors,
    neighbors_loss,
    pairwise_distances,
    predict_neighbors,
)
from tests.neighbors.plain import all_distances, assert_same_neighbors


def test_distances_are_scipys(rng):
    X, queries = rng.normal(size=(40, 7)), rng.normal(size=(9, 7))
    assert_allclose(pairwise_distances(X, queries), cdist(queries, X), rtol=1e-14)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "hamming", "cosine", "minkowski"])
def test_plain_forms_of_the_other_metrics_are_scipys(metric, rng):
    X, queries = rng.integers(1, 5, (40, 7)), rng.integers(1, 5, (9, 7))
    parameters = {"p": 2.5, "w": rng.random(7)} if metric == "minkowski" else {}
    expected = cdist(queries, X, metric.replace("manhattan", "cityblock"), **parameters)
    assert_allclose(all_distances(X, queries, metric, **parameters), expected, rtol=1e-14, atol=1e-15)


def test_a_worked_example():
    X, y, query = (
        np.array([[3, 4], [0, 1], [5, 0], [-1, 0], [0, 2]]),
        np.array(list("abbca")),
        np.zeros((1, 2)),
    )
    distances, rows = nearest_neighbors(X, query, 4)
    assert_array_equal(distances, [[1, 1, 2, 5]])
    assert_array_equal(rows, [[1, 3, 4, 0]])
    assert [neighbors_loss(y[rows], label)[0] for label in "abc"] == [0.5, 0.75, 0.75]
    assert [predict_neighbors(X, y, query, k)[0] for k in range(1, 6)] == list("bbaaa")


@pytest.mark.parametrize(
    "wrong", [([0.0, 0.0], [0, 1]), ([1.0, np.nan], [0, 1]), ([1.0, 1.0], [1, 0]), ([1.0, 1 + 2e-16], [0, 1])]
)
def test_the_comparison_notices_a_wrong_answer(wrong):
    with pytest.raises(AssertionError):
        assert_same_neighbors([np.array(part) for part in wrong], (np.ones(2), np.arange(2)))
