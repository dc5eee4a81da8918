"""A k-d tree whose nodes hold three levels of cuts, so that one vector step measures eight children's boxes.

Boxes are the true extents of their rows. So the cuts, made from small samples, only affect the speed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.metrics import Buffer, Metric, coordinate, measure, measure_boxes
from fastml.kernels.neighbors.scan import STRIP, STRIP_VECTORS
from fastml.kernels.neighbors.shortlist import LANES, Shortlists, clear, offer
from fastml.kernels.vector import (
    Array,
    Block,
    bits,
    columns,
    formula,
    load,
    lowest,
    lowest_bit,
    store,
    where,
    zeros,
)

FAN_OUT = 8
NODE_VECTORS = FAN_OUT // LANES
WIDEST_STRIP = 32  # on any processor, so that a fitted tree can move between them
LEAST_SAMPLES, ROWS_PER_SAMPLE = 12, 16  # of the rows that a cut is chosen from
SAMPLE_PLACES = np.arange(1, 65) * (np.sqrt(5) - 1) / 2 % 1  # evenly spread, with no period to fall in with


class Nodes(NamedTuple):
    edges: Buffer  # (nodes, FAN_OUT + 1): child c holds order[edges[c] : edges[c + 1]]
    children: Buffer  # (nodes, FAN_OUT): a child's own node, or 0 for a leaf
    boxes: Buffer  # (nodes, columns, low | high, FAN_OUT)
    order: Buffer  # the training rows, leaf by leaf
    points: Buffer  # their values, flat; each leaf's are shaped (columns, rows)


@inline
def _choose_cut(X: np.ndarray, rows: np.ndarray) -> tuple[int, float]:
    """The column that varies most in a sample of the rows, and its mean there."""
    n_samples = min(len(SAMPLE_PLACES), LEAST_SAMPLES + len(rows) // ROWS_PER_SAMPLE)
    best_column, best_mean, best_spread = 0, np.nan, 0.0
    for column in range(X.shape[1]):
        origin, total, squares = np.float64(X[rows[0], column]), 0.0, 0.0
        for sample in range(n_samples):
            gap = _cell(X, rows, int(SAMPLE_PLACES[sample] * len(rows)), column) - origin
            total, squares = total + gap, squares + gap * gap
        spread = n_samples * squares - total * total
        if spread > best_spread:
            best_column, best_mean, best_spread = column, origin + total / n_samples, spread
    return best_column, best_mean


@formula
def _cell(X: Array, rows: Array, position: Block, column: Block) -> Block:
    """This and `_swap` are formulas so that no time goes on numba's handling of negative indices."""
    return X[rows[position], column]


@formula
def _swap(rows: Array, first: Block, second: Block) -> None:
    rows[first], rows[second] = rows[second], rows[first]


@kernel
def split_nodes(X: np.ndarray, order: np.ndarray, edges: np.ndarray, leaf_size: int) -> None:
    """Cut each node's largest part until it has FAN_OUT parts, or only leaves.

    A node's `edges` come as its start followed by copies of its stop, which is one part and empty ones.
    """
    for node in range(len(edges)):
        for n_parts in range(1, FAN_OUT):
            start = stop = 0
            for part in range(n_parts):
                if edges[node, part + 1] - edges[node, part] > stop - start:
                    start, stop = edges[node, part], edges[node, part + 1]
            if stop - start <= leaf_size:
                break
            rows = order[start:stop]
            column, threshold = _choose_cut(X, rows)
            n_below = 0
            for position in range(len(rows)):
                is_below = _cell(X, rows, position, column) <= threshold
                _swap(rows, position, n_below)
                n_below += is_below
            if not 0 < n_below < len(rows):  # the sampled rows were all the same, so any cut will do
                n_below = len(rows) // 2
            edge = start + n_below
            for part in range(1, FAN_OUT):  # insert it in order
                edges[node, part], edge = min(edges[node, part], edge), max(edges[node, part], edge)


@kernel
def fill_nodes(metric: Metric, X: np.ndarray, tree: Nodes, first: int, stop: int) -> None:
    """Copy the leaves of these nodes and find their children's boxes. Deeper nodes are filled already."""
    n_columns = metric.n_columns
    for node in range(first, stop):
        for child in range(FAN_OUT):
            start, inner = tree.edges[node, child], tree.children[node, child]
            rows = tree.order[start : tree.edges[node, child + 1]]
            any_row = tree.order[min(start, len(X) - 1)]  # an empty child's box is never used
            for column in range(n_columns):
                low = high = coordinate(metric, X, any_row, column)
                if inner:
                    for part in range(FAN_OUT):
                        if tree.edges[inner, part] < tree.edges[inner, part + 1]:
                            low = min(low, tree.boxes[inner, column, 0, part])
                            high = max(high, tree.boxes[inner, column, 1, part])
                else:
                    values = tree.points[start * n_columns + column * len(rows) :]
                    for position in range(len(rows)):
                        value = values[position] = coordinate(metric, X, rows[position], column)
                        low, high = min(low, value), max(high, value)
                tree.boxes[node, column, 0, child], tree.boxes[node, column, 1, child] = low, high


@formula
def _measure_children(metric: Metric, tree: Nodes, node: Block, query: Array) -> Block:
    like, edges = zeros(np.float64, 1, NODE_VECTORS), tree.edges[node]
    starts, stops = (load(like.view(np.int64), edges, first) for first in range(2))
    return where(starts < stops, measure_boxes(metric, like, tree.boxes[node], query), np.inf)


@formula
def _measure_strip(
    metric: Metric, points: Array, start: Block, stop: Block, first: Block, query: Array
) -> Block:
    """Lanes past the leaf's end read the next column's values; `offer` ignores them."""
    n_columns, size, cell = query.shape[0], stop - start, points.dtype.itemsize
    leaf = replace(points[start * n_columns :], shape=(n_columns, size), strides=(size * cell, cell))
    return measure(metric, zeros(np.float64, 1, STRIP_VECTORS), leaf, first - start, query)


@kernel
def search_tree(
    metric: Metric, tree: Nodes, queries: np.ndarray, lists: Shortlists, path: np.ndarray, gaps: np.ndarray
) -> int:
    """Visit boxes depth first, the nearest first, while they are within the limit. Returns the steps taken.

    `path` (depth) and `gaps` (depth, FAN_OUT) are scratch: the open nodes, and their children's totals.
    """
    steps = len(queries)  # each opens the root
    for query in range(len(queries)):
        clear(metric, lists, query)
        point, depth = queries[query], 0
        path[0] = 0
        unvisited = _measure_children(metric, tree, 0, point)
        while True:
            nearest = lowest(unvisited)
            if nearest <= lists.limits[query]:
                node, child = path[depth], lowest_bit(bits(unvisited == nearest))
                unvisited = where(columns(unvisited) == child, np.inf, unvisited)
                inner = tree.children[node, child]
                if inner:
                    store(gaps, (depth, 0), unvisited)
                    depth, steps = depth + 1, steps + 1
                    path[depth], unvisited = inner, _measure_children(metric, tree, inner, point)
                    continue
                start, stop = tree.edges[node, child], tree.edges[node, child + 1]
                for first in range(start, stop, STRIP):
                    totals = _measure_strip(metric, tree.points, start, stop, first, point)
                    offer(metric, lists, query, totals, tree.order[first : min(first + STRIP, stop)])
                    steps += 1
            elif depth:
                depth -= 1
                unvisited = load(unvisited, gaps, (depth, 0))
            else:
                break
    return steps
