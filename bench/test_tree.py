"""Trees beside the reference and scikit-learn: the search for one split, whole fits, and predictions."""

from functools import cache, partial

import numpy as np
import pytest

from bench.data import blobs
from bench.workload import estimator
from fastml.reference.tree import grow_tree, predict_tree

LIBRARIES = {"fastml": "fastml.tree", "scikit-learn": "sklearn.tree"}
CONTENDERS = [*LIBRARIES, "reference"]
table = cache(blobs)


def fit(contender, X, y, max_depth):
    """Returns the fitted tree's way to predict."""
    if contender == "reference":
        return partial(predict_tree, grow_tree(X, y, "entropy", max_depth=max_depth))
    path = f"{LIBRARIES[contender]}.DecisionTreeClassifier"
    model = estimator(path, criterion="entropy", max_depth=max_depth, random_state=0)
    return model.fit(X, y).predict


def assert_as_accurate_as_fastml(predict, X, y, max_depth):
    """Not the same labels: scikit-learn draws lots among splits that tie."""
    expected = np.mean(fit("fastml", X, y, max_depth)(X) == y)
    assert np.mean(predict(X) == y) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize(
    ("job", "n_rows", "max_depth"), [("split search", 100_000, 1), ("fit", 20_000, 10), ("fit", 100, 10)]
)
def test_fit(benchmark, contender, job, n_rows, max_depth):
    benchmark.group = f"tree: {job}, blobs {n_rows} x 28, depth {max_depth}"
    X, y = table(n_rows, 28)
    predict = benchmark(fit, contender, X, y, max_depth)
    assert_as_accurate_as_fastml(predict, X, y, max_depth)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("n_rows", [20_000, 1])
def test_predict(benchmark, contender, n_rows):
    benchmark.group = f"tree: predict {n_rows} rows, depth 10"
    X, y = table(20_000, 28)
    predict = fit(contender, X, y, 10)
    benchmark(predict, X[:n_rows])
    assert_as_accurate_as_fastml(predict, X, y, 10)


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize(
    ("n_rows", "max_depth"), [(1_000_000, 8), (1_000_000, None), (100_000, 10), (10_000, 10)]
)
def test_bins(benchmark, max_bins, n_rows, max_depth):
    benchmark.group = f"tree: bins, blobs {n_rows} x 28, depth {max_depth}"
    X, y = table(n_rows, 28)
    settings = {"criterion": "entropy", "max_depth": max_depth, "max_bins": max_bins}
    model = estimator("fastml.tree.DecisionTreeClassifier", **settings)
    benchmark.pedantic(model.fit, (X, y), rounds=3)
    assert model.score(X, y) > 0.7
