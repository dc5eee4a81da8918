"""The k-d tree, built a level at a time with each level's nodes shared among the threads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml.backends.rows import MOST_BLOCK_WORK, split_rows
from fastml.backends.threads import run_each
from fastml.kernels.compiling import bind
from fastml.kernels.neighbors.metrics import Haversine, Metric
from fastml.kernels.neighbors.shortlist import STRIP, Shortlists
from fastml.kernels.neighbors.tree import FAN_OUT, WIDEST_STRIP, Nodes, fill_nodes, search_tree, split_nodes
from fastml.neighbors import costs

LEAST_LEAF_SIZE = 160  # a strip of rows costs no more than a node, so smaller leaves only add nodes
ROW_WORK = 10  # of fetching a row from a random place, in cells
SAMPLED_ROWS = 100  # about how many a node's cuts are chosen from


class Tree(NamedTuple):
    X: np.ndarray  # as given, in any layout; searches read the nodes' own copy
    nodes: Nodes
    depth: int
    cost: float = 0

    @property
    def most_steps(self) -> int:
        """Of a search that opens every node and measures every strip."""
        leaf_sizes = _child_sizes(self.nodes.edges)[self.nodes.children == 0]
        return len(self.nodes.edges) + int(np.ceil(leaf_sizes / STRIP).sum())

    def search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> int:
        return search_tree(metric, self.nodes, queries, lists, *self._scratch())

    def bind_search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> Callable[[], int]:
        return bind(search_tree, metric, self.nodes, queries, lists, *self._scratch())

    def _scratch(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(self.depth, np.int64), np.empty((self.depth, FAN_OUT))

    def probed(self, metric: Metric, probes: np.ndarray, lists: Shortlists) -> "Tree":
        """The same route, with the cost of the steps that these queries take."""
        steps = self.search(metric, probes, lists) / len(probes)
        return self._replace(cost=costs.FIRST_OFFER + steps * costs.tree_step(self.X) + costs.listing(lists))


def build_tree(metric: Metric, X: np.ndarray, leaf_size: int, threads: int) -> Tree:
    """Cut the rows from the root down, then copy the leaves and find the boxes from the bottom up."""
    leaf_size = min(max(leaf_size, LEAST_LEAF_SIZE), len(X))
    order = np.arange(len(X))
    levels = _grow(X, order, leaf_size, threads)
    nodes = _empty_nodes(metric, X, np.concatenate(levels), order, leaf_size)

    def fill(part: slice) -> None:
        fill_nodes(metric, X, nodes, first + part.start, first + part.stop)

    node_work = FAN_OUT * leaf_size / 2 * (metric.n_columns + ROW_WORK)
    first = len(nodes.edges)
    for level in reversed(levels):
        first -= len(level)
        run_each(fill, _shares(len(level), node_work, threads), threads)
    return Tree(X, nodes, len(levels))


def _grow(X: np.ndarray, order: np.ndarray, leaf_size: int, threads: int) -> list[np.ndarray]:
    """Rearrange `order` into leaves, and return the edges of each level's nodes."""

    def split(part: slice) -> None:
        split_nodes(X, order, edges[part], leaf_size)

    levels, starts, stops = [], np.array([0]), np.array([len(X)])
    while len(starts):
        edges = stops[:, None].repeat(FAN_OUT + 1, axis=1)
        edges[:, 0] = starts
        node_rows = int((stops - starts).sum()) / len(edges)
        node_work = ROW_WORK * node_rows + SAMPLED_ROWS * X.shape[1]
        run_each(split, _shares(len(edges), node_work, threads), threads)
        levels.append(edges)
        is_inner = _child_sizes(edges) > leaf_size
        starts, stops = edges[:, :-1][is_inner], edges[:, 1:][is_inner]
    return levels


def _empty_nodes(
    metric: Metric, X: np.ndarray, edges: np.ndarray, order: np.ndarray, leaf_size: int
) -> Nodes:
    is_inner = _child_sizes(edges) > leaf_size
    children = is_inner.cumsum().reshape(is_inner.shape) * is_inner  # the levels list nodes in this order
    is_exact = X.dtype == np.float32 and not isinstance(metric, Haversine)
    boxes = np.empty((len(edges), metric.n_columns, 2, FAN_OUT), np.float32 if is_exact else np.float64)
    points = np.empty((len(X) + WIDEST_STRIP, X.shape[1]), X.dtype)
    points[len(X) :] = 0
    return Nodes(edges, children, boxes, order, points)


def _child_sizes(edges: np.ndarray) -> np.ndarray:
    return edges[:, 1:] - edges[:, :-1]


def _shares(n_nodes: int, node_work: float, threads: int) -> list[slice]:
    """Runs of a level's nodes. How they are shared out does not change the tree."""
    is_small = threads == 1 and n_nodes * node_work < MOST_BLOCK_WORK
    return [slice(0, n_nodes)] if is_small else split_rows(n_nodes, node_work)
