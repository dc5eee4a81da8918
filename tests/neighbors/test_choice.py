"""`algorithm="auto"` goes by the data, not by its number of columns."""

import numpy as np
import pandas as pd
import pytest

from fastml.neighbors import NearestNeighbors
from fastml.neighbors.costs import measuring_all
from tests.neighbors.plain import assert_exact


def generated(kind, rng, n=60_000):
    if kind == "cloud":
        return rng.normal(size=(n, 14))
    if kind == "surface":
        return np.sin(rng.normal(size=(n, 2)) @ rng.normal(size=(2, 60)))
    if kind == "small clusters":
        return np.repeat(rng.normal(size=(n // 100, 40)), 100, axis=0) + 0.01 * rng.normal(size=(n, 40))
    return rng.normal(size=(n, 30)) * np.repeat([1e6, 1], [2, 28])


@pytest.mark.parametrize(
    ("kind", "algorithm"),
    [
        ("cloud", "brute"),
        ("surface", "kd_tree"),
        ("small clusters", "kd_tree"),
        ("two large columns", "kd_tree"),
    ],
)
def test_choice_follows_the_intrinsic_dimension_and_repeats(kind, algorithm, rng):
    X = generated(kind, rng)
    one, three = (NearestNeighbors(n_jobs=n_jobs).fit(X) for n_jobs in (1, 3))
    assert one.algorithm_ == three.algorithm_ == algorithm
    assert one.index_.route.cost == three.index_.route.cost
    assert_exact(one, X, X[:5] * 1.01, 5)


def test_raw_covertype_takes_the_tree(data_file):
    X = pd.read_parquet(data_file("covertype_sample.parquet")).drop(columns="target")
    assert NearestNeighbors().fit(X).algorithm_ == "kd_tree"


@pytest.mark.parametrize("algorithm", ["auto", "brute"])
def test_three_distinct_points_cost_no_more_than_a_plain_scan_or_so(algorithm, rng):
    X = rng.normal(size=(3, 8))[rng.integers(3, size=200_000)]
    model = NearestNeighbors(algorithm=algorithm).fit(X)
    assert_exact(model, X, np.vstack([X[:3], rng.normal(size=(3, 8))]), 10)
    assert model.index_.route.cost < 3 * measuring_all(X)


@pytest.mark.parametrize(
    ("parameters", "algorithm"),
    [({"algorithm": "ball_tree"}, "kd_tree"), ({"algorithm": "kd_tree", "metric": "cosine"}, "brute")],
)
def test_algorithm_says_what_ran(parameters, algorithm):
    assert NearestNeighbors(**parameters).fit(np.eye(4)).algorithm_ == algorithm
