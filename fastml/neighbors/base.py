"""What the three estimators share: their search parameters, the index, and `kneighbors`."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn import get_config
from sklearn.base import MultiOutputMixin

from fastml.backends.chunked_rows import ChunkedRows
from fastml.backends.opening import Opened, TargetKind, open_chunks
from fastml.backends.threads import count_threads
from fastml.base import Estimator
from fastml.inputs import Features, is_chunked, read_features
from fastml.neighbors.choice import Plan
from fastml.neighbors.collection import open_shards
from fastml.neighbors.index import Index, open_index
from fastml.neighbors.metrics import METRICS, POWER, effective_metric, make_metric
from fastml.neighbors.nearest import Nearest
from fastml.neighbors.questions import Question
from fastml.neighbors.shards import Shards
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

Table: TypeAlias = Features | ChunkedRows


class NeighborsEstimator(MultiOutputMixin, Estimator):
    n_neighbors: Any
    algorithm: str
    leaf_size: int
    metric: str
    p: float | None
    metric_params: dict | None
    n_jobs: int | None
    index_: Index | Shards
    n_samples_fit_: int

    def _fit_index(self, table: Table, k: int | None) -> dict[str, Any]:
        """The fitted attributes of a search that expects to be asked for about k neighbours."""
        features = table if isinstance(table, Features) else table.features
        name, parameters = effective_metric(self.metric, self.p, self.metric_params)
        metric = make_metric(name, parameters, features.n_columns)
        if name == "precomputed" and features.n_rows != features.n_columns:
            shape = features.n_rows, features.n_columns
            raise ValueError(f"Precomputed matrix must be square. X has the shape {shape}.")
        plan = Plan(self.algorithm, int(k or USUAL_NEIGHBOR_COUNT), int(self.leaf_size))
        fitted = {
            "effective_metric_": name,
            "effective_metric_params_": parameters,
            "n_samples_fit_": features.n_rows,
        }
        if isinstance(table, Features):
            return fitted | {"index_": open_index(metric, table, plan, self.n_jobs)}
        shards = open_shards(metric, table, plan)
        return fitted | {"index_": shards, "_chunks_": shards}

    @property
    def algorithm_(self) -> str:
        self._require_fitted()
        return "kd_tree" if self.index_.build(self.n_jobs) else "brute"

    def _read_rows(self, X: Any) -> Features:
        if self.metric == "precomputed":
            _refuse_lossy_graph(X)
        return read_features(X)

    def _open_chunks(self, X: Any, y: Any, kind: TargetKind) -> Opened:
        if self.metric == "precomputed":
            raise ValueError(
                "metric='precomputed' cannot be fitted on a Dask collection. Pass the distances as an array, "
                "a memory map or a sparse graph."
            )
        return open_chunks(X, y, None, count_threads(self.n_jobs), kind, several=True)

    def _read_queries(self, X: Any) -> Features | None:
        """For a Dask collection, one made-up row with its columns."""
        if X is None:
            self._require_fitted()
            return None
        if is_chunked(X):
            from fastml.backends.lazy import made_up_row

            X = made_up_row(X)
        if self.metric == "precomputed":
            _refuse_lossy_graph(X)
        return self._read_query(X)

    def _answer(
        self, X: Any, queries: Features | None, question: Question, present: Callable[[Any], Sequence] = tuple
    ) -> Sequence:
        """The arrays of `present(answer)`. They are lazy if the queries are in a Dask collection."""
        index = self.index_
        if is_chunked(X) or (X is None and isinstance(index, Shards)):
            from fastml.neighbors.lazy import ask_lazily

            return ask_lazily(index, question, present, X, queries)
        return present(index.ask(question, queries, self.n_jobs))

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

    def _short_cut(self, X: Any, k: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The neighbours of one query or a few in a plain array. None for all else, errors included."""
        fitted = self.__dict__
        if type(X) is not ndarray or "index_" not in fitted or "feature_names_in_" in fitted:
            return None
        index = self.index_
        if k is None:
            k = self.n_neighbors if type(self.n_neighbors) is int else self._own_count()
        if type(k) is not int or type(index) is not Index:
            return None
        singles = index.singles
        return (singles and singles.nearest(X, k)) or index.rank_few(X, k)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_queries, n_features), default=None
            The queries; with ``metric="precomputed"``, their distances to each training row. With None,
            the training rows, none being its own neighbour. Queries in a Dask collection get lazy results.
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
        if found := self._short_cut(X, n_neighbors):
            return found if return_distance else found[1]
        queries = self._read_queries(X)
        k = self._count_neighbors(n_neighbors, queries)
        if return_distance:
            return tuple(self._answer(X, queries, Nearest(k, _distances_and_rows)))
        return self._answer(X, queries, Nearest(k, _rows_alone))[0]

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The result of `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones with ``mode="connectivity"``, and the distances with ``mode="distance"``.
        """
        summary = _distances_and_rows if wants_distances(mode) else _rows_alone
        queries, graph = self._read_queries(X), self._graph_maker()

        def as_graph(found: Sequence[np.ndarray]) -> list:
            *distances, rows = found
            values = distances[0].ravel() if distances else np.ones(rows.size)
            return [graph(values, rows.ravel(), np.full(len(rows), rows.shape[1]))]

        return self._answer(
            X, queries, Nearest(self._count_neighbors(n_neighbors, queries), summary), as_graph
        )[0]

    def _graph_maker(self) -> Callable[[np.ndarray, np.ndarray, np.ndarray], Any]:
        """A function that holds no reference to the model, so that it can go to a cluster's workers."""
        kind = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
        n_rows = self.n_samples_fit_

        def graph(values: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> Any:
            return kind((values, rows, np.append(0, np.cumsum(counts))), shape=(len(counts), n_rows))

        return graph

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _distances_and_rows(*found: np.ndarray) -> Sequence[np.ndarray]:
    return found[:2]


def _rows_alone(*found: np.ndarray) -> Sequence[np.ndarray]:
    return found[1:2]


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
