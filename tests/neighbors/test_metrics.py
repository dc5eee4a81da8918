import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import cross_val_predict

from fastml.kernels.neighbors.sphere import locate
from fastml.neighbors import KNeighborsRegressor, NearestNeighbors
from tests.neighbors.plain import all_distances, assert_exact, assert_same_neighbors, fitted, least

UNSCREENED = ["plain", "tree", "sparse"]


def mostly_zeros(rng, n, d=9):
    return rng.integers(-3, 4, (n, d)) * (rng.random((n, d)) < 0.4) * 1.0


@pytest.mark.parametrize(
    ("metric", "route"),
    [
        *((metric, route) for metric in ["manhattan", "chebyshev", "hamming"] for route in UNSCREENED),
        *(("cosine", route) for route in ["plain", "int8", "int16", "sparse"]),
    ],
)
def test_ties_and_all_match_the_plain_form(metric, route, rng):
    for factor in [1, rng.normal(size=9)]:
        X, queries = mostly_zeros(rng, 1200) * factor, mostly_zeros(rng, 40) * factor
        X[7] = queries[3] = 0
        model = fitted(X, route, metric=metric)
        for k in [1, 12, 1200]:
            assert_exact(model, X, queries, k)
        counts = model.radius_neighbors_graph(queries, 1 / 3).sum(axis=1)
        assert_array_equal(np.ravel(counts), (all_distances(X, queries, metric) <= 1 / 3).sum(axis=1))


@pytest.mark.parametrize("route", UNSCREENED)
@pytest.mark.parametrize(
    ("p", "weighted"), [(3, False), (1, True), (2, True), (0.5, False), (1.5, True), (40, False)]
)
def test_minkowski(route, p, weighted, rng):
    X, queries = mostly_zeros(rng, 900) * rng.random((900, 9)), rng.normal(size=(20, 9))
    w = rng.integers(0, 4, 9) if weighted else None
    found = fitted(X, route, p=p, metric_params={"w": w}).kneighbors(queries, 8)
    distances = all_distances(X, queries, "minkowski", p, 1 if w is None else w)
    assert_allclose(found[0], least(distances, 8)[0], rtol=1e-14)
    assert_allclose(found[0], np.take_along_axis(distances, found[1], axis=1), rtol=1e-14)
    assert_same_neighbors(found, fitted(X, "plain", p=p, metric_params={"w": w}).kneighbors(queries, 8))


def test_whole_powers_keep_ties_between_integers():
    distances, rows = NearestNeighbors(p=3).fit([[9.0, 10], [1, 12], [10, 9]]).kneighbors([[0, 0]], 3)
    assert rows.tolist() == [[0, 1, 2]]
    assert np.ptp(distances) == 0


@pytest.mark.parametrize("route", UNSCREENED)
def test_haversine_across_the_poles_and_the_date_line(route, rng):
    X, queries = (rng.uniform(-1, 1, (n, 2)) * [np.pi / 2, np.pi] for n in (800, 30))
    queries[:3] = [np.pi / 2, 0], [0, np.pi], X[5]
    model, distances = fitted(X, route, metric="haversine"), haversine_distances(queries, X)
    for k in [5, 800]:
        found, expected = model.kneighbors(queries, k), least(distances, k)
        assert_array_equal(found[1], expected[1])
        assert_allclose(found[0], expected[0], rtol=1e-12)
    for count in [10, 700]:
        assert {len(rows) for rows in model.radius_neighbors(queries, found[0][:, count - 1])[1]} == {count}
    assert not model.kneighbors(X, 1)[0].any()
    assert_array_equal(model.kneighbors()[1], model.kneighbors(X, 6)[1][:, 1:])


@pytest.mark.every_width
def test_haversine_of_angles_many_turns_round(rng):
    angles = rng.normal(size=(2000, 2)) * 10 ** rng.uniform(-3, 7, (2000, 1))
    (latitude, longitude), points = angles.T, np.empty((2000, 3))
    locate(angles, points)
    expected = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
    assert_allclose(points.T, expected, rtol=1e-15)
    with pytest.raises(ValueError, match="too large for an angle"):
        NearestNeighbors(metric="haversine").fit(angles * 1e3)


def test_cosine_of_zero_equal_and_extreme_rows(rng):
    direction = rng.normal(size=5)
    X = np.outer([0, 1, -1, 2.0**400, 2.0**-400], direction)
    model = NearestNeighbors(metric="cosine").fit(X)
    distances, rows = model.kneighbors(X)
    assert_same_neighbors((distances[0], rows[0]), (np.ones(5), np.arange(5)))
    assert_same_neighbors((distances[1], rows[1]), (np.array([0.0, 0, 0, 1, 2]), np.array([1, 3, 4, 0, 2])))
    assert_allclose(distances[3:], [[0, 0, 0, 1, 2]] * 2, atol=1e-15)
    with pytest.raises(ValueError, match="too large for the cosine"):
        model.kneighbors(X * 1e30)


