"""The forms that X takes in a kernel, and the copy of a few of its rows that the matrix tile reads."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from fastml.kernels.tile import CACHE_LINE_BYTES
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    formula,
    load,
    load_clipped,
    load_column,
    minimum,
    prefetch,
    square_zeros,
    store,
    transpose,
    zeros,
)
from fastml.kernels.vector.loops import for_range


class Csr(NamedTuple):
    data: Any
    indices: Any
    indptr: Any


def some_rows(array: Array, start: Any, stop: Any) -> Array:
    """array[start:stop]."""
    return replace(
        array, start=array.address(start, array.start.type.pointee), shape=(stop - start, *array.shape[1:])
    )


def by_layout(X: Array, row_major: Callable[[], None], column_major: Callable[[], None]) -> None:
    if isinstance(X.strides[1], int):  # known while compiling
        row_major()
    else:
        branch(X.strides[1] == X.dtype.itemsize, row_major, column_major)


@formula
def prefetch_share(X: Array, start: Block, stop: Block, share: Block, shares: Block) -> None:
    """Ask for one of several equal shares of X[start:stop], so that reading overlaps with arithmetic."""

    def ask(lines: Array) -> None:
        each = (lines.shape[0].astype(float) / shares).astype(int) + 1

        @for_range(share * each, minimum((share + 1) * each, lines.shape[0]))
        def _(line: Block) -> None:
            for_range(0, lines.shape[1], CACHE_LINE_BYTES // X.dtype.itemsize)(
                lambda at: prefetch(lines, (line, at))
            )

    rows = some_rows(X, start, minimum(stop, X.shape[0]))
    by_layout(X, lambda: ask(rows), lambda: ask(rows.T))


@formula
def pack(
    X: Array, start: Block, stop: Block, shift: Array | None, factors: Array | None, panel: Array
) -> None:
    """panel[i] = (X[start + i] − shift)·factors[i], in the panel's dtype and padded with zeros.

    `shift` and both axes of `panel` are padded to whole vectors.
    """
    rows, vector, square = some_rows(X, start, stop), zeros(panel), square_zeros(panel)
    n_rows, n_columns = rows.shape

    def put(block: Block, row: Block, column: Any, factor: Any) -> None:
        shifted = block if shift is None else block - load(vector, shift, column)
        store(panel, (row, column), shifted if factor is None else shifted * factor)

    def copy() -> None:
        @for_range(0, n_rows)
        def _(row: Block) -> None:
            factor = None if factors is None else factors[row]
            whole = n_columns & -vector.lanes
            for_range(0, whole, vector.lanes)(lambda at: put(load(vector, rows[row], at), row, at, factor))
            branch(
                whole < n_columns,
                lambda: put(load_clipped(vector, rows[row], whole), row, whole, factor),
                lambda: None,
            )

    def turn() -> None:
        @for_range(0, n_columns, square.lanes)
        def _(column: Block) -> None:
            @for_range(0, n_rows, square.lanes)
            def _(row: Block) -> None:
                block = transpose(load_clipped(square, rows.T, (column, row)))
                put(block, row, column, None if factors is None else load_column(square, factors, row))

    by_layout(X, copy, turn)
