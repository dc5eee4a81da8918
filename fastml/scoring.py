"""`score` for classifiers and regressors, on rows in memory or in a Dask collection."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn import base

from fastml.backends.aligning import align, by_row
from fastml.backends.threads import count_threads
from fastml.inputs import is_chunked, read_numbers, read_target, read_weights
from fastml.inputs.targets import require_discrete, require_some_weight, require_target


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows, by weight, whose labels are predicted rightly."""
        hits, weight = np.sum(_compare(self, X, y, sample_weight, _count_hits), axis=0)
        require_some_weight(weight)
        return float(hits / weight)


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of y's variance that the predictions explain, averaged over the outputs."""
        if not is_chunked(X):
            return super().score(X, y, sample_weight)
        parts = _Errors(*map(np.array, zip(*_compare(self, X, y, sample_weight, _sum_errors), strict=True)))
        require_some_weight(parts.weight.sum())
        offsets = parts.mean - parts.mean[parts.weight.argmax()]
        offsets -= np.average(offsets, axis=0, weights=parts.weight)
        spread, errors = parts.spread.sum(axis=0) + parts.weight @ offsets**2, parts.errors.sum(axis=0)
        unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
        return float(1 - unexplained.mean())


class _Errors(NamedTuple):
    weight: Any
    mean: np.ndarray  # of y
    spread: np.ndarray  # its squares about that mean
    errors: np.ndarray  # squared


def _compare(model: Any, X: Any, y: Any, sample_weight: Any, measure: Callable) -> list:
    """`measure(predictions, y, weights)` for each chunk, with a column for each output."""

    def check_and_measure(predicted: np.ndarray, first_row: int, y: np.ndarray, weights: Any) -> Any:
        n_rows = len(predicted)
        predicted, y = predicted.reshape(n_rows, -1), read_target(y, n_rows, several=True).reshape(n_rows, -1)
        if y.shape != predicted.shape:
            raise ValueError(f"y has {y.shape[1]} outputs, but the model predicts {predicted.shape[1]}.")
        weights = read_weights(weights, n_rows, first_row, may_be_zero=True)
        return measure(predicted, y, np.ones(n_rows) if weights is None else weights)

    require_target(y)
    alongside, predict = {"y": y, "sample_weight": sample_weight}, model.predict
    if not is_chunked(X):
        return [check_and_measure(np.asarray(predict(X)), 0, y, sample_weight)]
    if client := hasattr(model, "_chunks_") and getattr(model._chunks_.chunks.site, "client", None):
        from fastml.backends.collections import persist_together

        # Its own rows are on a cluster, so this model cannot be sent to X's chunks.
        alongside |= persist_together(by_row({"X": X} | alongside), client)
        X, predict = predict(alongside.pop("X")), np.asarray
    chunks = align(X, alongside, predict, check_and_measure, count_threads(getattr(model, "n_jobs", None)))
    return chunks.site.fetch(chunks.held)


def _count_hits(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    require_discrete(y)
    if [*map(_kinds_of_label, predicted.T)] != [*map(_kinds_of_label, y.T)]:
        raise ValueError("Labels in y and the model's classes should be of the same type, such as words.")
    return weights[(predicted == y).all(axis=1)].sum(), weights.sum()


def _kinds_of_label(labels: np.ndarray) -> set[tuple[bool, ...]]:
    types = set(map(type, labels)) if labels.dtype == object else {labels.dtype.type}
    return {tuple(issubclass(own, kind) for kind in (str, bytes, (Real, np.bool_))) for own in types}


def _sum_errors(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> _Errors:
    y, weight = read_numbers(y), weights.sum()
    origin = y[weights.argmax()]  # so that a constant y has no spread at all
    mean = origin + weights @ (y - origin) / (weight or 1)
    return _Errors(weight, mean, weights @ (y - mean) ** 2, weights @ (y - predicted) ** 2)
