"""NearestNeighbors: search alone, by count or by radius."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastml.inputs import Features, is_chunked
from fastml.neighbors.base import SEARCH_RULES, NeighborsEstimator, wants_distances
from fastml.neighbors.choice import Plan
from fastml.neighbors.index import open_small_index
from fastml.neighbors.radius import Ragged, Within, end_to_end
from fastml.parameters import NONE, integer, number

# These have a short fit of their own, since on a small table the general one would outlast the queries.
USUAL_SEARCH = "minkowski", 2, None, "auto"


class NearestNeighbors(NeighborsEstimator):
    """Exact neighbour search: the rows that direct float64 subtraction gives, by distance and then by row.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many `kneighbors` finds.
    radius : float, default=1.0
        How far `radius_neighbors` looks.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The route, which never changes the answer. "auto" measures the data. It and "brute" build their index
        only once the queries repay it. "ball_tree" runs the k-d tree. Sparse rows, and the cosine and
        precomputed metrics, are always scanned, and haversine always takes the tree.
    leaf_size : int, default=30
        The most rows in a leaf of the tree, if above 160.
    metric : str, default="minkowski"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "haversine" or
        "precomputed", or scikit-learn's other names for them.
    p : float, default=2
        The power of the Minkowski metric.
    metric_params : dict, default=None
        For the Minkowski metric: "w", a weight for each column, and "p", in place of `p`.
    n_jobs : int, default=None
        The number of threads. None means every core that the process may use.

    Attributes
    ----------
    algorithm_ : {"brute", "kd_tree"}
        The index's route. Reading this builds the index, if no query has yet.
    effective_metric_ : str
        The metric's name; "euclidean", say, for Minkowski's with ``p=2``.
    effective_metric_params_ : dict
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had column names.
    """

    _rules = {**SEARCH_RULES, "n_neighbors": integer(1) | NONE, "radius": number(0, ends="[]") | NONE}

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X, which the model goes on reading in place. `y` is ignored."""
        self._check_parameters()
        k: Any = self.n_neighbors
        search = self.metric, self.p, self.metric_params, self.algorithm
        is_usual = type(X) is np.ndarray and search == USUAL_SEARCH and type(k) is type(self.leaf_size) is int
        if is_usual and (index := open_small_index(X, Plan("auto", k, self.leaf_size))):
            return self._adopt(
                X.shape[1],
                None,
                effective_metric_="euclidean",
                effective_metric_params_={},
                n_samples_fit_=len(X),
                index_=index,
            )
        table = self._open_chunks(X, None, None).rows if is_chunked(X) else self._read_rows(X)
        features = table if isinstance(table, Features) else table.features
        return self._adopt(features.n_columns, features.names, **self._fit_index(table, self.n_neighbors))

    def radius_neighbors(
        self, X: Any = None, radius: Any = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the training rows at most `radius` from each query.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_queries, n_features), default=None
            As for `kneighbors`.
        radius : float or array of shape (n_queries,), default=None
            None means the estimator's own.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether to order each query's neighbours by distance and then by row, rather than by row alone.

        Returns
        -------
        distances : object array of shape (n_queries,), each a float64 array
            Only if `return_distance`.
        rows : object array of shape (n_queries,), each an int64 array
        """

        def as_arrays(runs: list[Ragged]) -> list[np.ndarray]:
            rows = _one_array_a_query([(run.counts, run.rows) for run in runs])
            if not return_distance:
                return [rows]
            return [_one_array_a_query([(run.counts, run.distances) for run in runs]), rows]

        queries = self._read_queries(X)
        found = self._answer(
            X, queries, self._within(X, queries, radius, sort_results, return_distance), as_arrays
        )
        return tuple(found) if return_distance else found[0]

    def radius_neighbors_graph(
        self, X: Any = None, radius: Any = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """The result of `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones with ``mode="connectivity"``, and the distances with ``mode="distance"``.
        """
        with_distances = wants_distances(mode)
        queries, graph = self._read_queries(X), self._graph_maker()

        def as_graph(runs: list[Ragged]) -> list:
            counts, distances, rows = end_to_end(runs)
            return [graph(distances if with_distances else np.ones(len(rows)), rows, counts)]

        return self._answer(
            X, queries, self._within(X, queries, radius, sort_results, with_distances), as_graph
        )[0]

    def _within(
        self, X: Any, queries: Features | None, radius: Any, sort_results: bool, with_distances: bool
    ) -> Within:
        radius = self.radius if radius is None else radius
        if is_chunked(radius) or (is_chunked(X) and np.size(radius) != 1):
            raise ValueError("radius cannot be a Dask collection, and must be one number for queries in one.")
        n_queries = self.n_samples_fit_ if queries is None else queries.n_rows
        radii = np.array(radius, np.float64).ravel()
        if len(radii) not in (1, n_queries) or not (radii >= 0).all():
            raise ValueError(f"radius must be a number >= 0, or one for each query. Got {radius!r} instead.")
        return Within(radii, by_row=not sort_results, with_distances=with_distances)


def _one_array_a_query(runs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    pieces = []
    for counts, values in runs:
        ends = np.cumsum(counts).tolist()
        pieces += [values[start:stop] for start, stop in pairwise([0, *ends])]
    return np.fromiter(pieces, object, len(pieces))
