"""Least squares, logistic regression and the textbook's gradient descent."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy import special

from bench.data import correlated, frame, table, words
from bench.workload import Contender, Workload, estimator, fitting
from fastml.reference import linear as reference

RATE, EPOCHS = 0.02, 50


def scores(model: Any, X: Any) -> np.ndarray:
    """From the coefficients in float64, so that no library's own rounding or conventions judge it."""
    return X @ np.atleast_2d(model.coef_).astype(np.float64).T + np.ravel(model.intercept_)


def squared_error(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return np.mean((scores(model, X)[:, 0] - y) ** 2)


def logistic_objective(model: Any, X: Any, y: np.ndarray, alpha: float = 1) -> float:
    z = scores(model, X)
    logs = special.log_softmax(np.hstack([0 * z, z]) if z.shape[1] == 1 else z, axis=1)
    own = logs[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
    return (alpha * np.square(model.coef_).sum() / 2 - own.sum()) / len(y)


def reference_descent(train: Callable) -> Contender:
    def fit(X: np.ndarray, y: np.ndarray) -> SimpleNamespace:
        theta = train(X, y, RATE, EPOCHS)
        return SimpleNamespace(intercept_=theta[0], coef_=theta[1:])

    return lambda X, y: partial(fit, X, y)


def aoclda(loss: str, **parameters: Any) -> Contender:
    build = partial(estimator, "aoclda.linear_model.linmod", mod=loss, intercept=True, **parameters)

    def fit(X: np.ndarray, y: np.ndarray) -> SimpleNamespace:
        (model := build()).fit(X, y)
        return SimpleNamespace(coef_=model.coef[..., :-1], intercept_=model.coef[..., -1])

    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
        build()
        return partial(fit, X, y.astype(X.dtype))

    return prepare


def glum_logistic(X: Any, y: np.ndarray) -> Callable[[], Any]:
    return fitting("glum.GeneralizedLinearRegressor", family="binomial", alpha=1 / len(y), l1_ratio=0)(X, y)


def normal(n: int, d: int, target: str, repeated: int = 0, useful: int | None = None) -> tuple:
    """Independent columns, of which some may be `repeated`, or only a few `useful`."""
    rng = np.random.default_rng(0)
    X, useful = rng.standard_normal((n, d)), useful or d
    z = X[:, :useful] @ rng.normal(0, 2 / np.sqrt(useful), useful)
    y = z + rng.standard_normal(n) if target == "number" else rng.binomial(1, special.expit(z))
    return np.hstack([X, X[:, :repeated]]), y


def ridge_objective(model: Any, X: Any, y: np.ndarray) -> float:
    return squared_error(model, X, y) + np.square(model.coef_).sum() / len(y)


def l1_objective(model: Any, X: Any, y: np.ndarray) -> float:
    return logistic_objective(model, X, y, alpha=0) + abs(model.coef_).sum() / len(y)


WIDE_MODELS: dict[str, tuple[str, dict[str, Any], Callable]] = {
    "least squares": ("LinearRegression", {}, squared_error),
    "ridge": ("Ridge", {}, ridge_objective),
    "logistic": ("LogisticRegression", {}, logistic_objective),
    "L1": ("LogisticRegression", {"l1_ratio": 1}, l1_objective),
}


def wide(kind: str, name: str, make: Callable, *arguments: Any, **options: Any) -> Workload:
    """Against scikit-learn at its own tolerance, however short of the optimum that stops."""
    (model, parameters, loss), load = WIDE_MODELS[kind], partial(make, *arguments, **options)
    solver = {"solver": "liblinear"} if kind == "L1" else {}
    contenders = {
        "fastml": fitting(f"fastml.{model}", **parameters),
        "scikit-learn": fitting(f"sklearn.linear_model.{model}", **parameters, **solver),
    }
    return Workload(f"linear: wide {kind}, {name}", load, contenders, loss, target=2, relative_slack=1)


def in_fortran_order(load: Callable[[], tuple]) -> tuple:
    X, y = load()
    return np.asfortranarray(X), y


def as_encoded_frame(name: str, words: bool) -> tuple:
    """A real table as a frame of floats holds it. Columns of `words` become full one-hot blocks."""
    X, y = frame(name)
    numbers = pd.get_dummies(X, dtype=float) if words else X.select_dtypes("number")
    target = y.to_numpy(float) if pd.api.types.is_numeric_dtype(y) else pd.factorize(y, sort=True)[0] * 1.0
    return np.asfortranarray(numbers.fillna(0), float), target


LEAST_SQUARES = {
    "fastml": fitting("fastml.LinearRegression"),
    "scikit-learn": fitting("sklearn.linear_model.LinearRegression"),
    "intelex": fitting("sklearnex.linear_model.LinearRegression"),
    "aoclda": aoclda("mse", solver="cholesky"),
}
LOGISTIC = {
    "fastml": fitting("fastml.LogisticRegression"),
    "scikit-learn": fitting("sklearn.linear_model.LogisticRegression", solver="newton-cholesky"),
    "scikit-learn, default": fitting("sklearn.linear_model.LogisticRegression"),
    "intelex": fitting("sklearnex.linear_model.LogisticRegression", solver="newton-cg", tol=1e-6),
}
BINARY_LOGISTIC = LOGISTIC | {"glum": glum_logistic}
SPARSE_LOGISTIC = {
    "fastml": LOGISTIC["fastml"],
    "scikit-learn": fitting("sklearn.linear_model.LogisticRegression", solver="newton-cg", tol=1e-8),
    "scikit-learn, default": LOGISTIC["scikit-learn, default"],
    "snapml": fitting("snapml.LogisticRegression", fit_intercept=True, n_jobs=cpu_count()),
}
DESCENT = {"solver": "gd", "learning_rate": RATE, "max_iter": EPOCHS, "tol": 0}

numbers = partial(correlated, 1_000_000, 100, "number")
labels = partial(correlated, 1_000_000, 100, "label")


def least_squares(name: str, load: Callable[[], tuple], target: float) -> Workload:
    return Workload(f"linear: least squares, {name}", load, LEAST_SQUARES, squared_error, target, 1e-6)


def logistic(
    name: str, load: Callable[[], tuple], contenders: dict[str, Contender], target: float
) -> Workload:
    return Workload(f"linear: logistic, {name}", load, contenders, logistic_objective, target, 1e-6)


WORKLOADS = [
    least_squares("correlated 1M x 100", numbers, 2),
    least_squares("correlated 1M x 100, Fortran order", partial(in_fortran_order, numbers), 2),
    least_squares("correlated 1M x 100, float32", partial(numbers, np.float32), 2),
    least_squares("correlated 5M x 10", partial(correlated, 5_000_000, 10, "number"), 2.5),
    logistic("correlated 1M x 100", labels, BINARY_LOGISTIC, 15),
    logistic("correlated 1M x 100, Fortran order", partial(in_fortran_order, labels), BINARY_LOGISTIC, 15),
    logistic("covertype", partial(table, "covertype_sample", np.float64), LOGISTIC, 5),
    logistic("letter", partial(table, "letter", np.float64), LOGISTIC, 4),
    logistic("words 200k x 50k", partial(words, 200_000, 50_000, 60), SPARSE_LOGISTIC, 3),
    least_squares("untuned 300k x 37", partial(correlated, 300_000, 37, "number"), 2),
    least_squares("untuned 60k x 333", partial(correlated, 60_000, 333, "number"), 2),
    logistic("untuned 300k x 37", partial(correlated, 300_000, 37, "label"), LOGISTIC, 3),
    logistic("untuned 60k x 333", partial(correlated, 60_000, 333, "label"), LOGISTIC, 3),
    *[
        least_squares(f"real {name}", partial(as_encoded_frame, name, name == "adult"), 2)
        for name in ["adult", "california_housing", "covertype_sample", "flights"]
    ],
    *[
        logistic(f"real {name}", partial(as_encoded_frame, name, True), LOGISTIC, 3)
        for name in ["adult", "magic"]
    ],
    wide("ridge", "10k x 1,500", normal, 10_000, 1500, "number"),
    wide("ridge", "words 50k x 1M", words, 50_000, 1_000_000, 60),
    wide("least squares", "6k x 1,005 with repeated columns", normal, 6000, 1000, "number", repeated=5),
    wide("least squares", "words 100k x 2k", words, 100_000, 2000, 20),
    wide("logistic", "20k x 1,000", normal, 20_000, 1000, "label"),
    wide("logistic", "500 x 5,000", normal, 500, 5000, "label"),
    wide("L1", "300 x 2,000", normal, 300, 2000, "label", useful=20),
    wide("L1", "300 x 5,000", normal, 300, 5000, "label", useful=20),
    Workload(
        "linear: gradient descent, squared loss, correlated 1M x 100",
        numbers,
        {
            "fastml": fitting("fastml.LinearRegression", **DESCENT),
            "reference": reference_descent(reference.train_linear),
        },
        squared_error,
        target=2,
        relative_slack=1e-12,
    ),
    Workload(
        "linear: gradient descent, logistic loss, correlated 200k x 20",
        partial(correlated, 200_000, 20, "label"),
        {
            "fastml": fitting("fastml.LogisticRegression", C=np.inf, **DESCENT),
            "reference": reference_descent(reference.train_logistic),
        },
        partial(logistic_objective, alpha=0),
        target=4,
        relative_slack=1e-12,
    ),
]
