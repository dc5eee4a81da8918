"""Neighbours: the loop over pairwise distances, and a whole fit and prediction."""

from functools import partial

import numpy as np
import pytest

from bench.data import blobs
from bench.workload import estimator
from bench.workloads.neighbors import normal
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
