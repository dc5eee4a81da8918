"""The forms that X takes in a kernel, and the copy of a few of its rows that the matrix tile reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.tile import CACHE_LINE_BYTES
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    columns,
    formula,
    full,
    load,
    load_clipped,
    minimum,
    prefetch,
    span,
    stack,
    store,
    transpose,
    where,
    zeros,
)

ROWS_COPIED_TOGETHER = 4
ROWS_AHEAD = 256


def by_layout(X: Array, row_major: Callable[[], None], column_major: Callable[[], None]) -> None:
    if isinstance(X.strides[1], int):  # known while compiling
        row_major()
    else:
        branch(X.strides[1] == X.dtype.itemsize, row_major, column_major)


def some_lines(lines: Array, first: Block, count: int) -> list[Array]:
    """Lines past the last repeat it: masked loads from beyond an array's pages are very slow."""
    return [lines[minimum(first + r, lines.shape[0] - 1)] for r in range(count)]


def load_lines(vector: Block, lines: list[Array], at: Block) -> Block:
    return stack([load(vector, line, at) for line in lines])


def load_ends(vector: Block, lines: list[Array], at: Block) -> Block:
    """Like `load_lines`, with zeros past the lines' end."""
    return stack([load_clipped(vector, line, at) for line in lines])


def as_bytes(array: Array) -> Array:
    """The memory from the array's start on, indexed by byte."""
    return replace(array, strides=(1,))


def _prefetch_at(X: Array, row: Block, offset: Block) -> None:
    """Ask for the cache line so many bytes after a row's start, or the next if X is not aligned to them."""
    prefetch(as_bytes(X[row:]), offset + (CACHE_LINE_BYTES - 1))


def prefetch_columns(X: Array, start: Block, depth: Block, share: Block) -> Callable[[Block], None]:
    """A function that, as k runs up to `depth`, asks for one share of the rows from `start` on.

    A share is a cache line's worth of columns; past the last there is nothing to ask for. Called at every
    step of a tile, it lets the next rows arrive while these are multiplied, without ever queueing.
    """
    cells, (row_stride, column_stride) = CACHE_LINE_BYTES // X.dtype.itemsize, X.strides
    if isinstance(column_stride, int):  # the rows are one run of memory, best asked for in order
        offset, near, far = share * depth * CACHE_LINE_BYTES, CACHE_LINE_BYTES, CACHE_LINE_BYTES * cells
    else:
        offset, far = share * cells * column_stride, cells * row_stride
        near = where(column_stride == X.dtype.itemsize, row_stride, column_stride)
    offset, near, far = (where(share * cells < X.shape[1], size, 0) for size in (offset, near, far))
    level = cells.bit_length() - 1
    return lambda k: _prefetch_at(X, start, offset + (k >> level) * far + (k & (cells - 1)) * near)


def prefetch_share(X: Array, start: Block, depth: int, share: Block, n_shares: Block) -> None:
    """Ask for one of so many shares of `depth` rows from `start` on, a run of memory at a time."""
    (row_stride, column_stride), itemsize = X.strides, X.dtype.itemsize
    n_runs, run_bytes, gap = X.shape[1], depth * itemsize, depth * itemsize
    if not isinstance(column_stride, int):
        by_row = column_stride == itemsize
        n_runs, run_bytes = where(by_row, depth, n_runs), where(by_row, n_runs * itemsize, run_bytes)
        gap = where(by_row, row_stride, column_stride)
    for run in span(share * n_runs // n_shares, (share + 1) * n_runs // n_shares):
        for offset in span(0, run_bytes, CACHE_LINE_BYTES):
            _prefetch_at(X, start, run * gap + offset)


def prefetch_rows(X: Array, start: Block, count: int) -> Callable[[Block], None]:
    """A function that, as k runs over the columns, asks for a few rows from `start` on."""
    step = X.strides[1]
    if isinstance(step, int):
        step *= count
    else:
        step *= where(step == X.dtype.itemsize, count, 1)
    return lambda k: _prefetch_at(X, start, k * step)


@formula
def pack(rows: Array, shift: Array | None, factors: Array | None, panel: Array) -> None:
    """panel[i] = ((rows[i], 0) − shift)·factors[i], in the panel's dtype.

    `shift` and both axes of `panel` are padded to whole vectors. The padding may be overwritten.
    """
    vector, (n_rows, n_columns) = zeros(panel), rows.shape

    def put(block: Block, row: Block, column: Block, factor: Block | None) -> None:
        shifted = block if shift is None else block - load(vector, shift, column)
        store(panel, (row, column), shifted if factor is None else shifted * factor)

    def factors_from(row: Block, count: int) -> Block | None:
        return None if factors is None else stack([full(vector, factors[row + r]) for r in range(count)])

    def copy() -> None:
        whole = n_columns & -vector.lanes
        for row in span(0, n_rows, ROWS_COPIED_TOGETHER):
            lines = some_lines(rows, row, ROWS_COPIED_TOGETHER)
            factor = factors_from(row, ROWS_COPIED_TOGETHER)
            for column in span(0, whole, vector.lanes):
                put(load_lines(vector, lines, column), row, column, factor)
            put(load_ends(vector, lines, whole), row, whole, factor)

    def turn() -> None:
        whole = n_rows & -vector.lanes
        for column in span(0, n_columns + 1, vector.lanes):
            lines = some_lines(rows.T, column, vector.lanes)
            inside = columns(vector) < n_columns - column
            for row in span(0, n_rows, vector.lanes):
                loads = (partial(read, vector, lines, row) for read in (load_lines, load_ends))
                square = branch(row < whole, *loads)
                put(where(inside, transpose(square), 0), row, column, factors_from(row, vector.lanes))

    by_layout(rows, copy, turn)


@kernel
def take_along_columns(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = X[rows], where a column's cells are adjacent. Scattered rows miss the cache, so ask ahead."""
    for column in range(X.shape[1]):
        for i in range(len(rows)):
            prefetch(X, (rows[minimum(i + ROWS_AHEAD, len(rows) - 1)], column))
            out[i, column] = X[rows[i], column]
