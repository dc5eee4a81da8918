"""A k-d tree whose nodes hold three levels of cuts, so that one vector step measures eight children's boxes.

Boxes are the true extents of their rows. So the cuts, made from small samples, only affect the speed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.metrics import Buffer, Metric, measure, measure_boxes
from fastml.kernels.neighbors.shortlist import (
    LANES,
    LONGEST_RUN,
    STRIP,
    STRIP_VECTORS,
    Shortlists,
    clear,
    note,
    offer,
)
from fastml.kernels.vector import (
    Array,
    Block,
    bits,
    branch,
    columns,
    formula,
    highest,
    load,
    lowest,
    lowest_bit,
    maximum,
    minimum,
    span,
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
    points: Buffer  # (rows + WIDEST_STRIP, columns) their values, but each leaf's stretch is transposed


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


def _leaf(points: Array, start: Block, stop: Block) -> Array:
    """A leaf's values, as (columns, rows). A last strip's spare lanes run on into whatever follows."""
    size, cell = stop - start, points.dtype.itemsize
    return replace(points[start], shape=(points.shape[1], size + WIDEST_STRIP), strides=(size * cell, cell))


def _widen(box: Array, column: Any, low: Block, high: Block) -> None:
    box[column, 0], box[column, 1] = minimum(low, box[column, 0]), maximum(high, box[column, 1])


def _fill_leaf(metric: Metric, X: Array, tree: Nodes, start: Block, stop: Block, box: Array) -> None:
    leaf, like = _leaf(tree.points, start, stop), zeros(np.float64, 1, STRIP_VECTORS)
    for column in span(0, X.shape[1]):
        for position in span(0, stop - start):
            leaf[column, position] = X[tree.order[start + position], column]

    def take_in(is_row: Block, x: Block, column: Any) -> Block:
        _widen(box, column, lowest(where(is_row, x, np.inf)), highest(where(is_row, x, -np.inf)))
        return is_row

    for first in span(0, stop - start, STRIP):
        count = minimum(stop - start - first, STRIP).astype(np.int32)
        metric.fold_columns(like, leaf, first, take_in, columns(like) < count)


def _take_in_children(boxes: Array, box: Array) -> None:
    like = zeros(np.float64, 1, NODE_VECTORS)
    for column in span(0, box.shape[0]):
        _widen(box, column, lowest(load(like, boxes[column, 0], 0)), highest(load(like, boxes[column, 1], 0)))


@formula
def _fill_child(metric: Metric, X: Array, tree: Nodes, node: Block, child: Block) -> None:
    box, inner = tree.boxes[node, :, :, child], tree.children[node, child]
    for column in span(0, box.shape[0]):
        box[column, 0], box[column, 1] = np.inf, -np.inf
    branch(
        inner == 0,
        lambda: _fill_leaf(metric, X, tree, tree.edges[node, child], tree.edges[node, child + 1], box),
        lambda: _take_in_children(tree.boxes[inner], box),
    )


@kernel
def fill_nodes(metric: Metric, X: np.ndarray, tree: Nodes, first: int, stop: int) -> None:
    """Copy the leaves of these nodes and find their children's boxes. Deeper nodes are filled already."""
    for node in range(first, stop):
        for child in range(FAN_OUT):
            _fill_child(metric, X, tree, node, child)


@formula
def _measure_children(metric: Metric, tree: Nodes, node: Block, query: Array) -> Block:
    like, edges = zeros(np.float64, 1, NODE_VECTORS), tree.edges[node]
    starts, stops = (load(like.view(np.int64), edges, first) for first in range(2))
    return where(starts < stops, measure_boxes(metric, like, tree.boxes[node], query), np.inf)


@formula
def _note_leaf(
    metric: Metric, lists: Shortlists, points: Array, ends: tuple, first: Block, count: Block, query: Array
) -> Block:
    """Note `count` rows of a leaf, from the place `first` in the tree's order."""
    like, leaf, skipped = zeros(np.float64, 1, STRIP_VECTORS), _leaf(points, *ends), first - ends[0]
    return note(lists, like, count, lambda place: measure(metric, like, leaf, skipped + place, query))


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
                for first in range(start, stop, LONGEST_RUN):
                    rows = tree.order[first : min(first + LONGEST_RUN, stop)]
                    least = _note_leaf(metric, lists, tree.points, (start, stop), first, len(rows), point)
                    offer(metric, lists, query, least, rows)
                steps += (stop - start + STRIP - 1) // STRIP
            elif depth:
                depth -= 1
                unvisited = load(unvisited, gaps, (depth, 0))
            else:
                break
    return steps
