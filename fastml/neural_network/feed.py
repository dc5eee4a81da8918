"""The order in which an epoch meets the rows, and the rows in the form that the kernels read.

A table too large for one window is shuffled in two stages: runs of adjacent rows, from all over the table,
are dealt to windows, then each window's rows are shuffled. So reading stays sequential, and input that has to
be converted is converted a window at a time. The order depends on the table's shape, never on its layout.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml.backends.memory import scratch
from fastml.backends.threads import run_each
from fastml.kernels.csr import SparseRows
from fastml.kernels.network.outputs import Examples
from fastml.kernels.network.randomness import shuffle
from fastml.kernels.tile import transpose_into
from fastml.neural_network.lessons import Lesson, row_by_row

WINDOW_CELLS, WINDOW_ROWS = 1 << 23, 1 << 20
RUNS_PER_WINDOW = 256  # enough that a window of class-sorted rows still holds a fair mix


def as_rows(block: Any, dtype: np.dtype) -> Any:
    if not isinstance(block, np.ndarray):
        return SparseRows(block.data.astype(dtype, copy=False), block.indices, block.indptr)
    if _is_readable(block, dtype):
        return block
    rows = np.empty(block.shape, dtype)
    _copy_rows(block, rows)
    return rows


def _is_readable(values: np.ndarray, dtype: np.dtype) -> bool:
    return values.dtype == dtype and values.flags.c_contiguous


def _copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    if source.dtype == target.dtype and source.strides[0] == source.itemsize:
        transpose_into(source.T, target)
    else:
        with np.errstate(over="ignore"):  # the kernels report infinities
            target[:] = source


class Feed:
    def __init__(self, lesson: Lesson, weight_unit: float, threads: int) -> None:
        self.lesson, self.threads = lesson, threads
        features, dtype, given = lesson.features, lesson.targets.dtype, lesson.weights
        weights = np.empty(0, dtype)
        if given is not None:
            least = np.finfo(dtype).tiny ** 0.75
            weights = row_by_row(
                lambda some: np.maximum(given[some] / weight_unit, least).astype(dtype), len(given)
            )
        window_rows = min(WINDOW_ROWS, WINDOW_CELLS / features.cells_per_row)
        self.run_rows = max(1, int(window_rows / RUNS_PER_WINDOW))
        self.is_one_window = features.n_rows <= RUNS_PER_WINDOW * self.run_rows
        self.is_staged = not (
            self.is_one_window or features.is_sparse or _is_readable(features.values, dtype)
        )
        if self.is_staged:
            X = scratch((RUNS_PER_WINDOW * self.run_rows, features.n_columns), dtype)
        else:
            X = as_rows(features.values, dtype)
        self.examples = Examples(X, lesson.targets, weights)

    def stretches(self, key: int | None) -> Iterator[tuple[Examples, np.ndarray]]:
        """Examples, and the order in which to learn from their rows. With no `key`, nothing is shuffled."""
        chosen = self.lesson.chosen
        if self.is_one_window:
            yield self.examples, shuffled(chosen.nonzero()[0], key)
            return
        for number, runs in enumerate(_deal_runs(-(-len(chosen) // self.run_rows), key), start=1):
            rows = (runs[:, None] * self.run_rows + np.arange(self.run_rows)).ravel()
            rows = rows[: rows.searchsorted(len(chosen))]
            order = np.flatnonzero(chosen[rows]) if self.is_staged else rows[chosen[rows]]
            if len(order):
                examples = self._stage(rows) if self.is_staged else self.examples
                yield examples, shuffled(order, None if key is None else key + number)

    def _stage(self, rows: np.ndarray) -> Examples:
        X, targets, weights = self.examples

        def copy_run(place: int) -> None:
            run = self.lesson.features.values[rows[place] : rows[place] + self.run_rows]
            _copy_rows(run, X[place : place + len(run)])

        run_each(copy_run, range(0, len(rows), self.run_rows), self.threads)
        return Examples(X, targets.take(rows, axis=0), weights[rows] if len(weights) else weights)


def _deal_runs(n_runs: int, key: int | None) -> list[np.ndarray]:
    """Each window's runs, ascending. It gets one, at random, from each group of adjacent runs."""
    n_windows = -(-n_runs // RUNS_PER_WINDOW)
    if key is None:
        return np.array_split(np.arange(n_runs), n_windows)
    runs = shuffled(np.arange(n_runs), key)
    by_group = runs[np.argsort(runs // n_windows, kind="stable")]
    return [by_group[window::n_windows] for window in range(n_windows)]


def shuffled(items: np.ndarray, key: int | None) -> np.ndarray:
    """Shuffles in place, unless the key is None."""
    if key is not None:
        shuffle(items, key)
    return items
