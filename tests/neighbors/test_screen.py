"""The screen's bound holds on data made to break it, stays sharp on awkward data, or else gives way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastml.kernels.neighbors.shortlist import empty_lists
from fastml.neighbors import NearestNeighbors
from fastml.neighbors.screen import ScreenedScan, gave_up
from tests.neighbors.plain import SCREENS, all_distances, assert_exact, fitted

each_screen = pytest.mark.parametrize("route", SCREENS)


def assert_boundary_rows_survive(model, X, queries):
    """With the radius at a row's own distance, the bound has no slack but its own."""
    distances = all_distances(X, queries, model.effective_metric_)
    for radii in [distances.min(axis=1), distances.diagonal(), np.median(distances, axis=1)]:
        found = model.radius_neighbors(queries, radii, return_distance=False)
        assert [len(rows) for rows in found] == (distances <= radii[:, None]).sum(axis=1).tolist()


def sift(model, queries, k=10):
    """Each query's survivors, and whether it gave up."""
    sieves = model.index_.route.search(model.index_.metric, queries, empty_lists(len(queries), k))
    return sieves.counts, gave_up(sieves)


@pytest.mark.every_width
@each_screen
@pytest.mark.parametrize("d", [2, 16, 130])
@pytest.mark.parametrize("query_scale", [1, 2, 1024])
def test_rounding_errors_all_along_the_line_between_query_and_row(route, d, query_scale, rng):
    """Every coordinate rounds almost half a step away from the other point's."""
    codes, towards = rng.integers(-100, 100, (30, d)), rng.choice([-1, 1], (30, d))
    X, queries = codes + 0.4999 * towards, codes + (rng.integers(1, 4, (30, 1)) - 0.4999) * towards
    if query_scale > 1:
        queries = query_scale * (100 - 0.4999) * towards
    X[:, 0], queries[:, 0] = 127, 127 * query_scale  # so that the int8 steps are 1 and query_scale
    X = np.vstack([X, -X])  # and the centre is 0
    assert_boundary_rows_survive(fitted(X, route), X, queries)


@each_screen
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    d=st.sampled_from([1, 2, 3, 9, 64]),
    size=st.sampled_from([1, 1e-40, 1e25, 1e-170]),
    offset=st.sampled_from([0, 1, 1e7, 1e15]),
    row_decades=st.sampled_from([0, 1, 12]),
    column_decades=st.sampled_from([0, 3]),
    nudge=st.sampled_from([0, 1e-15, 1e-7, 1e-3, 1, 1e4, 1e20]),
)
def test_generated_extremes(route, metric, seed, d, size, offset, row_decades, column_decades, nudge):
    rng = np.random.default_rng(seed)
    decades = row_decades * rng.uniform(-1, 1, (100, 1)) + column_decades * rng.uniform(-1, 1, d)
    X = size * (rng.normal(size=(100, d)).round(1) * 10**decades + offset)
    queries = X[:20] + nudge * size * rng.normal(size=(20, d))
    model, plain = fitted(X, route, metric=metric), fitted(X, "plain", metric=metric)
    for radii in plain.kneighbors(queries, 50)[0].T[[0, 1, 49]]:
        found, expected = (each.radius_neighbors_graph(queries, radii) for each in (model, plain))
        assert (found != expected).nnz == 0


@each_screen
def test_widest_codes_do_not_overflow(route, rng):
    X = rng.choice([-1.0, 1.0], (6, 1)) * np.ones(1 << 16) + 1e-3 * rng.normal(size=(6, 1 << 16))
    X = np.vstack([X, -X])
    found = fitted(X, route).radius_neighbors(X, 1.0, return_distance=False)
    assert [len(rows) for rows in found] == [6] * 12


def awkward(kind, rng, n=20_000, d=32):
    X = rng.normal(size=(n + 24, d))
    if kind == "clusters":
        X += 30 * rng.normal(size=(20, d))[rng.integers(20, size=len(X))]
    elif kind == "scales":
        X *= np.logspace(0, 6, d)
    elif kind == "outliers":
        X[5], X[100:n:200] = 1e100, 1e4 * X[100:n:200]
    elif kind == "heavy tails":
        X = rng.standard_t(1.5, X.shape)
    elif kind == "constant column":
        X[:, 3] = 1e12
    elif kind == "sorted":
        X[:n, 0] = np.linspace(-300, 0, n)
    elif kind == "shifted queries":
        X[n:] += 1000
    elif kind == "stretched queries":
        X[n:] *= 50
    return X[:n], X[n:]


@pytest.mark.parametrize(
    "kind",
    [
        *["clusters", "scales", "outliers", "heavy tails", "constant column", "sorted"],
        *["shifted queries", "stretched queries"],
    ],
)
def test_stays_sharp(kind, rng):
    X, queries = awkward(kind, rng)
    model = NearestNeighbors(algorithm="brute").fit(X)
    assert model.algorithm_ == "brute"
    assert_exact(model, X, queries, 10)
    assert isinstance(model.index_.route, ScreenedScan)
    survivors, given_up = sift(model, queries)
    assert survivors.mean() < len(X) / 25
    assert given_up.mean() < 0.1


@each_screen
def test_gives_way_early_and_only_for_the_queries_that_need_it(route, rng):
    X = rng.normal(size=(20_000, 16))
    X[::2] = 9
    model, queries = fitted(X, route), X[:20]
    survivors, given_up = sift(model, queries)
    assert given_up.tolist() == [True, False] * 10
    assert survivors.max() < len(X) / 20
    assert_exact(model, X, queries, 10)
