"""The k-d tree, built a level at a time with each level's nodes shared among the threads."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.rows import split_rows
from fastml.backends.threads import run_each
from fastml.kernels.neighbors.metrics import Metric
from fastml.kernels.neighbors.scan import STRIP
from fastml.kernels.neighbors.shortlist import Shortlists
from fastml.kernels.neighbors.tree import FAN_OUT, WIDEST_STRIP, Nodes, fill_nodes, search_tree, split_nodes
from fastml.neighbors import costs

LEAST_LEAF_SIZE = 96  # a strip of rows costs no more than a node, so smaller leaves only add nodes
ROW_WORK = 10  # of fetching a row from a random place, in cells
SAMPLED_ROWS = 100  # about how many a node's cuts are chosen from


class Tree(NamedTuple):
    X: np.ndarray
    nodes: Nodes
    depth: int
    cost: float = 0

    @property
    def most_steps(self) -> int:
        """Of a search that opens every node and measures every strip."""
        leaf_sizes = np.diff(self.nodes.edges)[self.nodes.children == 0]
        return len(self.nodes.edges) + int(np.ceil(leaf_sizes / STRIP).sum())

    def search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> int:
        path, gaps = np.empty(self.depth, np.int64), np.empty((self.depth, FAN_OUT))
        return search_tree(metric, self.nodes, queries, lists, path, gaps)

    def probed(self, metric: Metric, probes: np.ndarray, lists: Shortlists) -> "Tree":
        """The same route, with the cost of the steps that these queries take."""
        steps = self.search(metric, probes, lists) / len(probes)
        return self._replace(cost=steps * costs.tree_step(self.X) + costs.listing(lists))


def build_tree(X: np.ndarray, leaf_size: int, threads: int) -> Tree:
    """Cut the rows from the root down, then copy the leaves and find the boxes from the bottom up."""
    n_rows, n_columns = X.shape
    order, leaf_size = np.arange(n_rows), max(leaf_size, LEAST_LEAF_SIZE)
    levels = _grow(X, order, leaf_size, threads)
    edges = np.concatenate(levels)
    is_inner = np.diff(edges) > leaf_size
    children = np.cumsum(is_inner).reshape(is_inner.shape) * is_inner  # levels list them in just this order
    boxes = np.empty((len(edges), n_columns, 2, FAN_OUT), X.dtype)
    points = np.empty(X.size + WIDEST_STRIP, X.dtype)
    points[X.size :] = 0  # the last strip reads this far
    nodes = Nodes(edges, children, boxes, order, points)

    first, node_work = len(edges), FAN_OUT * leaf_size / 2 * (n_columns + ROW_WORK)
    for level in reversed(levels):
        first -= len(level)
        run_each(partial(_fill, X, nodes, first), split_rows(len(level), node_work), threads)
    return Tree(X, nodes, len(levels))


def _fill(X: np.ndarray, nodes: Nodes, first: int, part: slice) -> None:
    fill_nodes(X, nodes, first + part.start, first + part.stop)


def _grow(X: np.ndarray, order: np.ndarray, leaf_size: int, threads: int) -> list[np.ndarray]:
    """Rearrange `order` into leaves, and return the edges of each level's nodes."""
    levels, starts, stops = [], np.array([0]), np.array([len(X)])
    while len(starts):
        edges = np.repeat(stops[:, None], FAN_OUT + 1, axis=1)
        edges[:, 0] = starts
        node_work = ROW_WORK * (stops - starts).sum() / len(edges) + SAMPLED_ROWS * X.shape[1]
        parts = [edges[part] for part in split_rows(len(edges), node_work)]
        run_each(lambda part: split_nodes(X, order, part, leaf_size), parts, threads)
        levels.append(edges)
        is_inner = np.diff(edges) > leaf_size
        starts, stops = edges[:, :-1][is_inner], edges[:, 1:][is_inner]
    return levels
