"""What the classifier and the regressor share: their fit, choosing k, and consulting the neighbours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastml.backends import opening
from fastml.backends.chunked_rows import AnyFeatures
from fastml.backends.rows import split_rows
from fastml.inputs import is_chunked, read_target
from fastml.neighbors.base import SEARCH_RULES, NeighborsEstimator, Table
from fastml.neighbors.held_out import HeldOut, Targets
from fastml.neighbors.nearest import Nearest
from fastml.neighbors.shards import Shards
from fastml.neighbors.weights import WEIGHTS, Weights, weigh
from fastml.parameters import NONE, integer, one_of


class SupervisedNeighbors(NeighborsEstimator):
    n_neighbors_: int
    targets_: Targets
    _target_kind: ClassVar[opening.TargetKind]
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
        table: Table
        features: AnyFeatures
        if is_chunked(X):
            table, targets = self._open_chunks(X, y, self._target_kind)
            features, fitted = table.features, self._describe_targets(targets)
        else:
            table = features = self._read_rows(X)
            fitted = self._fit_targets(read_target(y, features.n_rows, several=True))
        if self.n_neighbors == "cv":
            fitted |= self._fit_choosing_k(table, features.n_rows, fitted["targets_"])
        else:
            fitted |= self._fit_index(table, self.n_neighbors)
            fitted["n_neighbors_"] = self.n_neighbors
        return self._adopt(features.n_columns, features.names, **fitted)

    def _fit_choosing_k(self, table: Table, n_rows: int, targets: Targets) -> dict[str, Any]:
        if n_rows == 1:
            raise ValueError("n_neighbors='cv' needs at least 2 samples, but X has 1 sample.")
        most = min(int(self.max_neighbors), n_rows - 1)
        fitted = self._fit_index(table, most)
        index = fitted["index_"]

        def survey(task: Callable) -> list:
            if isinstance(index, Shards):
                return index.chunks.each(lambda shard: task(shard.targets))
            return [task(targets.of(rows)) for rows in split_rows(n_rows, 1)]

        scoring = targets.scoring(survey, n_rows)
        question = HeldOut(most, targets=targets, scoring=scoring, weights=self.weights)
        if isinstance(index, Shards):
            from fastml.neighbors.lazy import ask_of_own_rows

            errors = ask_of_own_rows(index, question, self.n_jobs)
        else:
            errors = index.ask(question, None, self.n_jobs)
        scores = (scoring.whole - errors) / scoring.whole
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

    def _describe_targets(self, targets: opening.Targets) -> dict[str, Any]:
        """The same, for a y that stays in chunks."""
        raise NotImplementedError

    def _consult(self, X: Any, combine: Callable[..., Sequence[np.ndarray]]) -> Sequence[Any]:
        """`combine(targets_, neighbours' targets, weights)`, a block at a time if the weights allow."""
        WEIGHTS.check(self.weights, "weights", type(self).__name__)  # it may have been set since the fit
        if found := self._short_cut(X, None):
            return _summarise(combine, self.targets_, self.weights, *found)
        queries = self._read_queries(X)
        k = self._count_neighbors(None, queries)
        summary = partial(_summarise, combine, self.targets_, self.weights)
        if callable(self.weights):
            return self._answer(X, queries, Nearest(k), lambda found: summary(*found))
        return self._answer(X, queries, Nearest(k, summary))


def _summarise(
    combine: Callable,
    targets: Targets,
    weights: Weights,
    distances: np.ndarray,
    rows: np.ndarray,
    *carried: np.ndarray,
) -> Sequence[np.ndarray]:
    return combine(targets, carried or targets.of(rows), weigh(weights, distances))
