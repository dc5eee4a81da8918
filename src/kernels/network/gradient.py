"""The gradient [1, aˡ]ᵀ δˡ⁺¹, a tile at a time, with the optimiser's step fused in."""

from functools import partial
from typing import Any, NamedTuple

from fastml.kernels.network.layout import (
    Layer,
    Network,
    SparseRows,
    deltas_of,
    each_panel,
    inputs_of,
    layer_at,
    tile_of_width,
)
from fastml.kernels.network.optimizers import Moments, Optimizer, weight_change
from fastml.kernels.network.products import Operands, add_sparse_gradient, paired
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    load,
    maximum,
    minimum,
    prefetch,
    repeat,
    span,
    stack,
    store,
    total,
    when,
    where,
)

INPUTS_FETCHED_AHEAD = 32


class Step(NamedTuple):
    """What a slice of rows needs to know of the batch that it is part of."""

    opens: Any  # it is the batch's first slice
    closes: Any  # it is the last
    rate: Any
    inverse_weight: Any  # 1 / the sum of the batch's row weights
    loss_scale: Any  # the batch's rows, over that sum


class Learner(NamedTuple):
    optimizer: Optimizer
    moments: Moments
    partial_sums: Any  # of the gradient, one for each shard, laid out like the weights
    penalties: Any  # α·Σ weight² of each tile, summed over the steps like the loss


class Duty(NamedTuple):
    """Take the gradient of some examples, for some weights; add some partial sums; then move or keep it."""

    rows: Any
    units: Array
    deltas: Array
    owned: slice  # rows of the weights
    partial_sums: Array  # it is kept in the first
    n_added: Block
    moves: Block


def descend(network: Network, learner: Learner, step: Step, X: Any, duty: Duty, operands: Operands) -> None:
    for number in span(0, network.layers.shape[0]):
        layer, is_sparse = layer_at(network.layers, number), (number == 0) & isinstance(X, SparseRows)
        dense_rows = where(is_sparse, 0, duty.rows.shape[0])
        n_added = where(is_sparse, 1, duty.n_added)  # sparse rows go straight to the partial sum
        inputs = paired(inputs_of(layer, duty.units[:dense_rows]), 0, operands.left).T

        for panel in each_panel(layer):
            start = maximum(duty.owned.start - panel.first_row, 0)
            stop = minimum(duty.owned.stop - panel.first_row, layer.panel_rows)
            deltas = deltas_of(layer, duty.deltas)[:, panel.column : panel.column + panel.width]
            right = paired(deltas[: where(start < stop, dense_rows, 0)], 0, operands.right)
            kept = duty.partial_sums[0, panel.first_row :]

            for zero in tile_of_width(panel.width, duty.units):
                if isinstance(X, SparseRows):
                    with when(is_sparse & (start < stop)):
                        add_sparse_gradient(zero, X, duty.rows, deltas, kept, slice(start, stop), step.opens)
                for row in span(start, stop, zero.rows):
                    at, coming = panel.first_row + row, inputs[row + INPUTS_FETCHED_AHEAD]
                    product = operands.multiply(zero, inputs, right, row, partial(prefetch, coming))
                    gradient = repeat(n_added, partial(_add_partial_sum, duty, at), product)
                    move = partial(_move, network, learner, step, gradient, at, _penalised(layer, row, zero))
                    branch(duty.moves, move, partial(store, kept, (row, 0), gradient))


def _add_partial_sum(duty: Duty, row: Block, shard: Block, gradient: Block) -> Block:
    return gradient + load(gradient, duty.partial_sums[shard], (row, 0))


def _penalised(layer: Layer, row: Block, tile: Block) -> Block:
    """Biases and padding are not."""
    return stack([(row + r > 0) & (row + r <= layer.inputs) for r in range(tile.rows)])


def _move(
    network: Network, learner: Learner, step: Step, summed: Block, row: Block, penalised: Block
) -> None:
    optimizer, tile = learner.optimizer, row // summed.rows
    old = load(summed, network.weights, (row, 0))
    decay = where(penalised, optimizer.penalty, 0) * old
    learner.penalties[tile] = fma(step.loss_scale, total(decay * old), learner.penalties[tile])
    change = weight_change(optimizer, step.rate, learner.moments, row, (summed + decay) * step.inverse_weight)
    store(network.weights, (row, 0), old + change)
