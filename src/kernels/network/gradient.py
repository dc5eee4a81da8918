"""The gradient [1, aˡ]ᵀ δˡ⁺¹, a tile at a time, with the optimiser's step fused in."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from fastml.kernels.csr import SparseRows
from fastml.kernels.network.layout import (
    Layer,
    Network,
    Panel,
    Slice,
    deltas_of,
    each_panel,
    inputs_of,
    layer_at,
    reads_sparse,
    tile_of_width,
)
from fastml.kernels.network.optimizers import Moments, Optimizer, Step, adam, momentum
from fastml.kernels.network.products import Operands, add_sparse_gradient, paired
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    load,
    maximum,
    minimum,
    prefetch,
    span,
    stack,
    store,
    total,
    when,
    where,
    zeros,
)

INPUTS_FETCHED_AHEAD = 32
STATE_BYTES_FETCHED_EACH_STEP = 16


class Learner(NamedTuple):
    optimizer: Optimizer
    moments: Moments
    pending: Any  # the gradient of the batch's earlier slices, laid out like the weights
    penalties: Any  # α·Σ weight² of each tile, summed over the steps like the loss

    def of(self, panel: Panel) -> "Learner":
        moments = Moments(*map(panel.of, self.moments))
        return Learner(
            self.optimizer, moments, panel.of(self.pending), self.penalties[panel.first_row // TILE_ROWS :]
        )


def descend(
    network: Network, learner: Learner, step: Step, part: Slice, owned: slice, operands: Operands
) -> None:
    """Take the gradient for the `owned` rows of the weights. Move them if the batch closes, else keep it."""
    for number in span(0, network.layers.shape[0]):
        layer = layer_at(network.layers, number)
        is_sparse = reads_sparse(layer, part)
        dense_rows = where(is_sparse, 0, part.rows.shape[0])  # sparse rows go straight to the pending sum
        inputs = paired(inputs_of(layer, part.units[:dense_rows]), 0, operands.left).T

        for panel in each_panel(layer):
            start = maximum(owned.start - panel.first_row, 0)
            stop = minimum(owned.stop - panel.first_row, layer.panel_rows)
            deltas = deltas_of(layer, part.deltas)[:, panel.column : panel.column + panel.width]
            right = paired(deltas[: where(start < stop, dense_rows, 0)], 0, operands.right)
            own, weights = learner.of(panel), panel.of(network.weights)

            for zero in tile_of_width(panel.width, part.units):
                if isinstance(part.X, SparseRows):
                    with when(is_sparse & (start < stop)):
                        add_sparse_gradient(
                            zero, part.X, part.rows, deltas, own.pending, slice(start, stop), step.opens
                        )
                for row in span(start, stop, zero.rows):
                    fetch = partial(_fetch, inputs[row + INPUTS_FETCHED_AHEAD], [weights, *own.moments], row)
                    product = operands.multiply(zero, inputs, right, row, fetch)
                    gradient = _with_pending(product, own.pending, row, is_sparse | ~step.opens)
                    move = partial(_move, weights, own, step, gradient, row, _penalised(layer, row, zero))
                    branch(step.closes, move, partial(store, own.pending, (row, 0), gradient))


def _fetch(coming_inputs: Array, state: list[Array], row: Block, k: Block) -> None:
    """The inputs of a later tile, and a little more of what this one is about to change."""
    prefetch(coming_inputs, k)
    for array in state:
        prefetch(array, (row, k * (STATE_BYTES_FETCHED_EACH_STEP // array.dtype.itemsize)), True)


def _with_pending(product: Block, pending: Array, row: Block, is_pending: Block) -> Block:
    return branch(~is_pending, lambda: product, lambda: product + load(product, pending, (row, 0)))


def _penalised(layer: Layer, row: Block, tile: Block) -> Block:
    """Biases and padding are not."""
    return stack([(row + r > 0) & (row + r <= layer.inputs) for r in range(tile.rows)])


def _move(weights: Array, learner: Learner, step: Step, summed: Block, row: Block, penalised: Block) -> None:
    alphas = where(penalised, learner.optimizer.penalty, 0)

    def apply(rule: Callable) -> None:
        squares = zeros(summed)
        for r, (gradient, alpha) in enumerate(zip(summed.each_row(), alphas.each_row(), strict=True)):
            w = load(gradient, weights, (row + r, 0))
            squares = fma(
                alpha, reduce(lambda total, part: fma(part, part, total), w.each_vector(), 0), squares
            )
            moved = rule(learner.optimizer, step, learner.moments, row + r, w, fma(alpha, w, gradient))
            store(weights, (row + r, 0), moved)
        tile = row // summed.rows
        learner.penalties[tile] = fma(step.loss_scale, total(squares), learner.penalties[tile])

    branch(learner.optimizer.is_adam, partial(apply, adam), partial(apply, momentum))
