"""Takes the steps: owns the packed weights, the optimiser's moments and the work space."""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from operator import call
from typing import NamedTuple

import numpy as np

from fastml.backends.pacing import Pacer
from fastml.backends.threads import run_each
from fastml.kernels.network.activations import ACTIVATIONS, Dropout
from fastml.kernels.network.gradient import Learner
from fastml.kernels.network.layout import Network
from fastml.kernels.network.optimizers import Moments, Optimizer
from fastml.kernels.network.outputs import LINKS, Examples
from fastml.kernels.network.products import Operands
from fastml.kernels.network.training import Epoch, Workspace, train
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.team import new_team
from fastml.kernels.tile import aligned_zeros, lane_count
from fastml.neural_network.feed import Feed
from fastml.neural_network.lessons import Lesson
from fastml.neural_network.packing import Layout, Model, PackedMoments, Weights, layout_for
from fastml.neural_network.request import require_bfloat16

# Work is counted in a forward pass's multiplications. A core trains on about 25 a nanosecond.
STEP_WORK_PER_WEIGHT = 20
CALL_WORK = 4_000_000_000
TRIAL_WORK = 40_000_000  # enough to time
WAKING_WORK = 5_000_000  # an epoch too short to time repays the waking of threads if its slices are this long
# A thread's part of a slice: the least that can pay, what usually pays, and what always does.
LEAST_SHARE_WORK, USUAL_SHARE_WORK, AMPLE_SHARE_WORK = 100_000, 600_000, 10_000_000
CELLS_WORTH_THREADS = 1 << 17  # of the weights, to copy them side by side with their moments
LEAST_SLICE_ROWS, MOST_SLICE_ROWS, SLICE_CELLS = 256, 2048, 1 << 16


class Regime(NamedTuple):
    """What holds for a whole fit."""

    batch_size: int
    n_rows: int
    weight_unit: float  # row weights and the penalty are divided by it, into the range of float32
    cells_per_row: float
    is_sparse: bool
    dtype: np.dtype
    in_bfloat16: bool


class Lap(NamedTuple):
    """What holds for one epoch."""

    optimizer: Optimizer
    steps_before: int
    key: int | None  # shuffles the rows
    dropout: Dropout


@dataclass
class Tally:
    """Sums over an epoch so far. A batch may be left open, to go on with rows that lie elsewhere."""

    n_rows: int = 0
    loss: float = 0
    penalty: float = 0
    open_weight: float = 0
    open_loss: float = 0  # not yet divided by the batch's weight


class State(NamedTuple):
    """All that steps change. It is not packed, since another machine may have other vectors."""

    model: Model
    moments: Sequence[Weights]  # those that are missing are zero
    pending: Weights | None  # the gradient of an open batch
    tally: Tally


