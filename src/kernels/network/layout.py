"""Where a network's numbers lie in memory.

Weights. A layer is a matrix with its biases in row 0. It is cut into panels no wider than a tile, and all
panels follow one another in one flat array, so that a tile reads its panel front to back.

Units. Each row holds one example's values for all layers side by side, each layer starting on a vector.
Just before a layer stands a 1, which meets the biases in the same product as the weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.csr import SparseRows
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import CACHE_LINE_BYTES, lane_count, round_up, zero_tile
from fastml.kernels.vector import Array, Block, minimum, span, when, zeros

SHORT_TILE_ROWS = 2


class Layer(NamedTuple):
    """One row of the table of layers."""

    inputs: Any
    outputs: Any
    padded_outputs: Any
    source: Any  # the column of the units that holds the 1 before the inputs
    target: Any  # the column of the units that holds the first output
    delta: Any  # the column of the deltas that belongs to the first output
    first_row: Any  # counting the rows of all earlier panels
    first_cell: Any  # among the weights
    panel_rows: Any
    n_panels: Any
    panel_width: Any
    n_wider: Any  # the first panels are one vector wider
    lanes: Any


class Network(NamedTuple):
    layers: Any
    weights: Any
    activation: Any
    link: Any


class Slice(NamedTuple):
    """Some rows of X, with their units and deltas."""

    X: Any
    rows: Array
    units: Array
    deltas: Any = None


class Panel(NamedTuple):
    column: Any  # its first output
    width: Any
    first_row: Any
    first_cell: Any
    n_rows: Any

    def of(self, weights: Array) -> Array:
        """Its matrix, within the weights or an array laid out like them."""
        size = weights.dtype.itemsize
        return replace(
            weights[self.first_cell :], shape=(self.n_rows, self.width), strides=(self.width * size, size)
        )


def lay_out(sizes: tuple[int, ...], dtype: np.dtype, sparse_input: bool) -> list[Layer]:
    """Place the layers. Sparse input is read where it is, and takes no room among the units."""
    lanes = lane_count(dtype)
    layers = []
    source, target = lanes - 1, 2 * lanes + (0 if sparse_input else round_up(sizes[0], lanes))
    delta = row = cell = 0
    for inputs, outputs in pairwise(sizes):
        padded = round_up(outputs, lanes)
        n_panels = -(-padded // (TILE_VECTORS * lanes))
        vectors, n_wider = divmod(padded // lanes, n_panels)  # five vectors run best as 3 + 2
        panels = round_up(1 + inputs, TILE_ROWS), n_panels, vectors * lanes, n_wider, lanes
        layers.append(layer := Layer(inputs, outputs, padded, source, target, delta, row, cell, *panels))
        source, target = target - 1, target + padded + lanes
        delta, row, cell = delta + padded, row + n_panels * layer.panel_rows, cell + padded * layer.panel_rows
    return layers


def spaced(columns: int, dtype: np.dtype) -> int:
    """Pad a row to an odd number of cache lines, so that a column is spread over the whole cache."""
    line = CACHE_LINE_BYTES // dtype.itemsize
    return (-(-columns // line) | 1) * line


def layer_at(layers: Array, number: Any) -> Layer:
    return Layer(*(layers[number, field] for field in range(len(Layer._fields))))


def last_layer(layers: Array) -> Layer:
    return layer_at(layers, layers.shape[0] - 1)


def reads_sparse(layer: Layer, part: Slice) -> Block:
    return (layer.first_row == 0) & isinstance(part.X, SparseRows)


def panel_at(layer: Layer, number: Any, lesser: Callable = minimum) -> Panel:
    """Python calls this too, with `min`."""
    start, stop = (
        n * layer.panel_width + lesser(n, layer.n_wider) * layer.lanes for n in (number, number + 1)
    )
    rows = layer.panel_rows
    return Panel(start, stop - start, layer.first_row + number * rows, layer.first_cell + start * rows, rows)


def each_panel(layer: Layer) -> Iterator[Panel]:
    for number in span(0, layer.n_panels):
        yield panel_at(layer, number)


def tile_of_width(width: Block, kind: Array) -> Iterator[Block]:
    """Traces a `for` body once for each tile width; the one that matches is the one that runs."""
    for vectors in range(1, TILE_VECTORS + 1):
        with when(width == vectors * lane_count(kind.dtype)):
            yield zero_tile(kind, vectors)


def each_tile(n_rows: Block, width: Block, kind: Array) -> Iterator[tuple[Block, Block]]:
    """Cover the rows with full tiles, then short ones. Yields each tile's zeros and first row."""
    whole = n_rows // TILE_ROWS * TILE_ROWS
    for zero in tile_of_width(width, kind):
        for row in span(0, whole, TILE_ROWS):
            yield zero, row
        for row in span(whole, n_rows, SHORT_TILE_ROWS):
            yield zeros(kind, SHORT_TILE_ROWS, zero.vectors), row


def inputs_of(layer: Layer, units: Array) -> Array:
    """The layer's inputs, led by the column of ones."""
    return units[:, layer.source : layer.source + 1 + layer.inputs]


def outputs_of(layer: Layer, units: Array) -> Array:
    return units[:, layer.target : layer.target + layer.padded_outputs]


def deltas_of(layer: Layer, deltas: Array) -> Array:
    return deltas[:, layer.delta : layer.delta + layer.padded_outputs]
