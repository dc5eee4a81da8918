"""A fitted layer's product, on the weights where the user sees them, so that no copy can go stale.

Both forms add the inputs' products to the bias in the same order, so a row gets the same bits in either.
"""

from functools import partial
from typing import NamedTuple

from fastml.kernels.network.activations import rectify
from fastml.kernels.network.layout import each_tile
from fastml.kernels.processor import TILE_VECTORS, VECTOR_BYTES
from fastml.kernels.tile import lane_count, multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    full,
    load,
    load_clipped,
    load_column,
    maximum,
    minimum,
    repeat,
    span,
    store,
    when,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.views import either_matrix

SLICE_BYTES = 256  # of one unit's values, across the examples that share a reading of the weights
# Tiles narrower than that wait for a copy of the weights, so many weights are shared by more examples.
LONG_SLICE_BYTES, MANY_WEIGHTS = SLICE_BYTES if TILE_VECTORS * VECTOR_BYTES >= SLICE_BYTES else 1024, 1 << 15
INPUTS_AT_ONCE = 64  # their units stay in the first cache while the tiles cross the outputs
OUTPUTS_AT_ONCE = 48  # their weights stay there too while the tiles cross the examples
CLASHING_BYTES = 1024  # rows that are a multiple of this apart share too few of the cache's sets
STREAMS_AT_ONCE = 8  # rows of the weights that a lone example reads side by side
ROW_VECTORS = 4


class FittedLayer(NamedTuple):
    coefs: Array
    intercepts: Array
    slope: Block  # of g(z) = max(z, slope·z)


def run_on_columns(layer: FittedLayer, inputs: Array, outputs: Array, panel: Array) -> None:
    """outputs = g(Wᵀ inputs + b), with a column for each example, so that no lane idles in a narrow layer."""
    (n_inputs, n_outputs), tile_width = layer.coefs.shape, width(zero_tile(inputs))
    for start in span(0, n_inputs, INPUTS_AT_ONCE):
        stop = minimum(start + INPUTS_AT_ONCE, n_inputs)
        slope = where(stop == n_inputs, layer.slope, 1)
        for first in span(0, n_outputs, OUTPUTS_AT_ONCE):
            units = slice(first, minimum(first + OUTPUTS_AT_ONCE, n_outputs))
            coefs = _near(layer.coefs[start:stop, units], panel, is_reread=inputs.shape[1] > tile_width)
            intercepts = layer.intercepts[units]
            for column in span(0, inputs.shape[1], tile_width):
                some = slice(column, minimum(column + tile_width, inputs.shape[1]))
                _add_products(
                    coefs, intercepts, start == 0, slope, inputs[start:stop, some], outputs[units, some]
                )


def _near(coefs: Array, panel: Array, is_reread: Block) -> Array:
    """The weights or, if they need converting or would drive one another from the cache, a copy of them."""
    copy, like = (
        panel[: coefs.shape[0], : coefs.shape[1]],
        zeros(panel, 1, OUTPUTS_AT_ONCE // lane_count(panel.dtype)),
    )
    is_copied = (is_reread & (coefs.strides[0] & (CLASHING_BYTES - 1) == 0)) | (coefs.dtype != panel.dtype)
    with when(is_copied):
        for row in span(0, coefs.shape[0]):
            store(panel, (row, 0), load_clipped(like, coefs[row], 0))
    return either_matrix(is_copied, copy, coefs) if coefs.dtype == panel.dtype else copy


def _add_products(
    coefs: Array, intercepts: Array, is_first: Block, slope: Block, inputs: Array, outputs: Array
) -> None:
    for zero, unit in each_tile(coefs.shape[1], inputs.shape[1], inputs):
        biases = partial(_biases, zero, intercepts, unit)
        so_far = branch(is_first, biases, partial(load, zero, outputs, (unit, 0)))
        z = multiply(so_far, coefs.T, inputs, unit, 0)
        store(outputs, (unit, 0), rectify(z, slope))


def _biases(tile: Block, intercepts: Array, first: Block) -> Block:
    return full(tile, load_column(tile, intercepts, first))


def run_on_row(layer: FittedLayer, positions: Array, inputs: Array, outputs: Array) -> None:
    """outputs[0] = g(inputs W[positions] + b), for one example's non-zero inputs."""
    like, n_inputs, n_outputs = zeros(outputs, 1, ROW_VECTORS), inputs.shape[0], layer.coefs.shape[1]

    def add_input(k: Block, sums: Block) -> Block:
        return fma(inputs[start + k], load_clipped(like, layer.coefs[positions[start + k]], unit), sums)

    for start in span(0, maximum(n_inputs, 1), STREAMS_AT_ONCE):
        stop = minimum(start + STREAMS_AT_ONCE, n_inputs)
        slope = where(stop == n_inputs, layer.slope, 1)
        for unit in span(0, n_outputs, width(like)):
            biases = partial(load_clipped, like, layer.intercepts, unit)
            so_far = branch(start == 0, biases, partial(load, like, outputs, (0, unit)))
            store(outputs, (0, unit), rectify(repeat(stop - start, add_input, so_far), slope))
