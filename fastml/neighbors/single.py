"""One query at a time, where making buffers and finding their types would outlast the search itself."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
from numpy import ndarray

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
MOST_COPIED_CELLS = 1 << 18
PLAIN_DTYPES = frozenset(map(np.dtype, "?fd" + np.typecodes["AllInteger"]))


class BoundSearch:
    """A route's kernel, bound to the buffers for one query and its k neighbours."""

    def __init__(self, metric: Metric, route: DenseRoute, k: int) -> None:
        self.query, lists = np.empty((1, route.X.shape[1])), empty_lists(1, k)
        # NaN and infinity leave a Euclidean list empty, so there the search is its own check.
        self.magnitude = None if type(metric) is Euclidean else bind(largest_magnitude, self.query[0])
        if isinstance(metric, Haversine):
            point = np.empty((1, metric.n_columns))
            place, search = bind(locate, self.query, point), route.bind_search(metric, point, lists)
            self.run: Callable[[], Any] = lambda: (place(), search())
        else:
            self.run = route.bind_search(metric, self.query, lists)
        self.distances, self.rows = lists.distances[:, :k], lists.rows[:, :k]


class SingleSearches:
    """Keeps bound searches between calls. A call takes one out while it works, so threads never share."""

    def __init__(self, metric: Metric, route: DenseRoute) -> None:
        self.metric, self.route = metric, route
        self.shape, self.most = (1, route.X.shape[1]), min(len(route.X), MOST_KEPT_SORTED)
        self.largest = MOST_RADIANS if isinstance(metric, Haversine) else MOST_UNDER_COSINE
        self.idle_by_k: dict[int, list[BoundSearch]] = defaultdict(list)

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

    def nearest(self, X: Any, k: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Takes anything. None for all but one plain row and a short list, and wherever an error is due."""
        is_one_row = type(X) is ndarray and X.shape == self.shape and X.dtype in PLAIN_DTYPES
        if not (is_one_row and type(k) is int and 0 < k <= self.most):
            return None
        idle = self.idle_by_k[k]
        try:
            search = idle.pop()
        except IndexError:
            search = BoundSearch(self.metric, self._fastest_route, k)
        found = None
        search.query[...] = X
        if search.magnitude is None or search.magnitude() <= self.largest:
            search.run()
            if search.distances.item(-1) < inf:
                found = search.distances.copy(), search.rows.copy()
        idle.append(search)
        return found
