"""Back-propagation: the deltas of each layer, then the gradient with the optimiser's step fused in."""

from typing import Any, NamedTuple

from fastml.kernels.network.activations import Dropout, drop, times_derivative
from fastml.kernels.network.layout import (
    Layer,
    Network,
    SparseRows,
    deltas_of,
    each_panel,
    inputs_of,
    layer_at,
    outputs_of,
    tile_of_width,
)
from fastml.kernels.network.optimizers import Moments, Optimizer, weight_change
from fastml.kernels.network.products import Operands, add_sparse_gradient, paired
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    full,
    load,
    maximum,
    minimum,
    span,
    stack,
    store,
    total,
    when,
    where,
)


class Step(NamedTuple):
    """What a slice of rows needs to know of the batch that it is part of."""

    opens: Any  # it is the batch's first slice
    closes: Any  # it is the last, so the weights move
    rate: Any
    inverse_weight: Any  # 1 / the sum of the batch's row weights
    loss_scale: Any  # the batch's rows, over that sum


class Learner(NamedTuple):
    optimizer: Optimizer
    moments: Moments
    penalties: Any  # α·Σ weight² of each tile, summed over the steps like the loss


def backward(
    network: Network, units: Array, deltas: Array, turned: Array, operands: Operands, dropout: Dropout
) -> None:
    """δˡ = δˡ⁺¹ (Wˡ)ᵀ ⊙ g′(aˡ), down to the first hidden layer. `turned` is room for one panel of (Wˡ)ᵀ."""
    n_layers = network.layers.shape[0]
    for descent in span(1, n_layers):
        upper, lower = (layer_at(network.layers, n_layers - descent - below) for below in (0, 1))
        above = paired(deltas_of(upper, deltas)[:, : upper.outputs], 1, operands.left)
        outputs, result = outputs_of(lower, units), deltas_of(lower, deltas)

        for panel in each_panel(lower):
            stop = minimum(panel.column + panel.width, upper.inputs)
            for source in each_panel(upper):
                weights = network.weights[source.first_row + 1 :][panel.column : stop, : source.width]
                copy_transposed(weights, turned[source.column :][: source.width, : panel.width])
            right = paired(turned[: upper.outputs, : panel.width], 0, operands.right)
            for zero in tile_of_width(panel.width, units):
                for row in span(0, units.shape[0], zero.rows):
                    product, at = operands.multiply(zero, above, right, row), (row, panel.column)
                    a = load(zero, outputs, at)
                    store(result, at, times_derivative(network.activation, product, a, dropout.keep))
        drop(dropout, lower.delta, result)


def descend(
    network: Network,
    learner: Learner,
    step: Step,
    X: Any,
    rows: Array,
    units: Array,
    deltas: Array,
    operands: Operands,
    owned: slice,
) -> None:
    """Add [1, aˡ]ᵀ δˡ⁺¹ to the gradient of the `owned` rows of the weights and, if the batch ends, move them."""
    for number in span(0, network.layers.shape[0]):
        layer, is_sparse = layer_at(network.layers, number), (number == 0) & isinstance(X, SparseRows)
        dense_rows = where(is_sparse, 0, rows.shape[0])
        inputs = paired(inputs_of(layer, units[:dense_rows]), 0, operands.left).T

        for panel in each_panel(layer):
            start = maximum(owned.start - panel.first_row, 0)
            stop = minimum(owned.stop - panel.first_row, layer.panel_rows)
            with when(start < stop):
                delta = deltas_of(layer, deltas)[:, panel.column : panel.column + panel.width]
                right = paired(delta[:dense_rows], 0, operands.right)
                for zero in tile_of_width(panel.width, units):
                    if isinstance(X, SparseRows):
                        with when(is_sparse):
                            pending = learner.moments.pending[panel.first_row :]
                            add_sparse_gradient(
                                next(zero.each_row()), X, rows, delta, pending, slice(start, stop)
                            )
                    for row in span(start, stop, zero.rows):
                        gradient = operands.multiply(zero, inputs, right, row)
                        at = panel.first_row + row
                        _apply(
                            network.weights,
                            learner,
                            step,
                            gradient,
                            at,
                            _is_penalised(layer, row, zero),
                            is_sparse,
                        )


def _is_penalised(layer: Layer, row: Block, tile: Block) -> Block:
    """Biases and padding are not."""
    return stack([(row + r > 0) & (row + r <= layer.inputs) for r in range(tile.rows)])


def _apply(
    weights: Array,
    learner: Learner,
    step: Step,
    gradient: Block,
    row: Block,
    penalised: Block,
    is_sparse: Block,
) -> None:
    optimizer, moments = learner.optimizer, learner.moments

    def with_pending() -> Block:
        pending = load(gradient, moments.pending, (row, 0))
        store(moments.pending, (row, 0), full(gradient, 0))
        return gradient + pending

    summed = branch(step.opens & ~is_sparse, lambda: gradient, with_pending)

    def move() -> None:
        old = load(gradient, weights, (row, 0))
        decay = where(penalised, optimizer.penalty, 0) * old
        tile = row // gradient.rows
        learner.penalties[tile] = fma(step.loss_scale, total(decay * old), learner.penalties[tile])
        mean = (summed + decay) * step.inverse_weight
        store(weights, (row, 0), old + weight_change(optimizer, step.rate, moments, row, mean))

    branch(step.closes, move, lambda: store(moments.pending, (row, 0), summed))