class Stepper:
    def __init__(self, regime: Regime, state: State, threads: int) -> None:
        if regime.in_bfloat16:
            require_bfloat16()
        self.regime, self.batch_size, self.threads = regime, regime.batch_size, threads
        self.layout = layout = layout_for(state.model.weights.sizes, regime.dtype, regime.is_sparse)
        self.restore(state)
        self.penalties = np.zeros(layout.n_rows // TILE_ROWS)

        most_rows = min(max(SLICE_CELLS // layout.unit_columns, LEAST_SLICE_ROWS), MOST_SLICE_ROWS)
        slice_rows = -(-self.batch_size // -(-self.batch_size // most_rows))  # even slices

        row_work = layout.products_per_row(regime.cells_per_row)
        row_work += STEP_WORK_PER_WEIGHT * self.network.weights.size / self.batch_size
        slice_work = row_work * slice_rows
        self.call_slices = max(1, int(CALL_WORK / slice_work))
        may_gain = row_work * regime.n_rows > TRIAL_WORK or slice_work > WAKING_WORK
        sizes = _team_sizes(slice_work, threads if may_gain else 1)
        first = max(0, bisect_right(sizes, slice_work / USUAL_SHARE_WORK) - 1)
        self.pacer = Pacer(sizes, first, trial_steps=max(4, int(TRIAL_WORK / slice_work)))
        self.work = work = _workspace(layout, slice_rows, sizes[-1], regime.in_bfloat16)
        self.crews = {n: (work._replace(weight_bounds=_weight_bounds(layout, n)), new_team(n)) for n in sizes}

    def restore(self, state: State) -> None:
        layout, model, old = self.layout, state.model, state.moments
        packed = old if isinstance(old, PackedMoments) and old.layout is layout else None
        self.spare = packed.spare if packed else []
        weights, self.pending, *moments = (layout.blank(self.spare) for _ in range(2 + len(old)))
        copies: list[Callable] = [partial(layout.pack, model.weights, weights)]
        for n, moment in enumerate(moments):
            copies.append(
                partial(np.copyto, moment, packed.arrays[n])
                if packed
                else partial(layout.pack, old[n], moment)
            )
        moments += [aligned_zeros((layout.n_cells,), layout.dtype) for _ in range(2 - len(old))]
        run_each(call, copies, self.threads if layout.n_cells > CELLS_WORTH_THREADS else 1)
        self.network = Network(layout.table, weights, ACTIVATIONS[model.activation], LINKS[model.link])
        self.model, self.moments, self.tally = model, Moments(*moments), replace(state.tally)
        if state.pending is not None:
            layout.pack(state.pending, self.pending)

    def state(self) -> State:
        """Its moments are those that further steps would change."""
        pending = self.layout.unpack(self.pending) if self.tally.open_weight else None
        model = self.model._replace(weights=self.weights())
        return State(model, PackedMoments(self.layout, self.moments, []), pending, replace(self.tally))

    def feed_of(self, lesson: Lesson) -> Feed:
        return Feed(lesson, self.regime.weight_unit, self.layout.sizes[-1], self.threads)

    def learn(self, feed: Feed, lap: Lap) -> None:
        """Go on with the epoch, through all of the feed's rows."""
        optimizer = lap.optimizer._replace(penalty=lap.optimizer.penalty / self.regime.weight_unit)
        learner = Learner(optimizer, self.moments, self.pending, self.penalties)
        with np.errstate(over="ignore", invalid="ignore"):  # callers look at the tally
            for examples, order in feed.stretches(lap.key):
                self._learn_stretch(learner, examples, order, lap)
            self.tally.penalty += _drain(self.penalties)

    def _learn_stretch(self, learner: Learner, examples: Examples, order: np.ndarray, lap: Lap) -> None:
        tally, size, n_rows = self.tally, self.batch_size, self.regime.n_rows
        start, stop = tally.n_rows, tally.n_rows + len(order)
        batch_starts = np.arange(start - start % size, stop, size)
        if len(examples.weights):
            places = np.maximum(batch_starts - start, 0)
            weights = np.add.reduceat(examples.weights[order], places, dtype=float)
            weights[0] += tally.open_weight
        else:
            weights = np.minimum(stop - batch_starts, float(size))
        epoch = Epoch(order, start, n_rows, size, weights, lap.steps_before, lap.dropout)
        kernel = partial(train, self.network, learner, examples, epoch)

        closed = stop if stop == n_rows else max(start, stop - stop % size)
        if start < closed:
            earlier = tally.open_loss * min(size, n_rows - int(batch_starts[0])) / float(weights[0])
            tally.loss += earlier + self._run(kernel, start, closed)
            tally.open_weight = tally.open_loss = 0
        if closed < stop:  # that batch's weight is not known yet, so its loss is left unscaled
            tally.open_weight, weights[-1] = float(weights[-1]), min(size, n_rows - batch_starts[-1])
            tally.open_loss += self._run(kernel, closed, stop)
        tally.n_rows = stop

    def _run(self, kernel: Callable, start: int, stop: int) -> float:
        """Returns the summed loss."""
        while start < stop:
            size, most_slices = self.pacer.size, min(self.pacer.steps_left, self.call_slices)
            (work, team), began = self.crews[size], time.perf_counter()
            team.fill(0)
            join = partial(kernel, work, start, stop, most_slices, team)
            start, n_slices = run_each(join, range(size), size)[0]
            self.pacer.record(n_slices, time.perf_counter() - began)
        return _drain(self.work.losses)

    def retire(self, n_moments: int, will_go_on: bool) -> PackedMoments:
        """Hand over the moments and, if another call is likely, the other arrays for it to reuse."""
        self.spare += [(None, self.network.weights), (None, self.pending)]
        return PackedMoments(self.layout, self.moments[:n_moments], self.spare if will_go_on else [])

    def weights(self) -> Weights:
        return self.layout.unpack(self.network.weights)


def _drain(sums: np.ndarray) -> float:
    total = float(np.add.reduce(sums))
    sums.fill(0)
    return total


def _team_sizes(slice_work: float, threads: int) -> list[int]:
    """The sizes worth trying, each about twice the one before."""
    sizes = [max(1, min(threads, int(slice_work / LEAST_SHARE_WORK)))]
    while sizes[0] > 1 and slice_work / sizes[0] < AMPLE_SHARE_WORK:
        sizes.insert(0, sizes[0] // 2)
    return sizes


def _workspace(layout: Layout, slice_rows: int, shares: int, in_bfloat16: bool) -> Workspace:
    dtype, units, panel_width = layout.dtype, layout.units(slice_rows), layout.panel_width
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


@lru_cache(maxsize=64)
def _weight_bounds(layout: Layout, shares: int) -> np.ndarray:
    """Cut the rows of the weights, between tiles, into shares of about equal work."""
    if shares == 1:
        return np.array([0, layout.n_rows])
    lanes = lane_count(layout.dtype)
    vectors = [panel.width // lanes for _, panel in layout.panels]
    tiles = [panel.n_rows // TILE_ROWS for _, panel in layout.panels]
    work = np.cumsum(np.repeat(np.maximum(vectors, 1.5), tiles))  # a one-vector tile waits on its own sums
    return TILE_ROWS * np.searchsorted(work, np.linspace(0, work[-1], shares + 1), side="right")
