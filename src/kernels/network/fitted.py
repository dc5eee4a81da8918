"""A fitted layer's product, on the weights where the user sees them, so that no copy can go stale.

Both forms add the inputs' products to the bias in the same order, so a row gets the same bits in either.
"""

from functools import partial
from typing import NamedTuple

from fastml.kernels.network.activations import Activation, bend, rectify
from fastml.kernels.network.layout import each_tile
from fastml.kernels.tile import CACHE_LINE_BYTES, multiply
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
    prefetch,
    repeat,
    span,
    store,
    when,
    where,
    width,
    zeros,
)

INPUTS_AT_ONCE = 64  # their units stay in the first cache while the tiles cross the outputs
STREAMS_AT_ONCE = 8  # rows of the weights that a lone example reads side by side
ROW_VECTORS = 4


class FittedLayer(NamedTuple):
    coefs: Array
    intercepts: Array
    activation: Activation
    is_hidden: Block

    @property
    def slope(self) -> Block:
        return where(self.is_hidden, self.activation.slope, 1)


def run_on_columns(layer: FittedLayer, inputs: Array, outputs: Array) -> None:
    """outputs = g(Wᵀ inputs + b), with a column for each example, so that no lane idles in a narrow layer."""
    n_inputs, n_outputs = layer.coefs.shape
    ahead = 2 * CACHE_LINE_BYTES // layer.coefs.dtype.itemsize
    for start in span(0, n_inputs, INPUTS_AT_ONCE):
        stop = minimum(start + INPUTS_AT_ONCE, n_inputs)
        coefs, slope = layer.coefs[start:stop], where(stop == n_inputs, layer.slope, 1)
        for zero, unit in each_tile(n_outputs, inputs.shape[1], inputs):
            biases = partial(_biases, zero, layer.intercepts, unit)
            so_far = branch(start == 0, biases, partial(load, zero, outputs, (unit, 0)))
            fetch = partial(prefetch, coefs.T[unit + ahead])
            z = multiply(so_far, coefs.T, inputs[start:stop], unit, 0, meanwhile=fetch)
            store(outputs, (unit, 0), rectify(z, slope))
    with when(layer.is_hidden):
        bend(layer.activation, outputs[:n_outputs])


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
    with when(layer.is_hidden):
        lanes = width(zeros(outputs))
        bend(layer.activation, outputs[:, : (n_outputs + lanes - 1) // lanes * lanes])
