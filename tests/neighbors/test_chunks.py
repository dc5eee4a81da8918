"""A model fitted on a Dask collection, or asked about one, gives the answers that it gives in memory."""

import copy
import os
import pickle

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

import fastml
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, shards
from tests.chunking import OTHERWISE, chunked


@pytest.fixture
def lattice(rng):
    """Duplicates lie in different chunks. The third chunk has 3 rows, and the first only one class."""
    X = rng.integers(0, 4, (300, 3)).astype(float)
    y = np.where(np.arange(300) < 90, "m", rng.choice(["a", "m", "z"], 300))
    return X, y, rng.integers(0, 8, (40, 3)) / 2


def assert_same(found, expected, is_lazy=False):
    if isinstance(expected, tuple | list):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, is_lazy)
        return
    assert isinstance(found, da.Array) == is_lazy
    assert found.dtype == expected.dtype
    found = found.compute() if is_lazy else found
    assert found.shape == expected.shape
    if sparse.issparse(expected):
        assert type(found) is type(expected)
        assert_same(
            [found.indptr, found.indices, found.data], [expected.indptr, expected.indices, expected.data]
        )
    elif expected.dtype == object and isinstance(expected[0], np.ndarray):
        assert_same(list(found), list(expected))
    else:
        assert_array_equal(found, expected)


def assert_answers_alike(model, in_memory, method, queries, **options):
    """For queries in memory, in a collection, and for none."""
    ask, expected = getattr(model, method), getattr(in_memory, method)(queries, **options)
    assert_same(ask(queries, **options), expected)
    assert_same(ask(chunked(queries, OTHERWISE), **options), expected, is_lazy=True)
    assert_same(ask(None, **options), getattr(in_memory, method)(None, **options), is_lazy=True)


def test_searches(site, lattice):
    X, _, queries = lattice
    models = [NearestNeighbors(n_neighbors=7, radius=1).fit(rows) for rows in (chunked(X), X)]
    assert_answers_alike(*models, "kneighbors", queries)
    assert_answers_alike(*models, "kneighbors_graph", queries, mode="distance")
    assert_answers_alike(*models, "radius_neighbors", queries, sort_results=True, return_distance=False)
    assert_answers_alike(*models, "radius_neighbors_graph", queries, mode="distance")


def test_every_option_in_small_batches(lattice, rng, monkeypatch):
    monkeypatch.setattr(shards, "MOST_BATCH_CELLS", 3 * 37)
    X, _, queries = lattice
    model, in_memory = (NearestNeighbors(algorithm="kd_tree").fit(rows) for rows in (chunked(X), X))
    assert model.algorithm_ == "kd_tree"
    for k in [1, 299]:
        assert_answers_alike(model, in_memory, "kneighbors", queries, n_neighbors=k, return_distance=False)
    assert_answers_alike(model, in_memory, "kneighbors_graph", queries)
    assert_answers_alike(model, in_memory, "radius_neighbors", queries, radius=0)
    for points, radii in [(queries, 2 * rng.random(40)), (None, 2 * rng.random(300))]:
        found, expected = (
            each.radius_neighbors(points, radii, sort_results=True) for each in (model, in_memory)
        )
        assert_same(found, expected, is_lazy=points is None)


@pytest.mark.parametrize(
    ("metric", "form"),
    [
        ("cosine", np.float32),
        ("haversine", np.asarray),
        ("hamming", np.int8),
        ("manhattan", sparse.csr_array),
    ],
)
def test_metrics_and_forms(metric, form, lattice):
    X, queries = form(lattice[0][:, :2]), form(lattice[2][:, :2])
    models = [NearestNeighbors(metric=metric).fit(rows) for rows in (chunked(X), X)]
    assert_answers_alike(*models, "kneighbors", queries)


def test_classifier_on_frames_chunked_differently(site, lattice):
    X, queries = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in lattice[::2])
    y = pd.Series(lattice[1])
    model = KNeighborsClassifier(6, weights="distance").fit(chunked(X), chunked(y, OTHERWISE))
    in_memory = clone(model).fit(X, y)
    assert_array_equal(model.classes_, ["a", "m", "z"])
    assert_answers_alike(model, in_memory, "predict", queries)
    assert_answers_alike(model, in_memory, "predict_proba", queries)
    assert model.score(chunked(X), chunked(y)) == in_memory.score(X, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(chunked(queries[["b", "a", "c"]]))


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("weights", ["uniform", lambda distances: 1 / (1 + distances)])
def test_several_outputs_and_cv(kind, weights, lattice, rng):
    X, y, queries = lattice[0], rng.integers(0, 3, (300, 2)), lattice[2]
    model = kind("cv", weights=weights, max_neighbors=8).fit(chunked(X), chunked(y, OTHERWISE))
    in_memory = clone(model).fit(X, y)
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (model, in_memory)), rtol=1e-12)
    assert_answers_alike(model, in_memory, "predict", queries)


