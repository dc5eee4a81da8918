"""Neighbours: the loop over pairwise distances, whole calls, their floor, and the peak of memory."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from bench.data import blobs
from bench.workload import estimator
from bench.workloads.neighbors import FASTML, normal, pykdtree, table
from fastml import NearestNeighbors
from fastml.kernels.neighbors.ranking import ranked_scan, scratch_for
from fastml.reference.neighbors import nearest_neighbors, predict_neighbors

PACKAGES = {"fastml": "fastml", "scikit-learn": "sklearn"}
each_contender = pytest.mark.parametrize("contender", [*PACKAGES, "reference"])


@pytest.mark.benchmark(group="neighbors: pairwise distances, 20k x 64, 200 queries")
@each_contender
def test_pairwise_distances(benchmark, contender):
    X, queries, k = normal(20_000, 64, 200)
    if contender == "reference":
        search = partial(nearest_neighbors, X, queries, k)
    else:
        model = estimator(f"{PACKAGES[contender]}.neighbors.NearestNeighbors", algorithm="brute").fit(X)
        search = partial(model.kneighbors, queries, k)
    np.testing.assert_array_equal(search()[1][:20], nearest_neighbors(X, queries[:20], k)[1])
    benchmark(search)


@pytest.mark.benchmark(group="neighbors: fit and predict, blobs 20k x 20, 500 queries")
@each_contender
def test_fit_and_predict(benchmark, contender):
    points, labels = blobs(20_500, 20)
    X, y, queries = points[500:], labels[500:], points[:500]

    def predict():
        if contender == "reference":
            return predict_neighbors(X, y, queries, 5)
        return estimator(f"{PACKAGES[contender]}.neighbors.KNeighborsClassifier").fit(X, y).predict(queries)

    np.testing.assert_array_equal(predict()[:50], predict_neighbors(X, y, queries[:50], 5))
    benchmark(predict)


@pytest.mark.parametrize("contender", ["fastml", "floor", "pykdtree"])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", ["penguins", "credit_g"])
def test_small_tables(benchmark, name, scaled, contender):
    """The floor is the scan's one compiled call and its arrays, with no fit and no checks."""
    X, queries, k = table(name, scaled)
    benchmark.group = f"neighbors: {name}, {'scaled' if scaled else 'raw'}"
    if contender == "floor":
        shape = len(queries), k
        benchmark(
            lambda: ranked_scan(X, queries, k, np.empty(shape), np.empty(shape, int), scratch_for(X, k))
        )
    else:
        indexer = FASTML.get(contender, pykdtree)
        benchmark(lambda: indexer(X, k)(queries))


@pytest.mark.benchmark(group="neighbors: fit and 20k queries, with the peak of memory")
@pytest.mark.parametrize(
    ("n", "d", "dtype", "metric"),
    [
        (50_000, 128, "float32", "euclidean"),
        (200_000, 16, "float32", "euclidean"),
        (1_000_000, 3, "float32", "euclidean"),
        (1_000_000, 2, "float64", "haversine"),
        (1_000_000, 2, "float32", "haversine"),
    ],
)
def test_peak_memory(benchmark, capsys, n, d, dtype, metric):
    """Beyond the input and the result. Kernels cannot allocate, so NumPy's arrays are all there is."""
    X, queries, k = normal(n, d, 20_000)
    X = X.astype(dtype)

    def search():
        return NearestNeighbors(n_neighbors=k, metric=metric).fit(X).kneighbors(queries)

    benchmark.pedantic(search, warmup_rounds=1)
    tracemalloc.start()
    result_bytes = sum(array.nbytes for array in search())
    peak = benchmark.extra_info["peak bytes"] = tracemalloc.get_traced_memory()[1] - result_bytes
    tracemalloc.stop()
    with capsys.disabled():
        share = peak / (1.5 * X.nbytes + 16 * n)
        print(
            f"\n{n} x {d} {dtype}, {metric}: {peak / X.nbytes:.2f} X, {share:.0%} of 1.5 X + 16 bytes a row"
        )
