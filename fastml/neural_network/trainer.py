"""Runs epochs: owns the packed weights, the optimiser's moments and the work space."""

from functools import partial

import numpy as np

from fastml.backends.threads import run_each
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.gradient import Learner
from fastml.kernels.network.optimizers import Moments, Optimizer
from fastml.kernels.network.products import Operands
from fastml.kernels.network.training import Epoch, Workspace, train
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.team import new_team
from fastml.kernels.tile import aligned_zeros, lane_count
from fastml.neural_network.feed import Feed, Lesson
from fastml.neural_network.packing import Layout, Model, Weights, layout_for

# Work is counted in a forward pass's multiplications. A core trains on about fifty a nanosecond.
LEAST_SHARE_WORK = 600_000  # with less for each thread in a slice, waiting for each other outweighs the gain
LEAST_TEAM_WORK = 20_000_000  # with less in an epoch, so does waking the threads
CALL_WORK = 4_000_000_000
STEP_WORK_PER_WEIGHT = 20
LEAST_SLICE_ROWS, MOST_SLICE_ROWS, SLICE_CELLS = 256, 2048, 1 << 16


class Trainer:
    def __init__(
        self,
        model: Model,
        moments: list[Weights],
        lesson: Lesson,
        batch_size: int,
        threads: int,
        in_bfloat16: bool,
    ) -> None:
        features = lesson.features
        self.layout = layout = layout_for(model.weights.sizes, lesson.targets.dtype, features.is_sparse)
        self.network = layout.network(model)
        self.moments = Moments(*(layout.pack(moment) for moment in [*moments, None, None][:2]))
        self.penalties = np.zeros(layout.weights_shape[0] // TILE_ROWS)
        self.feed = Feed(lesson, threads)

        n_rows = len(self.feed.rows)
        self.batch_size = min(batch_size, n_rows)
        self.batch_starts = np.arange(0, n_rows, self.batch_size)
        self.batch_rows = np.minimum(self.batch_size, n_rows - self.batch_starts).astype(float)
        most_rows = min(max(SLICE_CELLS // layout.unit_columns, LEAST_SLICE_ROWS), MOST_SLICE_ROWS)
        slice_rows = -(-self.batch_size // -(-self.batch_size // most_rows))  # even slices

        row_work = layout.products_per_row(features.cells_per_row)
        row_work += STEP_WORK_PER_WEIGHT * self.network.weights.size / self.batch_size
        self.call_rows = slice_rows * max(1, int(CALL_WORK / (row_work * slice_rows)))
        shares = int(row_work * slice_rows / LEAST_SHARE_WORK) if row_work * n_rows > LEAST_TEAM_WORK else 1
        self.shares = max(1, min(threads, shares))
        self.pending = layout.pack(None)
        self.work = _workspace(layout, slice_rows, self.shares, in_bfloat16)

    def run_epoch(self, optimizer: Optimizer, steps_before: int, key: int | None, dropout: Dropout) -> float:
        """Learn from every row once, shuffled by `key`. Returns the mean of the batches' penalised losses."""
        feed = self.feed
        optimizer = optimizer._replace(penalty=optimizer.penalty / float(feed.weight_unit))
        learner = Learner(optimizer, self.moments, self.pending, self.penalties)
        self.penalties[:] = self.work.losses[:] = 0

        rows, stretches = feed.epoch(key)
        batch_weights = self.batch_rows
        if len(feed.weights):
            batch_weights = np.add.reduceat(feed.weights[rows], self.batch_starts, dtype=float)
        for examples, order, start, stop in stretches:
            epoch = Epoch(order, self.batch_size, batch_weights, steps_before, dropout)
            for first in range(start, stop, self.call_rows):
                last, team = min(first + self.call_rows, stop), new_team(self.shares)
                join = partial(train, self.network, learner, examples, epoch, self.work, first, last, team)
                run_each(join, range(self.shares), self.shares)
        with np.errstate(over="ignore", invalid="ignore"):  # callers look at the result
            return float(self.work.losses.sum() + self.penalties.sum() / 2) / len(rows)

    def weights(self) -> Weights:
        return self.layout.unpack(self.network.weights)


def _workspace(layout: Layout, slice_rows: int, shares: int, in_bfloat16: bool) -> Workspace:
    dtype, units, panel_width = layout.dtype, layout.units(slice_rows), layout.weights_shape[1]
    widest = max(layer.padded_outputs for layer in layout.layers)
    operands = Operands(None, None)
    if in_bfloat16:
        longest, margin = max(layout.unit_columns, len(units)), 2 * lane_count(dtype)
        operands = Operands(
            aligned_zeros((shares, len(units) * (layout.unit_columns + margin)), dtype),
            aligned_zeros((shares, longest * (panel_width + margin)), dtype),
        )
    return Workspace(
        units=units,
        deltas=aligned_zeros((len(units), layout.delta_columns), dtype),
        losses=np.zeros(slice_rows),
        sheets=aligned_zeros((shares, *layout.sheet_shape), dtype),
        turned=aligned_zeros((shares, widest, panel_width), dtype),
        operands=operands,
        weight_bounds=_weight_bounds(layout, shares),
    )


def _weight_bounds(layout: Layout, shares: int) -> np.ndarray:
    """Cut the rows of the weights, between tiles, into shares of about equal work."""
    if shares == 1:
        return np.array([0, layout.weights_shape[0]])
    lanes = lane_count(layout.dtype)
    vectors = [-(-(outputs.stop - outputs.start) // lanes) for _, _, outputs in layout.panels]
    tiles = [layout.layers[number].panel_rows // TILE_ROWS for number, _, _ in layout.panels]
    work = np.cumsum(np.repeat(np.maximum(vectors, 1.5), tiles))  # a one-vector tile waits on its own sums
    return TILE_ROWS * np.searchsorted(work, np.linspace(0, work[-1], shares + 1), side="right")
