"""A query on its own takes a shorter way through the index, to the same answers and the same errors."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.neighbors import KNeighborsClassifier
from tests.neighbors.plain import assert_exact, assert_same_neighbors, fitted

pytestmark = pytest.mark.parametrize("route", ["plain", "tree", "int16"])


def test_answers_outlive_later_calls_of_any_k_dtype_or_layout(route, rng):
    X, queries = rng.normal(size=(500, 4)), rng.integers(-2, 3, (4, 4))
    model = fitted(X, route)
    forms = [np.float32, np.int8, lambda query: np.repeat(query, 2, axis=1)[:, ::2], sparse.csr_array]
    for k in [3, 9, 3, 300]:
        answers = [model.kneighbors(form(query[None]), k) for form, query in zip(forms, queries, strict=True)]
        together = [np.vstack(part) for part in zip(*answers, strict=True)]
        assert_same_neighbors(together, model.kneighbors(queries, k))


@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [
        ("chebyshev", np.nan, "NaN, in column 1"),
        ("haversine", 1e9, "too large for an angle"),
        ("hamming", np.inf, "infinity"),
        ("cosine", 1e150, "too large for the cosine"),
        ("euclidean", np.nan, "NaN, in column 1"),
        ("euclidean", -np.inf, "infinity"),
        ("euclidean", 1e200, "overflow float64"),
    ],
)
def test_a_bad_query_is_refused_and_spoils_nothing(route, metric, value, message, rng):
    X = rng.normal(size=(200, 2))
    if route == "int16" and metric not in ("cosine", "euclidean"):
        route = "plain"
    model = fitted(X, route, metric=metric)
    with pytest.raises(ValueError, match=message):
        model.kneighbors(np.array([[0, value]]))
    assert_same_neighbors(model.kneighbors(X[:1] + 0.5), [part[:1] for part in model.kneighbors(X + 0.5)])


def test_an_overflowing_neighbour_is_refused(route):
    with pytest.raises(ValueError, match="overflow float64"):
        fitted(np.array([[0], [1e200]]), route).kneighbors(np.zeros((1, 1)), 2)


def test_a_query_among_duplicates_that_no_screen_tells_apart(route, rng):
    X = np.vstack([rng.normal(size=(100, 4)), np.ones((5000, 4))])
    assert_exact(fitted(X, route), X, X[-1:], 5)


def test_threads_share_no_buffers(route, rng):
    X = rng.normal(size=(5000, 8))
    model = fitted(X, route)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda query: model.kneighbors(query, return_distance=False), X[:400, None]))
    assert_array_equal(np.vstack(rows), model.kneighbors(X[:400])[1])


def test_queries_leave_no_trace_in_a_copy_or_a_later_fit(route, rng):
    X, y = rng.normal(size=(300, 3)), np.arange(300) % 7
    model = KNeighborsClassifier(1, algorithm="kd_tree" if route == "tree" else "brute").fit(X, y)
    assert model.algorithm_ == model.algorithm
    before = pickle.dumps(model)
    assert model.predict(X[2:3]) == 2
    assert pickle.dumps(model) == before
    assert copy.deepcopy(model).predict(X[3:4]) == 3
    assert model.fit(X[1:], y[:-1]).predict(X[2:3]) == 1
