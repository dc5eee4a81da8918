"""The kernel that trains on a run of batches.

A batch is taken a slice at a time, and a slice in two phases that a team of threads shares. The first splits
the rows, to find their deltas. The second splits the weights, to move them. The gradient is taken in the
second, where it never leaves the registers; but in a small network the rows' values outweigh the gradient,
so each shard of the rows sums its own in the first, and only those sums cross between cores.
Shards follow from the shapes alone and no other sum is split, so the number of threads changes no bit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.backward import backward
from fastml.kernels.network.forward import each_sheet, forward, gather
from fastml.kernels.network.gradient import Duty, Learner, Step, descend
from fastml.kernels.network.layout import SHORT_TILE_ROWS, Network, deltas_of, last_layer
from fastml.kernels.network.outputs import Examples, compare
from fastml.kernels.network.products import Operands
from fastml.kernels.team import claim_share, finish_share, wait_for_phase
from fastml.kernels.tile import CACHE_LINE_BYTES, copy_transposed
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
    when,
    where,
)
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
    first_share: int,
) -> None:
    """Learn from `epoch.order[start:stop]`. Each member of the team calls this, with its own first share."""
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
        loss_scale = (batch_stop - batch_start) * inverse
        step = Step(start == batch_start, end == batch_stop, rate, inverse, loss_scale)

        for is_first_phase in (True, False):
            for turn in range(n_shares):
                share = (first_share + turn) % n_shares
                if claim_share(team, share, phase):
                    _do_share(
                        network, learner, examples, epoch, work, step, start, end, share, is_first_phase
                    )
                    finish_share(team, share, phase)
            wait_for_phase(team, phase)
            phase += 1
        start = end
    set_float_mode(caller_mode)


@formula
def _do_share(
    network: Network,
    learner: Learner,
    examples: Examples,
    epoch: Epoch,
    work: Workspace,
    step: Step,
    start: Block,
    stop: Block,
    share: Block,
    is_first_phase: Block,
) -> None:
    rows, n_shares, n_shards = epoch.order[start:stop], work.sheets.shape[0], learner.partial_sums.shape[0]
    n_tiles = (rows.shape[0] + SHORT_TILE_ROWS - 1) // SHORT_TILE_ROWS
    first, last = (
        minimum(n_tiles * edge // n_shares * SHORT_TILE_ROWS, rows.shape[0]) for edge in (share, share + 1)
    )
    operands = Operands(*(None if room is None else room[share] for room in work.operands))

    with when(n_shards > 1):
        with when(is_first_phase):
            _fetch(network.weights, False)
            _fetch(learner.partial_sums[share], True)
        with when(~is_first_phase):
            mine = slice(work.weight_bounds[share], work.weight_bounds[share + 1])
            for shard in span(0, n_shards):
                _fetch(learner.partial_sums[shard, mine], False)
            _fetch(network.weights[mine], True)
    with when(is_first_phase & (first < last)):
        own = slice(first, last)
        part = Workspace(
            work.units[own],
            work.deltas[own],
            work.losses[own],
            work.sheets[share],
            work.turned[share],
            operands,
            None,
        )
        _find_deltas(
            network,
            examples,
            rows[own],
            part,
            step,
            epoch.dropout._replace(key=epoch.dropout.key + start + first),
        )

    merges = ~is_first_phase & (n_shards > 1)
    with when(where(is_first_phase, n_shards > 1, ~merges | step.closes)):
        summed = slice(
            where(is_first_phase, first, 0), where(is_first_phase, last, where(merges, 0, rows.shape[0]))
        )
        bounds = work.weight_bounds
        duty = Duty(
            rows[summed],
            work.units[summed],
            work.deltas[summed],
            owned=slice(
                bounds[where(is_first_phase, 0, share)], bounds[where(is_first_phase, n_shares, share + 1)]
            ),
            partial_sums=learner.partial_sums[where(is_first_phase, share, 0) :],
            n_added=where(merges, n_shards, where(step.opens, 0, 1)),
            moves=~is_first_phase & step.closes,
        )
        descend(network, learner, step, examples.X, duty, operands)


def _fetch(array: Array, to_write: bool) -> None:
    for cell in span(0, array.shape[0] * array.shape[1], CACHE_LINE_BYTES // array.dtype.itemsize):
        prefetch(array, (0, cell), to_write)


def _find_deltas(
    network: Network, examples: Examples, rows: Array, work: Workspace, step: Step, dropout: Dropout
) -> None:
    flaw = gather(examples.X, rows, network, work.units)
    for position in span(0, rows.shape[0]):
        prefetch(examples.targets, (rows[position], 0))
    forward(network, examples.X, rows, work.units, work.operands, dropout)
    output_deltas = deltas_of(last_layer(network.layers), work.deltas)
    for some, sheet in each_sheet(network, work.units, work.sheets):
        loss, sums = compare(network.link, examples, rows[some], sheet) + flaw, work.losses[some]
        loss = loss.astype(sums.dtype)
        store_clipped(sums, 0, fma(step.loss_scale, loss, load_clipped(loss, sums, 0)))
        copy_transposed(sheet.scores, output_deltas[some])
    backward(network, work.units, work.deltas, work.turned, work.operands, dropout)