def test_cv_and_merging_in_stages_on_a_cluster(cluster, lattice, monkeypatch):
    monkeypatch.setattr("fastml.backends.chunks.MERGED_AT_ONCE", 2)
    X, y = lattice[0], lattice[0].sum(axis=1) + np.arange(300) % 3
    model, in_memory = (KNeighborsRegressor("cv").fit(rows, y) for rows in (chunked(X), X))
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (model, in_memory)), rtol=1e-12)
    assert model.targets_.outputs.size == 0


def test_a_model_in_memory_answers_a_collection_lazily(site, lattice):
    X, y, queries = lattice
    model = KNeighborsClassifier().fit(X, y)
    for method in [model.predict, model.kneighbors, NearestNeighbors().fit(X).radius_neighbors]:
        assert_same(method(chunked(queries)), method(queries), is_lazy=True)


def test_a_lazy_answer_reads_nothing_and_outlives_a_later_fit(lattice):
    X, y, queries = lattice
    model, reads = KNeighborsClassifier().fit(chunked(X), y), []
    watched = da.from_delayed(dask.delayed(lambda: reads.append(1) or queries)(), queries.shape, float)
    expected, answer = model.predict(queries), model.predict(watched)
    model.fit(X[:9], y[:9])
    assert not reads
    assert_same(answer, expected, is_lazy=True)


def test_a_bad_cell_is_named_as_in_memory(site, lattice):
    X, spoiled = lattice[0], lattice[0].copy()
    spoiled[[200, 299], 1] = np.nan
    model = NearestNeighbors().fit(chunked(X))
    for call in [lambda: model.fit(chunked(spoiled)), lambda: model.kneighbors(spoiled)]:
        with pytest.raises(ValueError, match="NaN, in column 1, row 200"):
            call()
    with pytest.raises(ValueError, match=r"(?s)NaN, in column 1, row 50.*from the start of their chunk"):
        model.kneighbors(chunked(spoiled[:299], [150, 149]))[1].compute()
    assert_same(model.kneighbors(X), NearestNeighbors().fit(X).kneighbors(X))


def test_an_overflow_is_refused_only_among_the_merged_neighbours():
    X = np.array([[0], [1], [1e200], [-1e200]])
    model = KNeighborsRegressor(2).fit(chunked(X, [1, 1]), np.arange(4))
    assert model.predict(X[:1]) == 0.5
    with pytest.raises(ValueError, match="overflow float64"):
        model.kneighbors(X[:1], 3)


def test_refusals(lattice):
    X, y, queries = lattice
    with pytest.raises(ValueError, match="'precomputed' cannot be fitted on a Dask"):
        NearestNeighbors(metric="precomputed").fit(chunked(np.eye(9)))
    with pytest.raises(ValueError, match="must be one number"):
        NearestNeighbors().fit(X).radius_neighbors(chunked(queries), np.ones(40))
    with pytest.warns(DataConversionWarning):
        model = KNeighborsClassifier(301).fit(chunked(X), y[:, None])
    with pytest.raises(ValueError, match="n_neighbors <= n_samples_fit"):
        model.predict(chunked(queries))
    mislabelled = da.from_delayed(dask.delayed(X[:, :2]), X.shape, float)
    with pytest.raises(ValueError, match="same columns"):
        model.kneighbors(mislabelled, 1)[0].compute()


def test_it_cannot_be_saved(site, lattice, tmp_path):
    model = NearestNeighbors().fit(chunked(lattice[0]))
    for keep in [pickle.dumps, copy.deepcopy, lambda model: fastml.save(model, tmp_path / "model")]:
        with pytest.raises(TypeError, match="fitted on a Dask collection"):
            keep(model)


@pytest.mark.parametrize("loss", ["closed", "cancelled"])
def test_a_lost_cluster_is_named(cluster, lattice, loss):
    X, _, queries = lattice
    with Client(cluster.scheduler.address, set_as_default=False) as client:
        with client.as_current():
            model = NearestNeighbors().fit(chunked(X))
        client.close() if loss == "closed" else client.cancel(model.index_.chunks.held)
        for points in [queries, chunked(queries), None]:
            with pytest.raises(RuntimeError, match="closed or restarted"):
                model.kneighbors(points)


def test_a_lost_worker_costs_only_time(cluster, lattice):
    X, y, queries = lattice
    model = KNeighborsClassifier().fit(chunked(X), y)
    holder = next(iter(cluster.who_has(model.index_.chunks.held).values()))[0]
    cluster.run(os._exit, 1, workers=[holder], on_error="ignore")
    assert_same(model.predict_proba(queries), clone(model).fit(X, y).predict_proba(queries))
    cluster.wait_for_workers(2)
