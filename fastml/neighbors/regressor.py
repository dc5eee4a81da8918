"""KNeighborsRegressor: the mean of the nearest rows' targets."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import RegressorMixin

from fastml.inputs import read_numbers
from fastml.neighbors.supervised import SupervisedNeighbors


class Values(NamedTuple):
    outputs: np.ndarray  # (outputs, training rows)
    shape: tuple[int, ...]  # of one row's target

    def means(self, rows: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        sums = np.empty((len(rows), len(self.outputs)))
        for column, output in zip(sums.T, self.outputs, strict=True):
            (output.take(rows) * weights).sum(axis=1, out=column)
        sums /= weights.sum(axis=1, keepdims=True)
        return [sums.reshape(len(rows), *self.shape)]

    def running_errors(self, block: slice, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Squared errors, shaped (k, outputs)."""
        totals, errors = weights.cumsum(axis=1), []
        for output in self.outputs:
            weighted_misses = (output.take(rows) - output[block, None]) * weights
            with np.errstate(invalid="ignore"):  # a function may give the first few neighbours no weight
                misses = weighted_misses.cumsum(axis=1) / totals
            errors.append((misses**2).sum(axis=0))
        return np.column_stack(errors)

    def scores(self, errors: np.ndarray) -> np.ndarray:
        """R², averaged over the outputs. A constant output has no errors, and scores 1."""
        variation = self.outputs.var(axis=1) * self.outputs.shape[1]
        return 1 - (errors / np.where(variation > 0, variation, 1)).mean(axis=1)


class KNeighborsRegressor(RegressorMixin, SupervisedNeighbors):
    """Predicts the weighted mean of the targets of a query's k nearest training rows.

    Parameters
    ----------
    n_neighbors : int or "cv", default=5
        How many rows to average. "cv" takes the least k, up to `max_neighbors`, whose leave-one-out
        predictions have the best R².
    weights, max_neighbors
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    n_neighbors_ : int
        The k given or chosen.
    cv_results_ : dict of arrays
        Only with "cv": each k, as "param_n_neighbors", and its R², as "mean_test_score".
    algorithm_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.
    """

    targets_: Values

    def _fit_targets(self, y: np.ndarray) -> dict[str, Any]:
        return {"targets_": Values(read_numbers(y.reshape(len(y), -1).T), y.shape[1:])}

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each query. With X=None, for each training row, leaving that row out."""
        return self._consult(self._read_queries(X), self.targets_.means)[0]
