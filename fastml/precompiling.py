"""Fills the cache of kernels, by fitting small models of each kind on each form of table."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.kernels.cache import cache_folder
from fastml.linear_model import LinearRegression, LogisticRegression, Ridge
from fastml.neighbors import KNeighborsClassifier, NearestNeighbors
from fastml.neural_network import MLPClassifier, MLPRegressor

LAYOUTS: list[Callable] = [np.ascontiguousarray, np.asfortranarray, sparse.csr_array]
SHAPES = [(60, 3), (20_000, 40)]  # which take different routes
METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "hamming"]


class Table(NamedTuple):
    X: Any
    two_classes: np.ndarray
    many_classes: np.ndarray
    numbers: np.ndarray
    weights: np.ndarray | None


def precompile(*families: str) -> None:
    """Compile the kernels into the cache now, so that no later process waits for them.

    Covers float32 and float64; C order, Fortran order and sparse rows; and the usual options.
    It takes a minute or two.

    Parameters
    ----------
    *families : {"linear_model", "neighbors", "neural_network", "tree"}
        By default, all. Trees have nothing to compile.
    """
    if unknown := set(families) - EXERCISES.keys():
        raise ValueError(f"The families are {', '.join(EXERCISES)}. Got {unknown.pop()!r} instead.")
    cache_folder().mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=cache_folder()).close()  # a fit may do without the cache; this may not
    with warnings.catch_warnings(action="ignore"):
        for table, family in product(_tables(), families or EXERCISES):
            EXERCISES[family](table)


def _tables() -> Iterator[Table]:
    random = np.random.default_rng(0)
    for shape, dtype, layout, is_weighted in product(
        SHAPES, [np.float32, np.float64], LAYOUTS, [False, True]
    ):
        X, numbers = layout(random.standard_normal(shape, dtype)), random.standard_normal(shape[0])
        weights = random.uniform(size=shape[0]) if is_weighted else None
        yield Table(X, numbers > 0, np.arange(shape[0]) % 5, numbers, weights)


def _answer(model: Any, X: Any) -> None:
    for rows, method in product([X[:1], X[:2000]], ["predict", "predict_proba", "kneighbors"]):
        if hasattr(model, method):
            getattr(model, method)(rows)


def _exercise_linear_models(table: Table) -> None:
    X, weights = table.X, table.weights
    for y in [table.numbers, np.column_stack([table.numbers] * 2)]:
        for model in [LinearRegression(), Ridge(positive=True), LinearRegression(solver="gd", max_iter=1)]:
            _answer(model.fit(X, y, weights), X)
        LinearRegression().partial_fit(X, y, weights).summary()
    kinds: list[dict] = [{}, {"l1_ratio": 1}, {"C": np.inf}, {"solver": "gd", "max_iter": 1}]
    for y, options in product([table.two_classes, table.many_classes], kinds):
        _answer(LogisticRegression(**options).fit(X, y, weights), X)


def _exercise_networks(table: Table) -> None:
    X, weights = table.X, table.weights
    for solver in ["adam", "sgd", "lbfgs"]:
        for y in [table.two_classes, table.many_classes]:
            _answer(MLPClassifier(solver=solver, max_iter=1).fit(X, y, weights), X)
        _answer(
            MLPRegressor(solver=solver, max_iter=1, early_stopping=True).fit(X, table.numbers, weights), X
        )


def _exercise_neighbors(table: Table) -> None:
    if table.weights is not None:
        return
    X = table.X
    for metric, algorithm in product(METRICS, ["auto", "brute", "kd_tree"]):
        _answer(KNeighborsClassifier(metric=metric, algorithm=algorithm).fit(X, table.many_classes), X)
    _answer(NearestNeighbors(n_neighbors=50).fit(X), X)
    NearestNeighbors().fit(X).radius_neighbors(X[:50])
    if not sparse.issparse(X):  # only this family has kernels of its own for integers
        wholes = [abs(9 * X).astype(dtype) for dtype in (np.int64, np.uint8)]
        for whole, algorithm in product(wholes, ["auto", "brute", "kd_tree"]):
            _answer(NearestNeighbors(algorithm=algorithm).fit(whole), whole)
        for rows in X, *wholes:
            NearestNeighbors().fit(rows[:200]).kneighbors(rows[:50].astype(float))


EXERCISES: dict[str, Callable[[Table], None]] = {
    "linear_model": _exercise_linear_models,
    "neighbors": _exercise_neighbors,
    "neural_network": _exercise_networks,
    "tree": lambda _: None,
}
