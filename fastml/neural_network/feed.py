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
from fastml.kernels.tile import transpose_into
from fastml.neural_network.lessons import Lesson, row_by_row
from fastml.neural_network.runs import Runs, shuffled

WINDOW_CELLS, WINDOW_ROWS = 1 << 23, 1 << 20
LEAST_RUNS = 256  # in a window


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
    def __init__(self, lesson: Lesson, weight_unit: float, n_outputs: int, threads: int) -> None:
        self.lesson, self.threads = lesson, threads
        features, dtype, given = lesson.features, lesson.targets.dtype, lesson.weights
        weights = np.empty(0, dtype)
        if given is not None:
            least = np.finfo(dtype).tiny ** 0.75
            weights = row_by_row(
                lambda some: np.maximum(given[some] / weight_unit, least).astype(dtype), len(given)
            )
        window_rows = min(max(WINDOW_CELLS / features.cells_per_row, LEAST_RUNS), WINDOW_ROWS)
        self.runs = runs = Runs.cut(features.n_rows, window_rows, LEAST_RUNS, n_outputs)
        is_in_place = features.is_sparse or _is_readable(features.values, dtype)
        self.is_staged = runs.n_windows > 1 and not is_in_place
        if self.is_staged:
            X = scratch((runs.n_rounds * runs.run_rows, features.n_columns), dtype)
        else:
            X = as_rows(features.values, dtype)
        self.examples = Examples(X, lesson.targets, weights)

    def stretches(self, key: int | None) -> Iterator[tuple[Examples, np.ndarray]]:
        """Examples, and the order in which to learn from their rows. With no `key`, nothing is shuffled."""
        chosen, runs = self.lesson.chosen, self.runs
        if runs.n_windows == 1:
            if len(order := chosen.nonzero()[0]):
                yield self.examples, shuffled(order, key)
            return
        for window in shuffled(np.arange(runs.n_windows), key).tolist():
            rows = runs.rows(window, key)
            order = np.flatnonzero(chosen[rows]) if self.is_staged else rows[chosen[rows]]
            if len(order):
                examples = self._stage(rows) if self.is_staged else self.examples
                yield examples, shuffled(order, None if key is None else key + 1 + window)

    def _stage(self, rows: np.ndarray) -> Examples:
        (X, targets, weights), run_rows = self.examples, self.runs.run_rows

        def copy_run(place: int) -> None:
            run = self.lesson.features.values[rows[place] : rows[place] + run_rows]
            _copy_rows(run, X[place : place + len(run)])

        run_each(copy_run, range(0, len(rows), run_rows), self.threads)
        return Examples(X, targets.take(rows, axis=0), weights[rows] if len(weights) else weights)
