"""The network's two kernels: training on a run of batches, and evaluating rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.backward import Learner, Step, backward, descend
from fastml.kernels.network.forward import each_sheet, forward, gather
from fastml.kernels.network.layout import Network, deltas_of, last_layer
from fastml.kernels.network.outputs import Examples, compare
from fastml.kernels.network.products import Operands
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.team import claim_share, finish_share, wait_for_phase
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, Block, fma, formula, load_clipped, minimum, store_clipped, when
from fastml.kernels.vector.machine import flush_subnormals, set_float_mode


class Epoch(NamedTuple):
    order: Any  # rows of the examples, in the order in which to learn from them
    batch_size: Any
    batch_weights: Any  # the sum of each batch's row weights
    steps_before: Any
    dropout: Dropout


class Workspace(NamedTuple):
    """The first three have a row for each example of a slice. The rest have an entry for each share."""

    units: Any
    deltas: Any
    losses: Any  # summed over the slices
    sheets: Any
    turned: Any
    operands: Operands
    weight_bounds: Any  # share s owns rows weight_bounds[s] to weight_bounds[s + 1] of the weights


@kernel
def train(
    network: Network,
    learner: Learner,
    examples: Examples,
    epoch: Epoch,
    work: Workspace,
    start: int,
    stop: int,
    team: np.ndarray,
    member: int,
) -> None:
    """Learn from `epoch.order[start:stop]`, a slice at a time. Every member of the team calls this.

    A slice has two phases: the shares split its rows to find the deltas, then the weights to move them.
    No sum is ever split, so the number of shares changes no bit.
    """
    caller_mode, optimizer, n_shares, phase = flush_subnormals(), learner.optimizer, team.shape[0], 0
    while start < stop:
        batch = start // epoch.batch_size
        batch_start = batch * epoch.batch_size
        batch_stop = minimum(batch_start + epoch.batch_size, epoch.order.shape[0])
        end = minimum(start + work.losses.shape[0], minimum(batch_stop, stop))
        rate, steps = optimizer.rate, epoch.steps_before + batch + 1.0
        if optimizer.is_adam:  # undoes the moments' start at zero
            rate *= math.sqrt(1 - optimizer.square_momentum**steps) / (1 - optimizer.momentum**steps)
        inverse = 1 / epoch.batch_weights[batch]
        step = Step(
            start == batch_start, end == batch_stop, rate, inverse, (batch_stop - batch_start) * inverse
        )

        for is_first_phase in (True, False):
            for turn in range(n_shares):
                share = (member + turn) % n_shares
                if not claim_share(team, share, phase):
                    continue
                if is_first_phase:
                    _find_deltas(network, examples, epoch, work, step, start, end, share)
                else:
                    _move_weights(network, learner, examples, epoch, work, step, start, end, share)
                finish_share(team, share, phase)
            wait_for_phase(team, phase)
            phase += 1
        start = end
    set_float_mode(caller_mode)


def _own_operands(work: Workspace, share: Block) -> Operands:
    return Operands(*(None if room is None else room[share] for room in work.operands))


@formula
def _find_deltas(
    network: Network,
    examples: Examples,
    epoch: Epoch,
    work: Workspace,
    step: Step,
    start: Block,
    stop: Block,
    share: Block,
) -> None:
    n_tiles, n_shares = (stop - start + TILE_ROWS - 1) // TILE_ROWS, work.sheets.shape[0]
    own = slice(
        *(minimum(n_tiles * edge // n_shares * TILE_ROWS, stop - start) for edge in (share, share + 1))
    )
    rows, units, deltas, losses = (
        epoch.order[start:][own],
        work.units[own],
        work.deltas[own],
        work.losses[own],
    )
    operands, dropout = (
        _own_operands(work, share),
        epoch.dropout._replace(key=epoch.dropout.key + start + own.start),
    )

    with when(own.start < own.stop):
        flaw = gather(examples.X, rows, network, units)
        forward(network, examples.X, rows, units, operands, dropout)
        layer = last_layer(network.layers)
        for some, sheet in each_sheet(network, units, work.sheets[share]):
            loss = (compare(network.link, examples, rows[some], sheet) + flaw).astype(losses.dtype)
            store_clipped(losses[some], 0, fma(step.loss_scale, loss, load_clipped(loss, losses[some], 0)))
            copy_transposed(sheet.scores, deltas_of(layer, deltas)[some])
        backward(network, units, deltas, work.turned[share], operands, dropout)


@formula
def _move_weights(
    network: Network,
    learner: Learner,
    examples: Examples,
    epoch: Epoch,
    work: Workspace,
    step: Step,
    start: Block,
    stop: Block,
    share: Block,
) -> None:
    owned, operands = (
        slice(work.weight_bounds[share], work.weight_bounds[share + 1]),
        _own_operands(work, share),
    )
    descend(
        network, learner, step, examples.X, epoch.order[start:stop], work.units, work.deltas, operands, owned
    )


@kernel
def evaluate(
    network: Network,
    examples: Examples,
    rows: np.ndarray,
    units: np.ndarray,
    space: np.ndarray,
    outputs: np.ndarray,
    losses: np.ndarray,
) -> bool:
    """Write the outputs for those rows and, unless `losses` is empty, their weighted losses.

    Works on as many rows at a time as `units` has. Returns whether every cell read was finite.
    """
    caller_mode, flaws = flush_subnormals(), 0.0
    for start in range(0, rows.shape[0], units.shape[0]):
        own = slice(start, start + units.shape[0])
        flaws += gather(examples.X, rows[own], network, units)
        _evaluate_slice(network, examples, rows[own], units, space, outputs[own], losses[own])
    set_float_mode(caller_mode)
    return flaws == 0


@formula
def _evaluate_slice(
    network: Network,
    examples: Examples,
    rows: Array,
    units: Array,
    space: Array,
    outputs: Array,
    losses: Array,
) -> None:
    units = units[: rows.shape[0]]
    forward(network, examples.X, rows, units, Operands(None, None), None)
    for some, sheet in each_sheet(network, units, space):
        copy_transposed(sheet.outputs, outputs[some])
        with when(losses.shape[0] > 0):
            store_clipped(losses[some], 0, compare(network.link, examples, rows[some], sheet))
