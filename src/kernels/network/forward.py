"""The forward pass, for a few dozen rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fastml.kernels.network.activations import Dropout, bend, drop, rectify
from fastml.kernels.network.layout import (
    Network,
    SparseRows,
    each_panel,
    each_tile,
    inputs_of,
    last_layer,
    layer_at,
    outputs_of,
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
def gather(X: Any, rows: Array, network: Network, units: Array) -> Any:
    """Copy X[rows] into the units. Returns 0, or NaN if any cell is not finite."""
    like = zeros(units)
    if isinstance(X, SparseRows):
        return total(like)
    inputs = inputs_of(layer_at(network.layers, 0), units)[:, 1:]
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


def forward(
    network: Network, X: Any, rows: Array, units: Array, operands: Operands, dropout: Dropout | None
) -> None:
    """aˡ⁺¹ = g([1, aˡ] Wˡ) for each layer, leaving the last one's scores as they are."""
    n_layers = network.layers.shape[0]
    for number in span(0, n_layers):
        layer, is_hidden = layer_at(network.layers, number), number < n_layers - 1
        slope = where(is_hidden, network.activation.slope, 1)
        is_sparse = (number == 0) & isinstance(X, SparseRows)
        dense_inputs = where(is_sparse, 0, 1 + layer.inputs)
        inputs = paired(inputs_of(layer, units)[:, :dense_inputs], 1, operands.left)
        outputs = outputs_of(layer, units)

        for panel in each_panel(layer):
            weights = network.weights[panel.first_row :][: 1 + layer.inputs, : panel.width]
            right = paired(weights[:dense_inputs], 0, operands.right)
            for zero, row in each_tile(rows.shape[0], panel.width, units):
                fetch = partial(
                    _fetch_next_panel,
                    network.weights[panel.first_row + layer.panel_rows :],
                    row * inputs.shape[1],
                )
                dense = partial(operands.multiply, zero, inputs, right, row, fetch)
                sparse = partial(multiply_sparse, zero, X, rows, weights, row)
                z = branch(is_sparse, sparse, dense) if isinstance(X, SparseRows) else dense()
                store(outputs, (row, panel.column), rectify(z, slope))

        with when(is_hidden):
            bend(network.activation, outputs)
            if dropout is not None:
                drop(dropout, layer.delta, outputs)


def _fetch_next_panel(panel: Array, done: Block, k: Block) -> None:
    """Another core may have just changed it. Eight tiles fetch all of it, or sixteen in bfloat16."""
    prefetch(panel, (0, (done // TILE_ROWS + k) * (panel.shape[1] // 8)))


def each_sheet(network: Network, units: Array, space: Array) -> Iterator[tuple[slice, OutputSheet]]:
    """Turn the last layer's scores into outputs, a vector of rows at a time. Yields rows and sheet."""
    layer, lanes = last_layer(network.layers), width(zeros(units))
    sheet, scores = sheet_in(space, layer.outputs, layer.padded_outputs), outputs_of(layer, units)
    for start in span(0, units.shape[0], lanes):
        rows = slice(start, minimum(start + lanes, units.shape[0]))
        copy_transposed(scores[rows], sheet.scores[: layer.padded_outputs, :lanes])
        apply_link(network.link, sheet)
        yield rows, sheet
