"""Every route gives the reference's bits."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED
from fastml.neighbors import NearestNeighbors
from tests.neighbors.plain import (
    ROUTES,
    SCREENS,
    all_distances,
    assert_exact,
    assert_same_neighbors,
    fitted,
    least,
)

each_route = pytest.mark.parametrize("route", ROUTES)
with_sparse = pytest.mark.parametrize("route", [*ROUTES, "sparse"])


@pytest.mark.every_width
@with_sparse
def test_sizes_around_the_vectors_tiles_and_leaves(route, rng):
    for n, d in product([1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 700], [1, 3, 8, 9, 21]):
        X, queries = rng.normal(size=(n, d)), rng.normal(size=(rng.choice([1, 5, 6, 7, 33]), d))
        model = fitted(X, route)
        for k in {1, min(n, 8), min(n, 9), n}:
            assert_exact(model, X, queries, k)


@each_route
@pytest.mark.parametrize("layout", ["float32", "uint8", "fortran"])
def test_other_dtypes_and_orders_are_read_in_place(route, layout, rng):
    X = rng.random((900, 11)) * 255
    X = np.asfortranarray(X) if layout == "fortran" else X.astype(layout)
    X.flags.writeable = False
    model = fitted(X, route)
    assert_exact(model, X, rng.random((20, 11)) * 255, 5)
    assert np.shares_memory(model.index_.X, X) == (layout != "fortran" or route not in SCREENS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_sparse_table_is_scanned_as_dense(dtype, rng):
    X = (rng.normal(size=(90, 20)) * (rng.random((90, 20)) < 0.2)).astype(dtype)
    found = NearestNeighbors().fit(sparse.csr_array(X)).kneighbors(sparse.csr_array(X[:9]))
    assert_same_neighbors(found, least(all_distances(X, X[:9]), 5))


@pytest.mark.parametrize("dtype", [bool, np.float16, ">f8", np.longdouble])
def test_dtypes_that_kernels_cannot_read(dtype, rng):
    X = rng.integers(0, 2, (60, 12)).astype(dtype)[:, ::2]
    assert_exact(NearestNeighbors().fit(X), X, X[:9], 5)


@with_sparse
@pytest.mark.parametrize("k", [1, 10, 100, MOST_KEPT_SORTED, MOST_KEPT_SORTED + 1])
def test_a_lattice_with_duplicates_has_one_order(route, k, rng):
    X, queries = rng.integers(0, 4, (3000, 4)).astype(float), rng.integers(0, 8, (150, 4)) / 2
    model, expected = fitted(X, route), least(all_distances(X, queries), k)
    for n_jobs, batch in [(1, 150), (2, 150), (3, 70), (2, 1)]:
        model.n_jobs = n_jobs
        parts = [model.kneighbors(queries[start : start + batch], k) for start in range(0, 150, batch)]
        assert_same_neighbors([np.vstack(part) for part in zip(*parts, strict=True)], expected)


@each_route
@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize(("dtype", "shift"), [(np.float32, 1e5), (np.float64, 1e9)])
@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_grids_far_from_the_origin(route, d, dtype, shift, signs, rng):
    X = (rng.integers(0, 10, (2000, d)) + shift * rng.choice(signs, (2000, 1))).astype(dtype)
    model = fitted(X, route)
    assert_exact(model, X, X[:40], 10)
    assert not model.kneighbors(X, 1)[0].any()


@with_sparse
def test_float32_whose_squares_overflow_float32(route, rng):
    X = (1e25 * rng.normal(size=(500, 5))).astype(np.float32)
    assert_exact(fitted(X, route), X, X[:20] * np.float32(1.1), 4)


@with_sparse
def test_distances_that_overflow_float64_are_refused_only_among_the_neighbours(route, rng):
    X = np.vstack([rng.normal(size=(99, 3)), [[1e200, 0, -1e308]]])
    model = fitted(X, route)
    assert_exact(model, X[:99], X[:9], 99)
    with pytest.raises(ValueError, match="overflow float64"):
        model.kneighbors(X[:9], 100)


@with_sparse
def test_no_row_is_its_own_neighbour_but_its_duplicates_are(route, rng):
    X = rng.integers(0, 5, (400, 2)).astype(float)
    distances = all_distances(X, X) + np.diag(np.full(400, np.inf))
    for k in [1, 5, 399]:
        assert_same_neighbors(fitted(X, route).kneighbors(n_neighbors=k), least(distances, k))


@with_sparse
@pytest.mark.parametrize("radius", [0, 1, np.sqrt(3), 3, np.inf, "one each"])
def test_radius_takes_in_its_boundary_and_sorts(route, radius, rng):
    X = rng.integers(0, 7, (1500, 3)).astype(float)
    model = fitted(X, route)
    for queries, points in [(X[:50] + np.eye(50, 3), X[:50] + np.eye(50, 3)), (None, X)]:
        radii = 5 * rng.random(len(points)) if radius == "one each" else radius
        distances, rows = least(all_distances(X, points), len(X))
        inside = distances <= np.reshape(radii, (-1, 1))
        if queries is None:
            inside &= rows != np.arange(len(X))[:, None]
        by_row = model.radius_neighbors(queries, radii, return_distance=False)
        found = model.radius_neighbors(queries, radii, sort_results=True)
        assert all(map(np.array_equal, by_row, map(np.sort, found[1])))
        assert_array_equal([len(line) for line in found[1]], inside.sum(axis=1))
        assert_same_neighbors([np.concatenate(part) for part in found], (distances[inside], rows[inside]))


@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 1500),
    d=st.integers(1, 40),
    k=st.integers(1, 40),
    digits=st.integers(0, 3),
    density=st.sampled_from([0.05, 0.5, 1]),
)
def test_all_routes_agree_on_generated_tables(seed, n, d, k, digits, density):
    rng = np.random.default_rng(seed)
    points = rng.standard_t(2, (n + 10, d)).round(digits) * (rng.random((n + 10, d)) < density)
    X, queries = points[:n], points[-13:]
    for route in [*ROUTES, "sparse"]:
        assert_exact(fitted(X, route), X, queries, min(k, n))


def test_tree_is_the_same_for_any_number_of_threads(rng):
    X = rng.normal(size=(150_000, 4))
    one, three = (fitted(X, "tree", n_jobs=n_jobs).index_.route.nodes for n_jobs in (1, 3))
    for first, second in zip(one, three, strict=True):
        assert_array_equal(first, second)


@pytest.mark.parametrize("leaf_size", [1, 100, 10**30])
def test_tree_on_values_that_no_cut_halves(leaf_size):
    X = np.concatenate([1.2 ** np.arange(1500), np.zeros(1500)])[:, None]
    assert_exact(fitted(X, "tree", leaf_size=leaf_size), X, X[::50], 7)
