"""KNeighborsClassifier: a vote among the nearest rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends import opening
from fastml.inputs import encode_labels
from fastml.inputs.targets import flatten_column, side_by_side, warn_column_vector
from fastml.kernels.neighbors.votes import running_winners
from fastml.neighbors.held_out import PerOutput, Scoring, Survey
from fastml.neighbors.supervised import SupervisedNeighbors
from fastml.scoring import ClassifierMixin


class Labels(NamedTuple):
    """One output's classes, and each training row's position among them."""

    classes: np.ndarray
    codes: np.ndarray

    def winners(self, votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The winning code after each neighbour's vote."""
        winners = np.empty(votes.shape, np.int32)
        running_winners(np.ascontiguousarray(votes), weights, np.zeros(len(self.classes)), winners)
        return winners

    def shares(self, votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        n_queries, n_classes = len(votes), len(self.classes)
        cells = votes + np.arange(n_queries)[:, None] * n_classes
        tally = np.bincount(cells.ravel(), weights.ravel(), n_queries * n_classes).reshape(-1, n_classes)
        return tally / tally.sum(axis=1, keepdims=True)


class Outputs(NamedTuple):
    labels: list[Labels]

    def of(self, rows: Any) -> PerOutput:
        return [output.codes[rows] for output in self.labels]

    def winners(self, votes: PerOutput, weights: np.ndarray) -> list[np.ndarray]:
        return [output.winners(its, weights) for output, its in zip(self.labels, votes, strict=True)]

    def elected(self, votes: PerOutput, weights: np.ndarray, classes: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(classes, self.winners(votes, weights), strict=True)
        elected = [its_classes[winners[:, -1]] for its_classes, winners in pairs]
        return [side_by_side(elected)] if len(elected) > 1 else elected

    def shares(self, votes: PerOutput, weights: np.ndarray) -> list[np.ndarray]:
        return [output.shares(its, weights) for output, its in zip(self.labels, votes, strict=True)]

    def scoring(self, survey: Survey, n_rows: int) -> Scoring:
        """Accuracy."""

        def count_wrong(truths: PerOutput, votes: PerOutput, weights: np.ndarray) -> np.ndarray:
            pairs = zip(self.winners(votes, weights), truths, strict=True)
            return np.any([winners != truth[:, None] for winners, truth in pairs], axis=0).sum(axis=0)

        return Scoring(count_wrong, n_rows)


def label_attributes(labels: list[Labels]) -> dict[str, Any]:
    classes, is_2d = [output.classes for output in labels], len(labels) > 1
    return {"targets_": Outputs(labels), "outputs_2d_": is_2d, "classes_": classes if is_2d else classes[0]}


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
    classes_: Any
    outputs_2d_: bool
    _target_kind = "labels"

    def _fit_targets(self, y: np.ndarray) -> dict[str, Any]:
        if y.shape[1:] == (1,):
            y = flatten_column(y)
        return label_attributes([Labels(*encode_labels(column)) for column in y.reshape(len(y), -1).T])

    def _describe_targets(self, targets: opening.Targets) -> dict[str, Any]:
        if targets.shape == (1,):
            warn_column_vector()
        return label_attributes([Labels(classes, np.empty(0, np.int32)) for classes in targets.classes])

    def _classes_of_outputs(self) -> list[np.ndarray]:
        """From `classes_`, which a user may have replaced to rename them."""
        return list(map(np.asarray, self.classes_ if self.outputs_2d_ else [self.classes_]))

    def predict(self, X: Any) -> np.ndarray:
        """The elected class of each query. With X=None, of each training row, leaving that row out."""
        self._require_fitted()
        return self._consult(X, partial(Outputs.elected, classes=self._classes_of_outputs()))[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, as (n_queries, n_classes); a list of those for several outputs."""
        shares = self._consult(X, Outputs.shares)
        return list(shares) if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
