"""Passes over blocks of rows. A solver asks for a pass and gets a small result; it never touches a row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fastml.backends.threads import fold, run_each
from fastml.inputs import Features

Result = TypeVar("Result")

# Work is counted in cells read from memory, of which a core does one or two a nanosecond.
LEAST_BLOCK_WORK = 1 << 18  # below this, waking a thread costs more than it saves
MOST_BLOCK_WORK = 1 << 25  # above this, Ctrl-C would wait
MOST_BLOCK_CELLS = 1 << 21  # bounds the copy of a block that has to be converted
RESULT_CELL_WORK = 16  # a block earns its result by working this much for each cell to be zeroed and merged
USUAL_BLOCK_COUNT = 16
ROW_ALIGNMENT = 64  # whole vectors and cache lines, in either order


def split_rows(n_rows: int, row_work: float, row_cells: float = 1, result_cells: float = 0) -> list[slice]:
    """Cut rows into even blocks. Boundaries follow from the shape alone, never from the thread count."""
    least_work = LEAST_BLOCK_WORK + RESULT_CELL_WORK * result_cells
    count = 1
    while count < USUAL_BLOCK_COUNT and n_rows * row_work >= 1.5 * count * least_work:
        count *= 2  # a few blocks share out evenly only as a power of two
    most_cells = MOST_BLOCK_CELLS + RESULT_CELL_WORK * result_cells / 4
    size = max(1, min(n_rows / count, max(MOST_BLOCK_WORK, least_work) / row_work, most_cells / row_cells))
    size = int(np.ceil(n_rows / max(1, round(n_rows / size))))
    if size > ROW_ALIGNMENT:
        size += -size % ROW_ALIGNMENT
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, max(size, 1))]


def add_results(total: Any, part: Any) -> Any:
    """Add two results of a pass: numbers, arrays, or named tuples of them."""
    if isinstance(total, tuple):
        return total._make(map(add_results, total, part))  # type: ignore[attr-defined]
    return total + part


@dataclass(frozen=True)
class Rows:
    """A table in this process's memory, with the arrays that run alongside it (targets, weights, outputs).

    A pass is a function `(X_block, *alongside_blocks) -> result`; an absent array stays None.
    `effort` is what a cell costs in that pass, relative to reading it.
    """

    features: Features
    alongside: tuple[np.ndarray | None, ...] = ()
    threads: int = 1

    def total(
        self,
        run_pass: Callable[..., Result],
        effort: float = 1,
        merge: Callable[[Result, Result], Result] = add_results,
        result_cells: float = 0,
    ) -> Result:
        """Run a pass on every block and merge the results in row order."""
        if self.features.n_cells * effort < LEAST_BLOCK_WORK:  # one block, so no pass to plan
            return run_pass(self.features.block(), *self.alongside)
        return fold(
            lambda rows: self._run(run_pass, rows), self._blocks(effort, result_cells), merge, self.threads
        )

    def each(self, run_pass: Callable[..., Result], effort: float = 1) -> list[Result]:
        """Run a pass on every block and list the results in row order."""
        return run_each(lambda rows: self._run(run_pass, rows), self._blocks(effort), self.threads)

    def each_chunk(self, task: Callable[["Rows"], Result]) -> list[Result]:
        """Run a task where the rows are. These are one chunk; `ChunkedRows` has many."""
        return [task(self)]

    def with_alongside(self, change: Callable[..., tuple]) -> "Rows":
        """The same X beside `change(*alongside)`, which works row by row."""
        return replace(self, alongside=change(*self.alongside))

    def _blocks(self, effort: float, result_cells: float = 0) -> list[slice]:
        cells = self.features.cells_per_row
        return split_rows(self.features.n_rows, cells * effort, cells, result_cells)

    def _run(self, run_pass: Callable[..., Result], rows: slice) -> Result:
        alongside = [None if array is None else array[rows] for array in self.alongside]
        return run_pass(self.features.block(rows), *alongside)
