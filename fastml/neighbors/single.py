"""One query at a time, where making buffers and finding their types would outlast the search itself."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from fastml.kernels.neighbors.metrics import Metric
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, empty_lists
from fastml.neighbors.metrics import MOST_UNDER_COSINE
from fastml.neighbors.scans import PlainScan
from fastml.neighbors.tree import Tree

Found = tuple[np.ndarray, np.ndarray]  # distances and rows, with a line for each query


class BoundSearch:
    """A route's kernel, bound to the buffers for one query and its k neighbours."""

    def __init__(self, metric: Metric, route: Tree | PlainScan, k: int) -> None:
        queries, lists = np.empty((1, metric.n_columns)), empty_lists(1, k)
        self.search = route.bind_search(metric, queries, lists)
        self.point = queries[0]
        self.distances, self.rows = lists.distances[:, :k], lists.rows[:, :k]

    def nearest(self, query: np.ndarray) -> Found | None:
        self.point[...] = query
        if largest_magnitude(self.point) > MOST_UNDER_COSINE:  # the strictest of any metric's limits
            return None
        self.search()
        if self.distances.item(-1) == math.inf:
            return None
        return self.distances.copy(), self.rows.copy()


class SingleSearches:
    """Keeps bound searches between calls. A call takes one out while it works, so threads never share."""

    def __init__(self, metric: Metric, route: Tree | PlainScan) -> None:
        self.metric, self.route = metric, route
        self.shape = 1, metric.n_columns
        self.idle_by_k: dict[int, list[BoundSearch]] = defaultdict(list)

    def nearest(self, queries: Any, k: int) -> Found | None:
        """None for all but one dense query with a short list, and wherever an error may be due."""
        if queries.shape != self.shape or not isinstance(queries, np.ndarray) or k > MOST_KEPT_SORTED:
            return None
        idle = self.idle_by_k[k]
        try:
            search = idle.pop()
        except IndexError:
            search = BoundSearch(self.metric, self.route, k)
        found = search.nearest(queries)
        idle.append(search)
        return found
