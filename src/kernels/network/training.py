"""The kernel that trains on a run of batches.

A batch is taken a slice at a time, and a slice in two phases that a team of threads shares. The first splits
the rows, to find their deltas. The second splits the weights, to take their gradient and move them.
No sum is ever split, so the number of threads changes no bit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.backward import backward
from fastml.kernels.network.forward import each_sheet, forward, gather
from fastml.kernels.network.gradient import Learner, descend
from fastml.kernels.network.layout import SHORT_TILE_ROWS, Network, Slice, deltas_of, last_layer
from fastml.kernels.network.optimizers import Step
from fastml.kernels.network.outputs import Examples, compare
from fastml.kernels.network.products import Operands
from fastml.kernels.team import claim_share, finish_share, wait_for_phase
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    formula,
    load_clipped,
    minimum,
    prefetch,
    span,
    store_clipped,
)
from fastml.kernels.vector.machine import flush_subnormals, set_float_mode


class Epoch(NamedTuple):
    """An epoch, and the stretch of it that is at hand."""

    order: Any  # the stretch's rows of the examples, in the order in which to learn from them
    first: Any  # the stretch's position in the epoch
    n_rows: Any
    batch_size: Any
    batch_weights: Any  # the sum of the row weights of each batch that the stretch meets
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
    most_slices: int,
    team: np.ndarray,
    member: int,
) -> tuple[int, int]:
    """Learn from the epoch's positions `start` to `stop`. Each member of the team calls this.

    Returns the position reached and the number of slices taken.
    """
    caller_mode, optimizer, n_shares, phase = flush_subnormals(), learner.optimizer, team.shape[0], 0
    while start < stop and phase < 2 * most_slices:
        batch = start // epoch.batch_size
        batch_start = batch * epoch.batch_size
        batch_stop = minimum(batch_start + epoch.batch_size, epoch.n_rows)
        end = minimum(start + work.losses.shape[0], minimum(batch_stop, stop))
        rate, steps = optimizer.rate, epoch.steps_before + batch + 1.0
        if optimizer.is_adam:  # undoes the moments' start at zero
            rate *= math.sqrt(1 - optimizer.square_momentum**steps) / (1 - optimizer.momentum**steps)
        inverse = 1 / epoch.batch_weights[batch - epoch.first // epoch.batch_size]
        loss_scale = (batch_stop - batch_start) * inverse
        step = Step(start == batch_start, end == batch_stop, rate, inverse, loss_scale)
        rows = epoch.order[start - epoch.first : end - epoch.first]

        for is_first_phase in (True, False):
            for turn in range(n_shares):
                share = (member + turn) % n_shares
                if not claim_share(team, share, phase):
                    continue
                if is_first_phase:
                    _find_deltas(network, examples, rows, epoch.dropout, work, step, start, share)
                else:
                    _move_weights(network, learner, examples.X, rows, work, step, share)
                finish_share(team, share, phase)
            wait_for_phase(team, phase)
            phase += 1
        start = end
    set_float_mode(caller_mode)
    return start, phase // 2


@formula
def _find_deltas(
    network: Network,
    examples: Examples,
    rows: Array,
    dropout: Dropout,
    work: Workspace,
    step: Step,
    start: Block,
    share: Block,
) -> None:
    own = _own_rows(rows.shape[0], share, n_shares=work.weight_bounds.shape[0] - 1)
    part = Slice(examples.X, rows[own], work.units[own], work.deltas[own])
    operands = work.operands.of_share(share)
    dropout = dropout._replace(key=dropout.key + start + own.start)

    flaw = gather(part.X, part.rows, network.layers, part.units)
    for position in span(0, part.rows.shape[0]):
        prefetch(examples.targets, (part.rows[position], 0))
    forward(network, part, operands, dropout)
    for some, sheet in each_sheet(network.layers, network.link, part.units, work.sheets[share]):
        sums = work.losses[own][some]
        loss = (compare(network.link, examples, part.rows[some], sheet) + flaw).astype(sums.dtype)
        store_clipped(sums, 0, fma(step.loss_scale, loss, load_clipped(loss, sums, 0)))
        copy_transposed(sheet.scores, deltas_of(last_layer(network.layers), part.deltas)[some])
    backward(network, part.units, part.deltas, work.turned[share], operands, dropout)


def _own_rows(n_rows: Block, share: Block, n_shares: Block) -> slice:
    n_tiles = (n_rows + SHORT_TILE_ROWS - 1) // SHORT_TILE_ROWS
    return slice(
        *(minimum(n_tiles * end // n_shares * SHORT_TILE_ROWS, n_rows) for end in (share, share + 1))
    )


@formula
def _move_weights(
    network: Network, learner: Learner, X: Any, rows: Array, work: Workspace, step: Step, share: Block
) -> None:
    owned = slice(work.weight_bounds[share], work.weight_bounds[share + 1])
    descend(
        network, learner, step, Slice(X, rows, work.units, work.deltas), owned, work.operands.of_share(share)
    )
