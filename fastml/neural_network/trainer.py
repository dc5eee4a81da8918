"""Runs epochs: owns the packed weights, the optimiser's moments and the work space."""

import time
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

import numpy as np

from fastml.backends.pacing import Pacer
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

# Work is counted in a forward pass's multiplications. A core trains on about 25 a nanosecond.
STEP_WORK_PER_WEIGHT = 20
CALL_WORK = 4_000_000_000
TRIAL_WORK = 40_000_000  # enough to time; an epoch of less would not repay the waking of threads
# A thread's part of a slice: the least that can pay, what usually pays, and what always does.
LEAST_SHARE_WORK, USUAL_SHARE_WORK, AMPLE_SHARE_WORK = 100_000, 600_000, 10_000_000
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
        self.network, self.loss_factor = layout.network(model), model.loss_factor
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
        slice_work = row_work * slice_rows
        self.call_slices = max(1, int(CALL_WORK / slice_work))
        sizes = _team_sizes(slice_work, threads if row_work * n_rows > TRIAL_WORK else 1)
        first = max(0, bisect_right(sizes, slice_work / USUAL_SHARE_WORK) - 1)
        self.pacer = Pacer(sizes, first, trial_steps=max(4, int(TRIAL_WORK / slice_work)))
        self.weight_bounds = {size: _weight_bounds(layout, size) for size in sizes}
        self.pending = layout.pack(None)
        self.work = _workspace(layout, slice_rows, sizes[-1], in_bfloat16)

    def run_epoch(
        self, optimizer: Optimizer, steps_before: int, key: int | None, dropout: Dropout
    ) -> tuple[float, float]:
        """Learn from every row once, shuffled by `key`. Returns the batches' mean loss and mean penalty."""
        feed = self.feed
        optimizer = optimizer._replace(penalty=optimizer.penalty / feed.weight_unit)
        learner = Learner(optimizer, self.moments, self.pending, self.penalties)
        self.penalties[:] = self.work.losses[:] = 0

        rows, stretches = feed.epoch(key)
        batch_weights = self.batch_rows
        if len(feed.weights):
            batch_weights = np.add.reduceat(feed.weights[rows], self.batch_starts, dtype=float)
        for examples, order, start, stop in stretches:
            epoch = Epoch(order, self.batch_size, batch_weights, steps_before, dropout)
            self._learn(partial(train, self.network, learner, examples, epoch), start, stop)
        with np.errstate(over="ignore", invalid="ignore"):  # callers look at the result
            return float(self.work.losses.sum()) / len(rows), float(self.penalties.sum()) / (2 * len(rows))

    def _learn(self, kernel: Callable, start: int, stop: int) -> None:
        while start < stop:
            size, most_slices = self.pacer.size, min(self.pacer.steps_left, self.call_slices)
            work, began = self.work._replace(weight_bounds=self.weight_bounds[size]), time.perf_counter()
            join = partial(kernel, work, start, stop, most_slices, new_team(size))
            start, n_slices = run_each(join, range(size), size)[0]
            self.pacer.record(n_slices, time.perf_counter() - began)

    def weights(self) -> Weights:
        return self.layout.unpack(self.network.weights)


def _team_sizes(slice_work: float, threads: int) -> list[int]:
    """The sizes worth trying, each about twice the one before."""
    sizes = [max(1, min(threads, int(slice_work / LEAST_SHARE_WORK)))]
    while sizes[0] > 1 and slice_work / sizes[0] < AMPLE_SHARE_WORK:
        sizes.insert(0, sizes[0] // 2)
    return sizes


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
        weight_bounds=None,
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
