"""The order in which an epoch meets the rows, and the rows in the form that the kernels read.

A table too large for one window is shuffled in two stages: runs of adjacent rows are dealt at random to
windows, then each window's rows are shuffled. So reading stays sequential, and input that has to be
converted is converted a window at a time. The order depends on the table's shape, never on its layout.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.threads import run_each
from fastml.inputs import Features
from fastml.kernels.csr import SparseRows
from fastml.kernels.network.outputs import Examples
from fastml.kernels.network.randomness import shuffle
from fastml.kernels.tile import transpose_into

WINDOW_CELLS = 1 << 23
RUNS_PER_WINDOW = 256  # enough that a window of class-sorted rows still holds a fair mix


class Lesson(NamedTuple):
    """A table, its targets in the network's dtype, and a mask of the rows that count."""

    features: Features
    targets: np.ndarray
    weights: np.ndarray | None
    chosen: np.ndarray


def as_rows(block: Any, dtype: np.dtype) -> Any:
    if not isinstance(block, np.ndarray):
        return SparseRows(block.data.astype(dtype, copy=False), block.indices, block.indptr)
    if _is_readable(block, dtype):
        return block
    rows = np.empty(block.shape, dtype)
    _copy_rows(block, rows)
    return rows


def refuse_bad_cells(features: Features, dtype: np.dtype) -> None:
    """Explain a result that is not finite, if X is the cause."""
    features.require_finite()
    if max(float(features.values.max()), -float(features.values.min())) > float(np.finfo(dtype).max):
        raise ValueError(f"Input X contains a value too large for {dtype}, this network's dtype.")


def _is_readable(values: np.ndarray, dtype: np.dtype) -> bool:
    return values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned


def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    if source.dtype == target.dtype and source.strides[0] == source.itemsize and source.flags.aligned:
        transpose_into(source.T, target)
    else:
        with np.errstate(over="ignore"):  # the kernels report infinities
            target[:] = source


class Feed:
    def __init__(self, lesson: Lesson, threads: int) -> None:
        self.lesson, self.threads = lesson, threads
        features, dtype = lesson.features, lesson.targets.dtype
        self.rows = np.flatnonzero(lesson.chosen)
        self.weights, self.weight_unit = np.empty(0, dtype), 1.0
        if lesson.weights is not None:  # scaled, with the penalty, into the range of float32
            self.weight_unit = float(lesson.weights.max())
            self.weights = np.maximum(lesson.weights / self.weight_unit, np.finfo(dtype).tiny ** 0.75).astype(
                dtype
            )
        self.run_rows = max(1, WINDOW_CELLS // (RUNS_PER_WINDOW * features.n_columns))
        self.is_one_window = features.is_sparse or features.n_rows <= RUNS_PER_WINDOW * self.run_rows
        self.is_staged = not (self.is_one_window or _is_readable(features.values, dtype))
        if self.is_staged:
            X = np.empty((RUNS_PER_WINDOW * self.run_rows, features.n_columns), dtype)
        else:
            X = as_rows(features.values, dtype)
        self.examples = Examples(X, lesson.targets, self.weights)

    def epoch(self, key: int | None) -> tuple[np.ndarray, Iterator[tuple[Examples, np.ndarray, int, int]]]:
        """Shuffle by `key`, unless it is None. Returns the table's rows in order, and the stretches.

        A stretch is `(examples, order, start, stop)`: learn from rows `order[start:stop]` of the examples.
        """
        if self.is_one_window:
            order = _shuffled(self.rows.copy(), key, 0)
            return order, iter([(self.examples, order, 0, len(order))])

        n_rows = self.lesson.features.n_rows
        starts = _shuffled(np.arange(0, n_rows, self.run_rows), key, 0)
        windows = np.array_split(starts, -(-len(starts) // RUNS_PER_WINDOW))
        members = [(runs[:, None] + np.arange(self.run_rows)).ravel() for runs in windows]
        places = [
            _shuffled(
                np.flatnonzero((rows < n_rows) & self.lesson.chosen.take(rows, mode="clip")), key, number
            )
            for number, rows in enumerate(members, start=1)
        ]
        order = np.concatenate([rows[taken] for rows, taken in zip(members, places, strict=True)])
        if self.is_staged:
            return order, self._staged(members, places)
        stops = np.cumsum([len(taken) for taken in places]).tolist()
        return order, ((self.examples, order, *ends) for ends in zip([0, *stops], stops, strict=False))

    def _staged(self, members: list[np.ndarray], places: list[np.ndarray]) -> Iterator[tuple]:
        order, start = np.concatenate(places), 0
        for rows, taken in zip(members, places, strict=True):
            yield self._stage(rows), order, start, start + len(taken)
            start += len(taken)

    def _stage(self, rows: np.ndarray) -> Examples:
        X, targets, weights = self.examples

        def copy_run(place: int) -> None:
            run = self.lesson.features.values[rows[place] : rows[place] + self.run_rows]
            _copy_rows(run, X[place : place + len(run)])

        run_each(copy_run, range(0, len(rows), self.run_rows), self.threads)
        staged_weights = weights.take(rows, mode="clip") if len(weights) else weights
        return Examples(X, targets.take(rows, axis=0, mode="clip"), staged_weights)


def _shuffled(items: np.ndarray, key: int | None, stream: int) -> np.ndarray:
    if key is not None:
        shuffle(items, key + stream)
    return items
