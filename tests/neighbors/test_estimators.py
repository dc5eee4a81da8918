import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastml.reference.neighbors import predict_neighbors
from tests.neighbors.plain import ROUTES, assert_exact, fitted


def adaptive_kernel(distances):
    return np.exp(-distances / distances[:, -1:].clip(1e-9))


each_weighting = pytest.mark.parametrize("weights", ["uniform", "distance", adaptive_kernel])


@parametrize_with_checks(
    [
        NearestNeighbors(),
        KNeighborsClassifier(),
        KNeighborsClassifier("cv", weights="distance"),
        KNeighborsRegressor(),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("k", [1, 2, 6])
def test_votes_are_the_references_ties_included(k, rng):
    X, y = rng.integers(0, 6, (500, 3)).astype(float), rng.choice(["ça", "б", "犬", "a"], 500)
    assert_array_equal(KNeighborsClassifier(k).fit(X, y).predict(X), predict_neighbors(X, y, X, k))


def test_negative_weights_count_against_their_class(rng):
    X, y = rng.normal(size=(300, 4)), rng.integers(0, 4, 300)
    model = KNeighborsClassifier(8, weights=lambda distances: 1 - distances).fit(X, y)
    distances, rows = model.kneighbors()
    tallies = [np.bincount(y[line], 1 - gaps, 4) for gaps, line in zip(distances, rows, strict=True)]
    assert_array_equal(model.predict(None), np.argmax(tallies, axis=1))


@each_weighting
@pytest.mark.parametrize("shape", [(), (3,)])
def test_predictions_are_scikit_learns(weights, shape, rng):
    X, queries, y = rng.normal(size=(300, 4)), rng.normal(size=(3000, 4)), rng.integers(0, 4, (300, *shape))
    queries[:5] = X[:5]
    for points in [queries, None]:
        for ours in [KNeighborsRegressor(6, weights=weights), KNeighborsClassifier(6, weights=weights)]:
            other = getattr(theirs, type(ours).__name__)(6, weights=weights).fit(X, y)
            assert_allclose(ours.fit(X, y).predict(points), other.predict(points), rtol=1e-9)
        assert_allclose(ours.predict_proba(points), other.predict_proba(points), rtol=1e-9)


@each_weighting
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("kind", "score"), [(KNeighborsClassifier, accuracy_score), (KNeighborsRegressor, r2_score)]
)
def test_cv_curve_is_that_of_refitting_without_each_row(weights, shape, kind, score, rng):
    X = rng.integers(0, 6, (40, 2)).astype(float)
    y = (X[:, 0] + 2 * rng.normal(size=(*shape, 40)) > 2.5).T.astype(int)
    model = kind("cv", weights=weights, max_neighbors=5).fit(X, y)
    expected = [
        score(y, cross_val_predict(kind(k, weights=weights), X, y, cv=LeaveOneOut())) for k in range(1, 6)
    ]
    assert_array_equal(model.cv_results_["param_n_neighbors"], range(1, 6))
    assert_allclose(model.cv_results_["mean_test_score"], expected, atol=1e-14)
    assert model.n_neighbors_ == 1 + np.argmax(model.cv_results_["mean_test_score"])
    assert_array_equal(model.predict(X), kind(model.n_neighbors_, weights=weights).fit(X, y).predict(X))


def test_cv_has_the_same_bits_on_any_threads_and_leaves_no_trace_in_a_later_fit(rng):
    X, y = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    one, three = (KNeighborsRegressor("cv", n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.cv_results_["mean_test_score"], three.cv_results_["mean_test_score"])
    assert_allclose(one.cv_results_["mean_test_score"].max(), one.score(None, y), rtol=1e-10)
    assert not hasattr(one.set_params(n_neighbors=3).fit(X, y), "cv_results_")


@pytest.mark.parametrize("units", [[1e170], [1e-170], [1e307], [1e-300, 1e300]])
def test_cv_does_not_depend_on_the_unit_of_the_targets(units, rng):
    X = rng.normal(size=(300, 2))
    y = X[:, : len(units)] + rng.normal(size=(300, len(units)))
    plain, scaled = (KNeighborsRegressor("cv").fit(X, targets) for targets in (y, y * units))
    assert scaled.n_neighbors_ == plain.n_neighbors_ > 1
    assert_allclose(scaled.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"], rtol=1e-10)


def test_n_neighbors_can_change_without_a_new_fit(rng):
    X, y = rng.normal(size=(50, 2)), rng.normal(size=50)
    assert_array_equal(KNeighborsRegressor(7).fit(X, y).set_params(n_neighbors=1).predict(X), y)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"n_neighbors": "cv"}, "Fit again"), ({"weights": "distanse"}, "'weights' parameter")],
)
def test_a_change_that_cannot_be_honoured_without_a_new_fit_is_refused(change, message):
    model = KNeighborsClassifier(2).fit(np.eye(3), [1, 2, 3])
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).predict(np.eye(3))


