"""Gradient epochs, whole fits and predictions of the linear models, each beside its peers."""

from functools import cache

import numpy as np
import pytest

from bench.data import correlated
from bench.workload import fitting
from bench.workloads import linear
from fastml.reference import linear as reference

problem = cache(correlated)
# scikit-learn has no batch gradient descent. An epoch of its stochastic one does the same arithmetic.
STOCHASTIC = {
    "penalty": None,
    "learning_rate": "constant",
    "eta0": 1e-4,
    "max_iter": linear.EPOCHS,
    "tol": None,
    "shuffle": False,
}
EPOCHS = {
    "number": {
        "fastml": fitting("fastml.LinearRegression", **linear.DESCENT),
        "reference": linear.reference_descent(reference.train_linear),
        "scikit-learn": fitting("sklearn.linear_model.SGDRegressor", **STOCHASTIC),
    },
    "label": {
        "fastml": fitting("fastml.LogisticRegression", C=np.inf, **linear.DESCENT),
        "reference": linear.reference_descent(reference.train_logistic),
        "scikit-learn": fitting("sklearn.linear_model.SGDClassifier", loss="log_loss", **STOCHASTIC),
    },
}
FITS = {"number": linear.LEAST_SQUARES, "label": linear.LOGISTIC}
LOSSES = {"number": linear.squared_error, "label": linear.logistic_objective}

both_targets = pytest.mark.parametrize("target", ["number", "label"])
both_libraries = pytest.mark.parametrize("contender", ["fastml", "scikit-learn"])


@both_targets
@pytest.mark.parametrize("contender", ["fastml", "reference", "scikit-learn"])
def test_gradient_epochs(benchmark, target, contender):
    benchmark.group = f"linear: 50 gradient epochs, 200k x 20, {target}s"
    X, y = problem(200_000, 20, target)
    model = benchmark.pedantic(EPOCHS[target][contender](X, y), rounds=2, warmup_rounds=1)
    assert LOSSES[target](model, X, y) < LOSSES[target](EPOCHS[target]["reference"](X, y)(), X, y) * (
        1 + 1e-9
    )


@both_targets
@both_libraries
@pytest.mark.parametrize("shape", [(100, 5), (200_000, 50)], ids=str)
def test_fit(benchmark, target, contender, shape):
    benchmark.group = f"linear: fit, {shape[0]} x {shape[1]}, {target}s"
    X, y = problem(*shape, target)
    model = benchmark.pedantic(
        FITS[target][contender](X, y), rounds=3 if shape[0] > 100 else 200, warmup_rounds=1
    )
    assert LOSSES[target](model, X, y) == pytest.approx(
        LOSSES[target](FITS[target]["fastml"](X, y)(), X, y), 1e-5
    )


@both_libraries
@pytest.mark.parametrize("n_rows", [1, 200_000])
def test_predict_proba(benchmark, contender, n_rows):
    benchmark.group = f"linear: predict_proba, {n_rows} x 50"
    X, y = problem(200_000, 50, "label")
    model = linear.LOGISTIC[contender](X[:2000], y[:2000])()
    model.predict_proba(X[:n_rows])
    assert np.allclose(
        benchmark(model.predict_proba, X[:n_rows])[:, 1],
        reference.predict_logistic(np.append(model.intercept_, model.coef_), X[:n_rows]),
    )