def test_precomputed_matrix(rng):
    X, queries = mostly_zeros(rng, 70), mostly_zeros(rng, 9)
    direct = NearestNeighbors(radius=4).fit(X)
    given = NearestNeighbors(radius=4, metric="precomputed").fit(all_distances(X, X))
    for points, distances in [(None, None), (queries, all_distances(X, queries))]:
        assert_same_neighbors(given.kneighbors(distances), direct.kneighbors(points))
        assert_array_equal(
            given.radius_neighbors_graph(distances).indices, direct.radius_neighbors_graph(points).indices
        )


def test_cross_validation_cuts_a_precomputed_matrix_both_ways(rng):
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    given = cross_val_predict(KNeighborsRegressor(metric="precomputed"), all_distances(X, X), y)
    assert_array_equal(given, cross_val_predict(KNeighborsRegressor(), X, y))


@pytest.mark.parametrize("k", [6, 600])
def test_precomputed_graph_counts_its_stored_zeros_and_nothing_else(k, rng):
    direct = NearestNeighbors(n_neighbors=k).fit(mostly_zeros(rng, 700, 3))
    graph = direct.kneighbors_graph(mode="distance")
    given = NearestNeighbors(n_neighbors=k, metric="precomputed").fit(graph)
    for queries in [None, graph, graph.tocoo()]:
        assert_same_neighbors(given.kneighbors(queries), direct.kneighbors())
    for queries in [graph, sparse.csr_array((1, 700))]:
        with pytest.raises(ValueError, match=f"{k + 1} neighbors per samples are required"):
            given.kneighbors(queries, k + 1)
    with pytest.raises(TypeError, match="'dok' format"):
        given.kneighbors(graph[:1].todok())


def test_sparse_and_dense_mix(rng):
    X, queries = mostly_zeros(rng, 200), mostly_zeros(rng, 70)
    for rows in [X, sparse.csc_matrix(X), sparse.coo_array(X.astype(int))]:
        for points in [queries, sparse.csr_array(queries.astype(np.float32))]:
            assert_same_neighbors(
                NearestNeighbors().fit(rows).kneighbors(points), least(all_distances(X, queries), 5)
            )


def test_sparse_rows_with_a_hundred_million_columns(rng):
    X = mostly_zeros(rng, 100)
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 12_000_000, narrow.indptr), shape=(100, 10**8))
    assert_same_neighbors(NearestNeighbors().fit(wide).kneighbors(wide), least(all_distances(X, X), 5))


@pytest.mark.parametrize(
    ("parameters", "name", "effective"),
    [
        ({}, "euclidean", {}),
        ({"p": 1}, "manhattan", {}),
        ({"metric_params": {"p": np.inf}}, "chebyshev", {}),
        ({"p": 3}, "minkowski", {"p": 3, "w": None}),
        ({"metric": "l1", "p": 3}, "l1", {}),
    ],
)
def test_effective_metric(parameters, name, effective):
    model = NearestNeighbors(**parameters).fit(np.eye(3))
    assert (model.effective_metric_, model.effective_metric_params_) == (name, effective)


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"metric": "mahalanobis"}, np.eye(3), "'metric' parameter.*Got 'mahalanobis'"),
        ({"metric": max}, np.eye(3), "'metric' parameter"),
        ({"metric": "cosine", "metric_params": {"w": [1, 1, 1]}}, np.eye(3), r"metric_params \['w'\]"),
        ({"metric_params": {"w": [1, 1]}}, np.eye(3), "3 finite, non-negative weights"),
        ({"metric_params": {"w": [1, -1, 1]}}, np.eye(3), "3 finite, non-negative weights"),
        ({"p": np.inf, "metric_params": {"w": [1, 1, 1]}}, np.eye(3), "'w' with p=inf"),
        ({"p": 3, "metric_params": {"p": 1}}, np.eye(3), "contradicts"),
        ({"p": None}, np.eye(3), "'p' parameter"),
        ({"metric": "haversine"}, np.eye(3), "latitude and longitude"),
        ({"metric": "precomputed"}, np.eye(3, 2), "must be square"),
        ({"metric": "precomputed"}, -np.eye(3), "Negative values"),
    ],
)
def test_refusals(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**parameters).fit(X)
