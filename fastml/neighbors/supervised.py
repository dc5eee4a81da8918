"""What the classifier and the regressor share: neighbours' weights, and choosing k by leave-one-out."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np

from fastml.backends.threads import count_threads, fold
from fastml.inputs import Features, read_target
from fastml.neighbors.base import SEARCH_RULES, NeighborsEstimator
from fastml.neighbors.index import Index
from fastml.parameters import CALLABLE, NONE, integer, one_of

Weights = str | Callable[[np.ndarray], Any] | None
WEIGHTS = one_of("uniform", "distance") | CALLABLE | NONE


class Targets(Protocol):
    """The training targets, as they are scored."""

    def running_errors(self, block: slice, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The total error on a block of training rows, with a line for each count of their neighbours."""

    def scores(self, errors: np.ndarray) -> np.ndarray:
        """The estimator's score for each count, from the errors on all the rows."""


class SupervisedNeighbors(NeighborsEstimator):
    n_neighbors_: int
    _rules = {
        **SEARCH_RULES,
        "n_neighbors": integer(1) | one_of("cv") | NONE,
        "max_neighbors": integer(1),
        "weights": WEIGHTS,
    }

    def __init__(
        self,
        n_neighbors: int | str | None = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict | None = None,
        n_jobs: int | None = None,
        max_neighbors: int = 50,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.max_neighbors = max_neighbors

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of X, which the model goes on reading in place. `y` has one column or several."""
        self._check_parameters()
        features = self._read_rows(X)
        fitted = self._fit_targets(read_target(y, features.n_rows, several=True))
        if self.n_neighbors == "cv":
            fitted |= self._fit_choosing_k(features, fitted["targets_"])
        else:
            fitted |= self._fit_index(features, self.n_neighbors) | {"n_neighbors_": self.n_neighbors}
        return self._adopt(features.n_columns, features.names, **fitted)

    def _fit_choosing_k(self, features: Features, targets: Targets) -> dict[str, Any]:
        if features.n_rows == 1:
            raise ValueError("n_neighbors='cv' needs at least 2 samples, but X has 1 sample.")
        most = min(int(self.max_neighbors), features.n_rows - 1)
        fitted = self._fit_index(features, most)
        scores = targets.scores(self._leave_one_out(fitted["index_"], targets, most))
        curve = {"param_n_neighbors": np.arange(1, most + 1), "mean_test_score": scores}
        return fitted | {"cv_results_": curve, "n_neighbors_": int(scores.argmax()) + 1}

    def _own_count(self) -> Any:
        if self.n_neighbors != "cv":
            return self.n_neighbors
        if "cv_results_" not in vars(self):
            raise ValueError("n_neighbors='cv' was set after the fit. Fit again to choose it.")
        return self.n_neighbors_

    def _fit_targets(self, y: np.ndarray) -> dict[str, Any]:
        """The fitted attributes that come from y, among them `targets_`."""
        raise NotImplementedError

    def _leave_one_out(self, index: Index, targets: Targets, most: int) -> np.ndarray:
        """The errors of each k up to `most`, by one search: a row's first k neighbours are its k nearest."""
        if callable(self.weights):
            # Its weights for k neighbours may depend on all k, and on the other queries.
            distances, rows = index.neighbors(None, most, self.n_jobs)
            errors = []
            for k in range(1, most + 1):
                weights = weigh(self.weights, distances[:, :k].copy())
                errors.append(targets.running_errors(slice(None), rows[:, :k], weights)[-1])
            return np.array(errors)

        def block_errors(block: slice) -> np.ndarray:
            distances, rows = index.nearest(None, block, most)
            return targets.running_errors(block, rows, weigh(self.weights, distances))

        blocks = index.blocks(None, most, n_jobs=1)  # the same for any number of threads, and so is the sum
        return fold(block_errors, blocks, operator.add, count_threads(self.n_jobs))

    def _consult(
        self, queries: Features | None, combine: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]
    ) -> Sequence[np.ndarray]:
        """Apply `combine(rows, weights)` to the neighbours, a block at a time if the weights allow."""
        WEIGHTS.check(self.weights, "weights", type(self).__name__)  # it may have been set since the fit
        k = self._count_neighbors(None, queries)

        def summary(distances: np.ndarray, rows: np.ndarray) -> Sequence[np.ndarray]:
            return combine(rows, weigh(self.weights, distances))

        if callable(self.weights):
            return summary(*self.index_.neighbors(queries, k, self.n_jobs))
        return self.index_.summarise(queries, k, self.n_jobs, summary)


def weigh(weights: Weights, distances: np.ndarray) -> np.ndarray:
    """Each neighbour's weight, shaped like `distances`, whose lines ascend."""
    if callable(weights):
        return _checked(weights(distances), distances.shape)
    return _inverses(distances) if weights == "distance" else np.ones(distances.shape)


def _inverses(distances: np.ndarray) -> np.ndarray:
    """In proportion to 1 / distance, except that neighbours at distance 0 share all the weight."""
    nearest = distances[:, :1]
    # A power of two near the least distance changes no share, and keeps the weights from overflowing.
    unit = np.ldexp(0.5, np.frexp(nearest)[1])
    weights = (distances == 0).astype(np.float64)
    return np.divide(unit, distances, out=weights, where=nearest > 0)


def _checked(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """What the user's function returned, as weights."""
    weights = np.ascontiguousarray(given, np.float64)
    if weights.shape != shape or not np.isfinite(weights).all():
        raise ValueError(f"The 'weights' function must return finite weights of the shape {shape}.")
    if not weights.any(axis=1).all():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
            "case if you are using a user-defined function."
        )
    return weights
