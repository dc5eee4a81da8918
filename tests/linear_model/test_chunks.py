"""Fits on Dask collections reach the optimum of the same rows in memory."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml.backends.cluster import Cluster
from fastml.backends.memory import count_bytes
from fastml.linear_model import LinearRegression, LogisticRegression, Ridge, samples
from fastml.linear_model.least_squares import routes
from fastml.linear_model.likelihood import routes as likelihood_routes
from tests.chunking import OTHERWISE, chunked
from tests.linear_model.plain import classification, objective, regression, theta_of

DESCENT = {"solver": "gd", "max_iter": 3, "tol": 0, "learning_rate": 0.01}


def fit_both_ways(model, X, y, weights=None):
    lazy_weights = None if weights is None else chunked(weights, [1, 2])
    return clone(model).fit(chunked(X), chunked(y, OTHERWISE), lazy_weights), clone(model).fit(X, y, weights)


def sorted_by_class(X, y):
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


@pytest.fixture
def replies(cluster, monkeypatch):
    """The bytes that come back to the client in each round trip."""
    sizes, fetch = [], Cluster.fetch

    def counted(self, held):
        sizes.append(count_bytes(values := fetch(self, held)))
        return values

    monkeypatch.setattr(Cluster, "fetch", counted)
    return sizes


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        Ridge([0, 30], fit_intercept=False),
        LinearRegression(**DESCENT),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(300, 4), (7000, 60), (50, 130)], ids=str)
def test_least_squares(model, shape, rng):
    (X, Y), weights = regression(rng, *shape, n_targets=2), rng.random(shape[0])
    X[:, 0], weights[: shape[0] // 3] = np.linspace(0, 3, shape[0]), 0
    if model.solver == "gd":
        X /= 10
    assert_allclose(*map(theta_of, fit_both_ways(model, X, Y, weights)), atol=1e-8)


def test_positive(rng):
    assert_allclose(*map(theta_of, fit_both_ways(Ridge(positive=True), *regression(rng, 300, 9))), atol=1e-12)


def test_chunks_that_lie_far_apart_keep_their_digits(rng):
    X, y = regression(rng, 7000, 60)
    X[:, 0], X[:, 1] = 1.7e9 + np.arange(7000), X[:, 1] + 1e6
    lazy, held = fit_both_ways(LinearRegression(), X, y)
    assert lazy.n_iter_ == 1
    assert_allclose(lazy.coef_, held.coef_, rtol=1e-9)


def test_float32_is_refined(rng):
    X, y = regression(rng, 140_000, 40)
    lazy, held = fit_both_ways(LinearRegression(), X.astype(np.float32), y)
    assert lazy.n_iter_ == 2
    assert_allclose(theta_of(lazy), theta_of(held), rtol=1e-5, strict=True)


@pytest.mark.parametrize("form", ["narrow sparse", "wide sparse", "too wide for a Gram matrix"])
def test_sparse_and_very_wide_chunks(form, rng, monkeypatch):
    X = sparse.random_array((900, 20 if form == "narrow sparse" else 300), density=0.1, format="csr", rng=rng)
    X, y = sparse.hstack([X, np.full((900, 1), 7.0)], "csr"), rng.normal(size=900)
    if form.startswith("too"):
        X = X.toarray()
        monkeypatch.setattr(routes, "MOST_GRAM_COLUMNS", 100)
    lazy, held = fit_both_ways(Ridge(), X, y)
    assert lazy.solver_ == ("cholesky" if form == "narrow sparse" else "sparse_cg")
    assert_allclose(theta_of(lazy), theta_of(held), atol=1e-6)


def test_frames_summaries_and_partial_fit(site, rng):
    X, y = regression(rng, 300, 3)
    X, y = pd.DataFrame(X, columns=list("abc")).assign(twice=lambda frame: 2 * frame.a), pd.Series(y)
    model = LinearRegression().fit(chunked(X[:100]), chunked(y[:100], OTHERWISE))
    model.partial_fit(chunked(X[100:]), chunked(y[100:])).partial_fit(chunked(X), y, sample_weight=0)
    found, expected = pickle.loads(pickle.dumps(model)).summary(), LinearRegression().fit(X, y).summary()
    assert (found.names, found.blanked) == (expected.names, expected.blanked)
    assert_allclose([found.coef, found.std_err], [expected.coef, expected.std_err], rtol=1e-11)
    assert_allclose(model.predict(chunked(X)).compute(), model.predict(X))
    assert model.score(chunked(X), chunked(y)) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"class_weight": "balanced"}, {"class_weight": {0: 0}}, {"l1_ratio": 1, "C": 0.1}, DESCENT],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_logistic_on_rows_sorted_by_class(parameters, n_classes, form, rng):
    (X, y), weights = sorted_by_class(*classification(rng, 600, 5, n_classes)), rng.random(600)
    X = np.column_stack([X, np.full(600, 0.3)])
    model = LogisticRegression(**{"tol": 1e-11} | parameters)
    assert_allclose(*map(theta_of, fit_both_ways(model, form(X), y, weights)), atol=1e-6)


@pytest.mark.parametrize("penalty", [{}, {"l1_ratio": 1}], ids=str)
def test_logistic_on_a_wide_table(penalty, rng):
    X, y = classification(rng, 40, 600)
    X += rng.normal(size=(40, 12)) * np.geomspace(1, 300, 12) @ rng.normal(size=(12, 600))
    lazy, held = fit_both_ways(LogisticRegression(**penalty), X, y)
    assert objective(lazy, X, y, **penalty) == pytest.approx(objective(held, X, y, **penalty), rel=1e-6)


def test_logistic_summary_names_separation(rng):
    X, y = sorted_by_class(*classification(rng, 400, 3))
    X[:, 0] = np.arange(400) > 380
    with pytest.warns(ConvergenceWarning, match="separation"):
        found, expected = (model.summary() for model in fit_both_ways(LogisticRegression(C=np.inf), X, y))
    assert found.blanked == expected.blanked == ["", "separated", "", ""]
    assert_allclose(found.std_err, expected.std_err, rtol=1e-5)


def test_queries_are_lazy(site, rng):
    X, y = sorted_by_class(*classification(rng, 200, 3, 3))
    labels = np.array(["a", "b", "c"])[y]
    model = LogisticRegression().fit(chunked(X), chunked(labels, OTHERWISE))
    for method in model.predict_proba, model.predict_log_proba, model.decision_function:
        answer = method(chunked(X))
        assert isinstance(answer, da.Array)
        assert_allclose(answer.compute(), method(X), strict=True)
    assert_array_equal(model.predict(chunked(X)).compute(), model.predict(X))
    assert model.score(chunked(X), chunked(labels)) == model.score(X, labels)


def test_a_fit_takes_few_trips_and_no_rows_come_back(replies, rng):
    X, y = sorted_by_class(*classification(rng, 100_000, 20))
    lazy, held = fit_both_ways(LinearRegression(), X, y)
    assert_allclose(theta_of(lazy), theta_of(held), atol=1e-12)
    assert len(replies) == 2  # one to open the table, and the pass
    lazy, held = fit_both_ways(LogisticRegression(), X, y)
    assert objective(lazy, X, y) == pytest.approx(objective(held, X, y), rel=1e-6)
    assert len(replies) <= 2 + 12
    assert max(replies) < samples.GLIMPSED_ROWS * X[0].nbytes / 2


def test_a_sample_is_bounded_and_still_only_steers(rng, monkeypatch):
    X, y = sorted_by_class(*classification(rng, 200_000, 10))
    best, sizes, sample = LogisticRegression(tol=1e-10).fit(X, y), [], samples.sample
    monkeypatch.setattr(likelihood_routes, "MOST_SAMPLED_CELLS", 5000)
    monkeypatch.setattr(
        samples, "sample", lambda rows, count, most: sizes.append(count) or sample(rows, count, most)
    )
    model = LogisticRegression().fit(chunked(X), chunked(y))
    assert sizes == [500]
    assert objective(model, X, y) == pytest.approx(objective(best, X, y), rel=1e-6)


@pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression()], ids=str)
def test_a_bad_cell_is_named_as_in_memory(site, model, rng):
    X, y = classification(rng, 30_000, 30)
    X[20_000::2, 7] = np.nan
    with pytest.raises(ValueError, match="NaN, in column 7, row 20000"):
        model.fit(chunked(X), chunked(y, OTHERWISE))
    assert not hasattr(model, "coef_")


def test_one_class_is_refused(rng):
    with pytest.raises(ValueError, match="only one class: 'a'"):
        LogisticRegression().fit(chunked(rng.normal(size=(50, 2))), np.full(50, "a"))


def test_a_dear_sample_is_shared_among_chunks(site, rng, monkeypatch):
    X, y = classification(rng, 120_000, 12, 3)
    weights = 1.0 * (np.arange(len(X)) >= 30_000)
    best, counts, sample = LogisticRegression(tol=1e-10).fit(X, y, weights), [], samples.sample

    def watched(*arguments):
        found, weight = sample(*arguments)
        counts.append(len(found.chunks))
        return found, weight

    monkeypatch.setattr(samples, "sample", watched)
    monkeypatch.setattr("fastml.linear_model.likelihood.objective.SAMPLE_CHUNK_COST", 1)
    model = LogisticRegression().fit(da.from_array(X, (30_000, -1)), y, weights)
    assert counts == [3]
    assert objective(model, X, y, weights) <= objective(best, X, y, weights) * (1 + 1e-6)
