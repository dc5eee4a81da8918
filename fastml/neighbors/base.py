"""What the three estimators share: their search parameters, the index, and `kneighbors`."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import MultiOutputMixin

from fastml.backends.threads import count_threads
from fastml.base import Estimator
from fastml.inputs import Features, read_features
from fastml.neighbors.index import Index, build_index
from fastml.neighbors.metrics import METRICS, POWER, effective_metric, make_metric
from fastml.neighbors.tree import Tree
from fastml.parameters import N_JOBS, NONE, instance_of, integer, one_of

SEARCH_RULES = {
    "algorithm": one_of("auto", "brute", "kd_tree", "ball_tree"),
    "leaf_size": integer(1),
    "metric": one_of(*METRICS),
    "p": POWER | NONE,
    "metric_params": instance_of(dict, "a dict") | NONE,
    "n_jobs": N_JOBS,
}
USUAL_NEIGHBOR_COUNT = 5  # to choose a route for, where n_neighbors is None
GRAPH_FORMATS = ("csr", "csc", "coo", "lil")  # those that keep explicit zeros


class NeighborsEstimator(MultiOutputMixin, Estimator):
    n_neighbors: Any
    algorithm: str
    leaf_size: int
    metric: str
    p: float | None
    metric_params: dict | None
    n_jobs: int | None
    index_: Index
    n_samples_fit_: int

    def _fit_index(self, features: Features, k: int | None) -> dict[str, Any]:
        """The fitted attributes of a search that expects to be asked for about k neighbours."""
        name, parameters = effective_metric(self.metric, self.p, self.metric_params)
        metric = make_metric(name, parameters, features.n_columns)
        k = int(k or USUAL_NEIGHBOR_COUNT)
        threads = count_threads(self.n_jobs)
        index = build_index(metric, features, self.algorithm, k, int(self.leaf_size), threads)
        return {
            "index_": index,
            "algorithm_": "kd_tree" if isinstance(index.route, Tree) else "brute",
            "effective_metric_": name,
            "effective_metric_params_": parameters,
            "n_samples_fit_": features.n_rows,
        }

    def _read_rows(self, X: Any) -> Features:
        if self.metric == "precomputed":
            _refuse_lossy_graph(X)
        return read_features(X)

    def _read_queries(self, X: Any) -> Features | None:
        if X is None:
            self._require_fitted()
            return None
        if self.metric == "precomputed":
            _refuse_lossy_graph(X)
        return self._read_query(X)

    def _count_neighbors(self, n_neighbors: Any, queries: Features | None) -> int:
        """The k of a search, checked against the rows there are."""
        k = self._own_count() if n_neighbors is None else n_neighbors
        if type(k) is not int:
            if not isinstance(k, Integral):
                raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
            k = int(k)
        if k <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        n_rows = self.n_samples_fit_
        if k > (n_rows - 1 if queries is None else n_rows):
            sign, n_queries = ("<", n_rows) if queries is None else ("<=", queries.n_rows)
            raise ValueError(
                f"Expected n_neighbors {sign} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {n_rows}, n_samples = {n_queries}"
            )
        return k

    def _own_count(self) -> Any:
        return self.n_neighbors

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_queries, n_features), default=None
            The queries; with ``metric="precomputed"``, their distances to each training row. With None,
            the training rows, none being its own neighbour.
        n_neighbors : int, default=None
            How many to find. None means the estimator's own.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : float64 array of shape (n_queries, n_neighbors)
            Only if `return_distance`.
        rows : int64 array of shape (n_queries, n_neighbors)
        """
        queries = self._read_queries(X)
        k = self._count_neighbors(n_neighbors, queries)
        if return_distance:
            return self.index_.neighbors(queries, k, self.n_jobs)
        return self.index_.summarise(queries, k, self.n_jobs, lambda _, rows: [rows])[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones with ``mode="connectivity"``, and the distances with ``mode="distance"``.
        """
        if wants_distances(mode):
            values, rows = self.kneighbors(X, n_neighbors)
        else:
            rows = self.kneighbors(X, n_neighbors, return_distance=False)
            values = np.ones(rows.shape)
        return self._graph(values.ravel(), rows.ravel(), np.full(len(rows), rows.shape[1]))

    def _graph(self, values: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> Any:
        kind = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
        starts = np.append(0, np.cumsum(counts))
        return kind((values, rows, starts), shape=(len(counts), self.n_samples_fit_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _refuse_lossy_graph(X: Any) -> None:
    if sparse.issparse(X) and X.format not in GRAPH_FORMATS:
        raise TypeError(
            f"A sparse matrix in {X.format!r} format is not supported due to its handling of explicit "
            "zeros, which are distances here. Use CSR."
        )


def wants_distances(mode: str) -> bool:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead'
        )
    return mode == "distance"
