"""NearestNeighbors: search alone, by count or by radius."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastml.neighbors.base import SEARCH_RULES, NeighborsEstimator, wants_distances
from fastml.neighbors.radius import RadiusSearch, Ragged
from fastml.parameters import NONE, integer, number


class NearestNeighbors(NeighborsEstimator):
    """Exact neighbour search: the rows that direct float64 subtraction gives, by distance and then by row.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many `kneighbors` finds.
    radius : float, default=1.0
        How far `radius_neighbors` looks.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        The route, which never changes the answer. "auto" measures the data. "ball_tree" runs the k-d tree.
        Sparse rows, and the cosine and precomputed metrics, are always scanned. Haversine takes the tree
        unless this is "brute".
    leaf_size : int, default=30
        The most rows in a leaf of the tree, if above 96.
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
        The route taken.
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
        features = self._read_rows(X)
        return self._adopt(features.n_columns, features.names, **self._fit_index(features, self.n_neighbors))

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
        runs = self._within(X, radius, sort_results, return_distance)
        rows = _one_array_a_query([(run.counts, run.rows) for run in runs])
        if not return_distance:
            return rows
        return _one_array_a_query([(run.counts, run.distances) for run in runs]), rows

    def radius_neighbors_graph(
        self, X: Any = None, radius: Any = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """The result of `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones with ``mode="connectivity"``, and the distances with ``mode="distance"``.
        """
        with_distances = wants_distances(mode)
        runs = self._within(X, radius, sort_results, with_distances)
        counts, distances, rows = map(np.concatenate, zip(*runs, strict=True))
        return self._graph(distances if with_distances else np.ones(len(rows)), rows, counts)

    def _within(self, X: Any, radius: Any, sort_results: bool, with_distances: bool) -> list[Ragged]:
        queries = self._read_queries(X)
        radius = self.radius if radius is None else radius
        n_queries = self.n_samples_fit_ if queries is None else queries.n_rows
        radii = np.array(radius, np.float64).ravel()
        if len(radii) not in (1, n_queries) or not (radii >= 0).all():
            raise ValueError(f"radius must be a number >= 0, or one for each query. Got {radius!r} instead.")
        search = RadiusSearch(self.index_, by_row=not sort_results, with_distances=with_distances)
        return search.run(queries, radii, self.n_jobs)


def _one_array_a_query(runs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    pieces = []
    for counts, values in runs:
        ends = np.cumsum(counts).tolist()
        pieces += [values[start:stop] for start, stop in pairwise([0, *ends])]
    return np.fromiter(pieces, object, len(pieces))