@pytest.mark.parametrize("unit", [2.0**-1020, 2.0**-990, 2.0**1000])
def test_distance_weights_do_not_depend_on_the_unit(unit, rng):
    X, y = rng.integers(0, 50, (100, 2)).astype(float), 1e12 * rng.normal(size=100)
    model = KNeighborsRegressor(weights="distance", p=1)
    assert_array_equal(model.fit(X * unit, y).predict(None), model.fit(X, y).predict(None))


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs_are_scikit_learns(mode, method, rng):
    X = rng.normal(size=(200, 3))
    for points, interface in [(None, "sparray"), (X[:30] + 0.1, "spmatrix")]:
        with sklearn.config_context(sparse_interface=interface):
            ours, other = (
                getattr(kind().fit(X), method)(points, mode=mode)
                for kind in (NearestNeighbors, theirs.NearestNeighbors)
            )
        assert type(ours) is type(other)
        assert_allclose(ours.toarray(), other.toarray())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kneighbors(np.eye(4), 5), "n_neighbors <= n_samples_fit, but n_neighbors = 5"),
        (lambda model: model.kneighbors(None, 4), "n_neighbors < n_samples_fit"),
        (lambda model: model.kneighbors(None, 0), "n_neighbors > 0"),
        (lambda model: model.kneighbors(np.eye(3)), "X has 3 features"),
        (lambda model: model.kneighbors_graph(mode="weights"), "Unsupported mode"),
        (lambda model: model.radius_neighbors(radius=-1), "radius must be"),
        (lambda model: model.radius_neighbors(radius=np.nan), "radius must be"),
        (lambda model: model.radius_neighbors(radius=[1, 2]), "one for each query"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(NearestNeighbors(n_neighbors=2).fit(np.eye(4)))


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_last_cell_is_named_and_spoils_nothing(form, value, name, rng):
    X = rng.normal(size=(5001, 3))
    model, spoiled = NearestNeighbors(metric="chebyshev").fit(X), X.copy()
    spoiled[-1, -1] = value
    for method in [model.fit, model.kneighbors, model.radius_neighbors]:
        with pytest.raises(ValueError, match=f"{name}.* column 2, row 5000"):
            method(form(spoiled))
    assert_exact(model, X, X[-3:], 5)


@pytest.mark.parametrize("route", ["plain", "int8", "int16"])
@pytest.mark.parametrize("k", [5, 300])
def test_training_rows_spoiled_after_the_fit_are_named(route, k, rng):
    X = rng.normal(size=(1000, 4))
    model = fitted(X, route)
    X[:] = np.nan
    for queries in [None, np.ones((3, 4))]:
        with pytest.raises(ValueError, match="contains NaN"):
            model.kneighbors(queries, k)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
@pytest.mark.parametrize("route", ROUTES)
def test_reshaping_the_training_rows_in_place_changes_nothing(route, rng):
    X = rng.normal(size=(1000, 4))
    model, original = fitted(X, route), X.copy()
    X.shape = 2000, 2
    assert_exact(model, original, original[:9], 5)


@pytest.mark.parametrize("weights", [np.zeros_like, lambda d: d[:, :1], lambda d: d + np.inf])
def test_bad_weights_from_a_function(weights):
    with pytest.raises(ValueError, match="'weights'"):
        KNeighborsRegressor(2, weights=weights).fit(np.eye(3), [1, 2, 3]).predict(np.eye(3))


@pytest.mark.parametrize("route", [*ROUTES, "sparse"])
def test_a_mapped_model_serves_four_threads(route, tmp_path, rng):
    X = rng.normal(size=(2000, 5))
    joblib.dump(fitted(X, route), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda queries: assert_exact(model, X, queries, 5), np.split(X[:400], 4)))


def peak_bytes(call):
    """Of a second call, so that compiling does not count."""
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("parameters", "d", "order", "n_queries"),
    [
        ({}, 3, "C", 200_000),
        ({}, 12, "C", 20),
        ({"algorithm": "kd_tree"}, 20, "F", 20),
        ({"algorithm": "brute"}, 20, "F", 20),
        ({"metric": "haversine"}, 2, "C", 20),
    ],
)
def test_memory_is_bounded_by_the_training_rows(parameters, d, order, n_queries, rng):
    X, y = np.asarray(rng.normal(size=(200_000, d)), order=order), np.zeros(200_000, np.int8)
    model = KNeighborsClassifier(20, n_jobs=1, **parameters)
    assert peak_bytes(lambda: model.fit(X, y).predict(X[:n_queries])) < 1.5 * X.nbytes + 16 * len(X)


def test_long_lists_take_a_few_megabytes_a_thread(rng):
    X = rng.normal(size=(20_000, 4))
    model = KNeighborsClassifier(5000, n_jobs=1).fit(X, X[:, 0] > 0)
    assert peak_bytes(lambda: model.predict(X[:200])) < 5e6


def test_a_radius_search_holds_no_distances_that_were_not_asked_for(rng):
    X = rng.normal(size=(4000, 3))
    model = NearestNeighbors(radius=np.inf, n_jobs=1).fit(X)
    result_bytes = 1000 * len(X) * 8
    assert peak_bytes(lambda: model.radius_neighbors(X[:1000], return_distance=False)) < 1.5 * result_bytes


def test_a_slow_metric_gets_smaller_blocks_so_that_ctrl_c_is_heard(rng):
    X = rng.normal(size=(200_000, 30))
    quick, slow = (fitted(X, "plain", p=p).index_.blocks(None, 5, 1)[0].stop for p in (2, 1.5))
    assert slow < quick / 10


def test_renamed_classes_are_predicted():
    X = np.arange(12.0)[:, None]
    model = KNeighborsClassifier(1).fit(X, np.arange(12) // 6)
    model.classes_ = np.array(["low", "high"])
    assert model.predict(X[[0, 11]]).tolist() == ["low", "high"]


def test_each_output_keeps_its_own_kind_of_label():
    X, y = np.arange(4.0)[:, None], np.array([[0, 1], [0, 1], [1, 0], [1, 0]])
    model = KNeighborsClassifier(1).fit(X, y)
    model.classes_[1] = np.array(["no", "yes"])
    assert model.predict(X[[0, 3]]).tolist() == [[0, "yes"], [1, "no"]]
