"""Reading a dense table in either order: its rows' weights, what to prefetch, and copies of some rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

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
    lowest_bit,
    minimum,
    prefetch,
    span,
    square_zeros,
    stack,
    store,
    transpose,
    where,
    zeros,
)

ROWS_COPIED_TOGETHER = 4
ROWS_AHEAD = 256
PACE_BITS = 16  # after the binary point


def by_layout(X: Array, row_major: Callable[[], Any], column_major: Callable[[], Any]) -> Any:
    if isinstance(X.strides[1], int):  # known while compiling
        return row_major()
    return branch(X.strides[1] == X.dtype.itemsize, row_major, column_major)


def some_lines(lines: Array, first: Block, count: int) -> list[Array]:
    """Lines past the last repeat it: masked loads from beyond an array's pages are very slow."""
    return [lines[minimum(first + r, lines.shape[0] - 1)] for r in range(count)]


def load_lines(vector: Block, lines: list[Array], at: Block) -> Block:
    return stack([load(vector, line, at) for line in lines])


def load_ends(vector: Block, lines: list[Array], at: Block) -> Block:
    """Like `load_lines`, with zeros past the lines' end."""
    return stack([load_clipped(vector, line, at) for line in lines])


def load_square(vector: Block, X: Array, row: Block, column: Block, is_inside: bool) -> Block:
    """As many rows as the vector has lanes, in either order. Cells outside X are zeros or repeats."""

    def read(lines: Array, first: Block, at: Block) -> Block:
        if is_inside:
            return load(square_zeros(vector), lines, (first, at))
        return load_ends(vector, some_lines(lines, first, vector.lanes), at)

    return by_layout(X, lambda: read(X, row, column), lambda: transpose(read(X.T, column, row)))


@formula
def row_weights(vector: Block, weights: Array, row: Block, stop: Block) -> Block:
    """The weights from `row` on, and zeros from `stop` on. Empty `weights` stand for ones."""
    given = branch(weights.shape[0] == 0, lambda: full(vector, 1), lambda: load_clipped(vector, weights, row))
    return where(columns(vector) < stop - row, given, 0)


def as_bytes(array: Array) -> Array:
    """The memory from the array's start on, indexed by byte."""
    return replace(array, strides=(1,))


def _prefetch_at(X: Array, row: Block, offset: Block) -> None:
    """Ask for the cache line so many bytes after a row's start, or the next if X is not aligned to them."""
    prefetch(as_bytes(X[row:]), offset + (CACHE_LINE_BYTES - 1))


def prefetch_evenly(X: Array, start: Block, depth: Block, n_steps: Block) -> Callable[[Block], None]:
    """A function that, as k runs up to `n_steps`, asks for `depth` rows from `start` on: a power of two.

    Called at every step of every tile, it lets the next rows arrive while these are multiplied, without
    ever queueing.
    """
    cells, (row_stride, column_stride) = CACHE_LINE_BYTES // X.dtype.itemsize, X.strides
    pace = (X.shape[1] * (depth // cells) << PACE_BITS) // n_steps + 1  # in cache lines a step
    if isinstance(column_stride, int):  # the rows are one run of memory
        return lambda k: _prefetch_at(X, start, (k * pace >> PACE_BITS) * CACHE_LINE_BYTES)
    by_row = column_stride == X.dtype.itemsize
    level = lowest_bit(where(by_row, depth, depth // cells))
    near, far = where(by_row, row_stride, CACHE_LINE_BYTES), where(by_row, CACHE_LINE_BYTES, column_stride)

    def ask(k: Block) -> None:
        line = k * pace >> PACE_BITS
        _prefetch_at(X, start, (line >> level) * far + (line & ((1 << level) - 1)) * near)

    return ask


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
def pack(rows: Array, panel: Array) -> None:
    """panel = (rows, 0), in its own dtype. It is padded to whole vectors both ways, and padding is spoilt."""
    vector, (n_rows, n_columns) = zeros(panel), rows.shape

    def copy() -> None:
        whole = n_columns & -vector.lanes
        for row in span(0, n_rows, ROWS_COPIED_TOGETHER):
            lines = some_lines(rows, row, ROWS_COPIED_TOGETHER)
            for column in span(0, whole, vector.lanes):
                store(panel, (row, column), load_lines(vector, lines, column))
            store(panel, (row, whole), load_ends(vector, lines, whole))

    def turn() -> None:
        whole = n_rows & -vector.lanes
        for column in span(0, n_columns + 1, vector.lanes):
            lines = some_lines(rows.T, column, vector.lanes)
            inside = columns(vector) < n_columns - column
            for row in span(0, n_rows, vector.lanes):
                loads = (partial(read, vector, lines, row) for read in (load_lines, load_ends))
                store(panel, (row, column), where(inside, transpose(branch(row < whole, *loads)), 0))

    by_layout(rows, copy, turn)


@kernel
def take_along_columns(X: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = X[rows], where a column's cells are adjacent. Scattered rows miss the cache, so ask ahead."""
    for column in range(X.shape[1]):
        for i in range(len(rows)):
            prefetch(X, (rows[minimum(i + ROWS_AHEAD, len(rows) - 1)], column))
            out[i, column] = X[rows[i], column]
