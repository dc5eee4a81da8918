"""KNeighborsClassifier: a vote among the nearest rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin

from fastml.inputs import encode_labels
from fastml.inputs.targets import flatten_column
from fastml.kernels.neighbors.votes import running_winners
from fastml.neighbors.supervised import SupervisedNeighbors


class Labels(NamedTuple):
    """One output's classes, and each training row's position among them."""

    classes: np.ndarray
    codes: np.ndarray

    def winners(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The winning code after each neighbour's vote."""
        winners = np.empty(rows.shape, np.int32)
        running_winners(self.codes.take(rows), weights, np.zeros(len(self.classes)), winners)
        return winners

    def elected(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.classes[self.winners(rows, weights)[:, -1]]

    def shares(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        n_queries, n_classes = len(rows), len(self.classes)
        cells = self.codes.take(rows) + np.arange(n_queries)[:, None] * n_classes
        tally = np.bincount(cells.ravel(), weights.ravel(), n_queries * n_classes).reshape(-1, n_classes)
        return tally / tally.sum(axis=1, keepdims=True)


class Outputs(NamedTuple):
    labels: list[Labels]

    def running_errors(self, block: slice, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        wrong = [output.winners(rows, weights) != output.codes[block, None] for output in self.labels]
        return np.any(wrong, axis=0).sum(axis=0)

    def scores(self, errors: np.ndarray) -> np.ndarray:
        n_rows = len(self.labels[0].codes)
        return (n_rows - errors) / n_rows


class KNeighborsClassifier(ClassifierMixin, SupervisedNeighbors):
    """Predicts the class that a query's k nearest training rows elect. A tie goes to the first class.

    Parameters
    ----------
    n_neighbors : int or "cv", default=5
        How many rows vote. "cv" takes the least k, up to `max_neighbors`, with the best leave-one-out
        accuracy.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs each by 1 / distance, and rows at distance 0 then decide alone. A callable gets the
        array of all the distances, and returns weights of the same shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.
    max_neighbors : int, default=50
        The largest k that "cv" tries.

    Attributes
    ----------
    classes_ : array, or a list of them for several outputs
    outputs_2d_ : bool
        Whether there are several outputs.
    n_neighbors_ : int
        The k given or chosen.
    cv_results_ : dict of arrays
        Only with "cv": each k, as "param_n_neighbors", and its accuracy, as "mean_test_score".
    algorithm_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.
    """

    targets_: Outputs
    outputs_2d_: bool

    def _fit_targets(self, y: np.ndarray) -> dict[str, Any]:
        if y.shape[1:] == (1,):
            y = flatten_column(y)
        labels = [Labels(*encode_labels(column)) for column in y.reshape(len(y), -1).T]
        classes = [output.classes for output in labels]
        return {
            "targets_": Outputs(labels),
            "outputs_2d_": y.ndim == 2,
            "classes_": classes if y.ndim == 2 else classes[0],
        }

    def predict(self, X: Any) -> np.ndarray:
        """The elected class of each query. With X=None, of each training row, leaving that row out."""

        def elect(rows: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
            elected = [output.elected(rows, weights) for output in self.targets_.labels]
            return [np.column_stack(elected)] if self.outputs_2d_ else elected

        return self._consult(self._read_queries(X), elect)[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, as (n_queries, n_classes); a list of those for several outputs."""

        def count(rows: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
            return [output.shares(rows, weights) for output in self.targets_.labels]

        shares = self._consult(self._read_queries(X), count)
        return list(shares) if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
