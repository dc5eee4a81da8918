"""One query at a time, where making buffers and finding their types would outlast the search itself."""

from collections.abc import Callable
from functools import cached_property
from math import inf

import numpy as np

from fastml.kernels.compiling import bind
from fastml.kernels.neighbors.metrics import Cosine, Euclidean, Haversine, Metric
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, empty_lists
from fastml.kernels.neighbors.sphere import MOST_RADIANS, locate
from fastml.neighbors.metrics import MOST_UNDER_COSINE
from fastml.neighbors.scans import PlainScan
from fastml.neighbors.screen import ScreenedScan
from fastml.neighbors.tree import Tree, build_tree

DenseRoute = PlainScan | ScreenedScan | Tree
Search = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray] | None]
MOST_COPIED_CELLS = 1 << 18
PLAIN_DTYPES = frozenset(map(np.dtype, "?fd" + np.typecodes["AllInteger"]))


def bind_search(metric: Metric, route: DenseRoute, k: int) -> Search:
    """A route's kernel, bound to the buffers for one query and its k neighbours."""
    query, lists = np.empty((1, route.X.shape[1])), empty_lists(1, k)
    point = np.empty((1, metric.n_columns)) if isinstance(metric, Haversine) else query
    place = None if point is query else bind(locate, query, point)
    run = route.bind_search(metric, point, lists)
    # NaN and infinity leave a Euclidean list empty, so there the search is its own check.
    magnitude = None if type(metric) is Euclidean else bind(largest_magnitude, query[0])
    largest = MOST_RADIANS if isinstance(metric, Haversine) else MOST_UNDER_COSINE
    distances, rows = lists.distances[:, :k], lists.rows[:, :k]
    farthest = distances[0, -1:].data

    def search(X: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        query[...] = X
        if magnitude and magnitude() > largest:
            return None
        if place:
            place()
        run()
        return (distances.copy(), rows.copy()) if farthest[0] < inf else None

    return search


class SingleSearches:
    """Keeps bound searches between calls. A call takes one out while it works, so threads never share."""

    def __init__(self, metric: Metric, route: DenseRoute) -> None:
        self.metric, self.route = metric, route
        self.idle: dict[tuple, list[Search]] = {}  # by the query's shape and dtype, and k

    @cached_property
    def _fastest_route(self) -> DenseRoute:
        """A plain scan lays out the rows at every call. In a tree of one leaf they stay laid out."""
        X = self.route.X
        if (
            isinstance(self.route, PlainScan)
            and X.size <= MOST_COPIED_CELLS
            and not isinstance(self.metric, Cosine)
        ):
            return build_tree(self.metric, X, len(X), 1)
        return self.route

    def nearest(self, X: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray] | None:
        """None for all but one row of numbers and a short list, and wherever an error is due."""
        try:
            idle = self.idle[X.shape, X.dtype, k]
            search = idle.pop()
        except LookupError:
            n_rows, n_columns = self.route.X.shape
            is_one_row = X.shape == (1, n_columns) and X.dtype in PLAIN_DTYPES
            if not (is_one_row and 0 < k <= min(n_rows, MOST_KEPT_SORTED)):
                return None
            idle = self.idle.setdefault((X.shape, X.dtype, k), [])
            search = bind_search(self.metric, self._fastest_route, k)
        found = search(X)
        idle.append(search)
        return found
