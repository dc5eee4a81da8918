"""KNeighborsRegressor: the mean of the nearest rows' targets."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.backends import opening
from fastml.inputs import read_numbers
from fastml.neighbors.held_out import PerOutput, Scoring, Survey
from fastml.neighbors.supervised import SupervisedNeighbors
from fastml.scoring import RegressorMixin


class Values(NamedTuple):
    outputs: np.ndarray  # (outputs, training rows)
    shape: tuple[int, ...]  # of one row's target

    def of(self, rows: Any) -> PerOutput:
        return [output[rows] for output in self.outputs]

    def means(self, theirs: PerOutput, weights: np.ndarray) -> list[np.ndarray]:
        sums = np.empty((len(weights), len(theirs)))
        for column, values in zip(sums.T, theirs, strict=True):
            (values * weights).sum(axis=1, out=column)
        sums /= weights.sum(axis=1, keepdims=True)
        return [sums.reshape(len(weights), *self.shape)]

    def scoring(self, survey: Survey, n_rows: int) -> Scoring:
        """R², averaged over the outputs. A constant output has no errors, and scores 1.

        Each output is first brought near 1 by a power of two, so that no square overflows or vanishes.
        """
        _, exponents = np.frexp(np.max(survey(lambda y: np.abs(y).max(axis=1)), axis=0)[:, None])
        means = sum(survey(lambda y: np.ldexp(y, -exponents).sum(axis=1, keepdims=True))) / n_rows
        variations = np.sum(survey(lambda y: ((np.ldexp(y, -exponents) - means) ** 2).sum(axis=1)), axis=0)

        def unexplained(truths: PerOutput, theirs: PerOutput, weights: np.ndarray) -> np.ndarray:
            totals, shares = weights.cumsum(axis=1), np.zeros(weights.shape[1])
            for truth, values, exponent, variation in zip(truths, theirs, exponents, variations, strict=True):
                gaps = np.ldexp(values, -exponent) - np.ldexp(truth, -exponent)[:, None]
                with np.errstate(invalid="ignore"):  # a function may give the first few neighbours no weight
                    misses = (gaps * weights).cumsum(axis=1) / totals
                shares += (misses**2).sum(axis=0) / (variation or 1)
            return shares

        return Scoring(unexplained, len(self.outputs))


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
    _target_kind = "numbers"

    def _fit_targets(self, y: np.ndarray) -> dict[str, Any]:
        return {"targets_": Values(read_numbers(y.reshape(len(y), -1).T), y.shape[1:])}

    def _describe_targets(self, targets: opening.Targets) -> dict[str, Any]:
        return {"targets_": Values(np.empty((math.prod(targets.shape), 0)), targets.shape)}

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each query. With X=None, for each training row, leaving that row out."""
        return self._consult(X, Values.means)[0]
