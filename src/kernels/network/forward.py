"""The forward pass of training, for a few dozen rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fastml.kernels.csr import SparseRows
from fastml.kernels.network.activations import Dropout, bend, drop, rectify
from fastml.kernels.network.layout import (
    Layer,
    Network,
    Slice,
    each_panel,
    each_tile,
    inputs_of,
    last_layer,
    layer_at,
    outputs_of,
    reads_sparse,
)
from fastml.kernels.network.outputs import OutputSheet, apply_link, sheet_in
from fastml.kernels.network.products import Operands, multiply_sparse, paired
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    load_clipped,
    minimum,
    prefetch,
    repeat,
    span,
    store,
    total,
    when,
    where,
    width,
    zeros,
)

ROWS_FETCHED_AHEAD = 12


@formula
def gather(X: Any, rows: Array, layers: Array, units: Array) -> Any:
    """Copy X[rows] into the units. Returns 0, or NaN if any cell is not finite."""
    like = zeros(units)
    if isinstance(X, SparseRows):
        return total(like)
    inputs = inputs_of(layer_at(layers, 0), units)[:, 1:]
    n_vectors = (X.shape[1] + width(like) - 1) // width(like)

    def copy_row(position: Block, flaws: Block) -> Block:
        source, coming = X[rows[position]], X[rows[minimum(position + ROWS_FETCHED_AHEAD, rows.shape[0] - 1)]]
        prefetch(coming, X.shape[1] - 1)

        def copy_vector(number: Block, row_flaws: Block) -> Block:
            prefetch(coming, number * width(like))
            cells = load_clipped(like, source, number * width(like))
            store(inputs, (position, number * width(like)), cells)
            return fma(cells, 0, row_flaws)

        return flaws + repeat(n_vectors, copy_vector, like)

    return total(repeat(rows.shape[0], copy_row, like))


def forward(network: Network, part: Slice, operands: Operands, dropout: Dropout) -> None:
    """aˡ⁺¹ = g([1, aˡ] Wˡ), with no g for the last layer."""
    n_layers = network.layers.shape[0]
    for number in span(0, n_layers):
        layer, is_hidden = layer_at(network.layers, number), number < n_layers - 1
        _multiply_layer(network.weights, layer, where(is_hidden, network.activation.slope, 1), part, operands)
        with when(is_hidden):
            bend(network.activation, outputs_of(layer, part.units))
            drop(dropout, layer.delta, outputs_of(layer, part.units))


def _multiply_layer(weights: Array, layer: Layer, slope: Block, part: Slice, operands: Operands) -> None:
    is_sparse = reads_sparse(layer, part)
    dense_inputs = where(is_sparse, 0, 1 + layer.inputs)
    inputs = paired(inputs_of(layer, part.units)[:, :dense_inputs], 1, operands.left)
    outputs = outputs_of(layer, part.units)

    for panel in each_panel(layer):
        matrix = panel.of(weights)
        right = paired(matrix[:dense_inputs], 0, operands.right)
        for zero, row in each_tile(part.rows.shape[0], panel.width, outputs):
            fetch = partial(_fetch_panel, matrix[layer.panel_rows :], row // TILE_ROWS * right.shape[0])
            dense = partial(operands.multiply, zero, inputs, right, row, fetch)
            sparse = partial(multiply_sparse, zero, part.X, part.rows[row:], matrix)
            z = branch(is_sparse, sparse, dense) if isinstance(part.X, SparseRows) else dense()
            store(outputs, (row, panel.column), rectify(z, slope))


def _fetch_panel(following: Array, done: Block, k: Block) -> None:
    """Another core may have just changed the next panel. Eight tiles fetch all of it."""
    prefetch(following, (0, (done + k) * (following.shape[1] // 8)))


def each_sheet(layers: Array, link: Block, units: Array, space: Array) -> Iterator[tuple[slice, OutputSheet]]:
    """Turn the last layer's scores into outputs, a vector of rows at a time. Yields rows and sheet."""
    layer, lanes = last_layer(layers), width(zeros(units))
    sheet, scores = sheet_in(space, layer.outputs, layer.padded_outputs), outputs_of(layer, units)
    for start in span(0, units.shape[0], lanes):
        rows = slice(start, minimum(start + lanes, units.shape[0]))
        copy_transposed(scores[rows], sheet.scores[: layer.padded_outputs, :lanes])
        apply_link(link, sheet)
        yield rows, sheet
