"""One query at a time, where making buffers and finding their types would outlast the search itself."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from fastml.kernels.compiling import bind
from fastml.kernels.neighbors.metrics import Haversine, Metric
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, empty_lists
from fastml.neighbors.metrics import MOST_UNDER_COSINE
from fastml.neighbors.scans import PlainScan, Route
from fastml.neighbors.tree import Tree

Found = tuple[np.ndarray, np.ndarray]  # distances and rows, with a line for each query


class BoundSearch:
    """A route's kernel, bound to the buffers for one query and its k neighbours."""

    def __init__(self, metric: Metric, route: Tree | PlainScan, k: int) -> None:
        self.query, lists = np.empty((1, metric.n_columns)), empty_lists(1, k)
        self.magnitude = bind(largest_magnitude, self.query[0])
        self.run = route.bind_search(metric, self.query, lists)
        self.distances, self.rows = lists.distances[:, :k], lists.rows[:, :k]


class SingleSearches:
    """Keeps bound searches between calls. A call takes one out while it works, so threads never share."""

    def __init__(self, metric: Metric, route: Tree | PlainScan) -> None:
        self.metric, self.route = metric, route
        self.shape, self.most = (1, metric.n_columns), min(len(route.X), MOST_KEPT_SORTED)
        self.idle_by_k: dict[int, list[BoundSearch]] = defaultdict(list)

    def nearest(self, X: Any, k: Any) -> Found | None:
        """Takes anything. None for all but one plain row and a short list, and wherever an error is due."""
        is_one_row = type(X) is np.ndarray and X.shape == self.shape and X.dtype.kind in "fiub"
        if not (is_one_row and type(k) is int and 0 < k <= self.most):
            return None
        idle = self.idle_by_k[k]
        try:
            search = idle.pop()
        except IndexError:
            search = BoundSearch(self.metric, self.route, k)
        found = None
        search.query[...] = X
        if search.magnitude() <= MOST_UNDER_COSINE:
            search.run()
            if search.distances.item(-1) < math.inf:
                found = search.distances.copy(), search.rows.copy()
        idle.append(search)
        return found


def single_searches(metric: Metric, route: Route) -> SingleSearches | None:
    if isinstance(route, Tree | PlainScan) and not isinstance(metric, Haversine):
        return SingleSearches(metric, route)
    return None
