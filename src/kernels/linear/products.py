"""The two products of a pass, over a few rows of X at a time: scores X·θ, and slopes Xᵀ·errors.

With one θ, X is read where it lies, along whichever axis is adjacent in memory. Column-major order only
swaps the roles of `_add_dots` and `_add_combination`. All arithmetic is in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.kernels.linear.tables import Csr, by_layout, pack, prefetch_share, some_rows
from fastml.kernels.tile import multiply
from fastml.kernels.vector import (
    Array,
    Block,
    add_rows,
    branch,
    fma,
    formula,
    full,
    load,
    load_clipped,
    load_column,
    minimum,
    prefetch,
    repeat,
    row_totals,
    square_zeros,
    stack,
    store,
    zeros,
)
from fastml.kernels.vector.loops import for_range

PREFETCH_BYTES = 8192
CLASS_TILE_ROWS = 8  # sums in flight: enough to hide the latency of a multiply-add


def _along(lines: Array, first: Block, step: Callable, state: Block, ahead: Any) -> Block:
    """Walk along a square's worth of lines, calling `state = step(square, position, state)`.

    Lines past the last repeat it; positions past the end read as zero.
    """
    vector, length = zeros(np.float64), lines.shape[1]
    chosen = [lines[minimum(first + r, lines.shape[0] - 1)] for r in range(vector.lanes)]

    def whole_step(count: Block, state: Block) -> Block:
        at = count * vector.lanes
        if ahead is not None:
            for r in range(vector.lanes):
                prefetch(lines, (first + r + ahead[0], at + ahead[1]))
        return step(stack([load(vector, line, at) for line in chosen]), at, state)

    state = repeat(length >> (vector.lanes.bit_length() - 1), whole_step, state)
    rest = length & -vector.lanes

    def last_step() -> Block:
        if ahead is not None:
            for r in range(vector.lanes):
                prefetch(lines, (first + r + ahead[0], rest + ahead[1]))
        return step(stack([load_clipped(vector, line, rest) for line in chosen]), rest, state)

    return branch(rest < length, last_step, lambda: state)


def _add_dots(lines: Array, factors: Array, out: Array, ahead: Any) -> None:
    """out += lines @ factors."""
    vector = zeros(np.float64)

    def add_products(square: Block, at: Block, sums: Block) -> Block:
        return fma(square, load(vector, factors, at), sums)

    @for_range(0, lines.shape[0], vector.lanes)
    def _(first: Block) -> None:
        sums = _along(lines, first, add_products, square_zeros(vector), ahead)
        store(out, first, load(vector, out, first) + row_totals(sums))


def _add_combination(lines: Array, factors: Array, out: Array, ahead: Any) -> None:
    """out += factors @ lines."""
    vector = zeros(np.float64)

    @for_range(0, lines.shape[0], vector.lanes)
    def _(first: Block) -> None:
        spread_factors = load_column(square_zeros(vector), factors, first)

        def add_products(square: Block, at: Block, unused: Block) -> Block:
            store(out, at, load(vector, out, at) + add_rows(square * spread_factors))
            return unused

        _along(lines, first, add_products, vector, ahead)


def _stored(X: Csr, row: Block) -> tuple[Array, Array]:
    """The columns and values of a row's stored cells."""
    first, last = X.indptr[row].astype(int), X.indptr[row + 1].astype(int)
    return some_rows(X.indices, first, last), some_rows(X.data, first, last)


@formula
def find_scores(X: Array | Csr, start: Block, stop: Block, theta: Array, scores: Array) -> None:
    """scores[i] = (X[start + i], 1)·θ. θ is padded with zeros to whole vectors, then the intercept."""
    vector, intercept = zeros(np.float64), theta[theta.shape[0] - 1]
    if isinstance(X, Csr):

        @for_range(start, stop)
        def _(row: Block) -> None:
            columns, cells = _stored(X, row)
            scores[row - start] = repeat(
                cells.shape[0], lambda i, z: fma(cells[i], theta[columns[i]], z), intercept
            )

        return
    rows = some_rows(X, start, stop)
    for_range(0, stop - start, vector.lanes)(lambda at: store(scores, at, full(vector, intercept)))
    by_layout(
        X,
        lambda: _add_dots(rows, theta, scores, (0, PREFETCH_BYTES // X.dtype.itemsize)),
        lambda: _add_combination(rows.T, theta, scores, (8, 0)),
    )


@formula
def add_slopes(X: Array | Csr, start: Block, stop: Block, errors: Array, slopes: Array) -> None:
    """slopes += errors @ X[start:stop]. `errors` is padded with zeros to whole vectors."""
    if isinstance(X, Csr):

        @for_range(start, stop)
        def _(row: Block) -> None:
            (columns, cells), error = _stored(X, row), errors[row - start]

            @for_range(0, cells.shape[0])
            def _(i: Block) -> None:
                column = columns[i]
                slopes[column] = fma(cells[i], error, slopes[column])

        return
    rows = some_rows(X, start, stop)
    by_layout(
        X,
        lambda: _add_combination(rows, errors, slopes, None),
        lambda: _add_dots(rows.T, errors, slopes, None),
    )


@formula
def find_class_scores(
    X: Array | Csr, start: Block, stop: Block, theta: Array, panel: Array, scores: Array
) -> None:
    """scores[i] = (X[start + i], 1) @ theta, whose columns are padded. Dense rows are left in `panel`."""
    vector, n_columns = zeros(np.float64), theta.shape[0] - 1
    if isinstance(X, Csr):

        @for_range(start, stop)
        def _(row: Block) -> None:
            columns, cells = _stored(X, row)

            @for_range(0, theta.shape[1], vector.lanes)
            def _(at: Block) -> None:
                def add_cell(i: Block, sums: Block) -> Block:
                    return fma(cells[i], load(vector, theta, (columns[i], at)), sums)

                store(
                    scores,
                    (row - start, at),
                    repeat(cells.shape[0], add_cell, load(vector, theta, (n_columns, at))),
                )

        return
    pack(X, start, stop, None, None, panel)
    rows, tile = (
        some_rows(some_rows(panel, 0, stop - start).T, 0, n_columns).T,
        zeros(np.float64, CLASS_TILE_ROWS),
    )

    @for_range(0, stop - start, tile.rows)
    def _(row: Block) -> None:
        prefetch_share(X, stop, stop + panel.shape[0], row >> 3, panel.shape[0] >> 3)

        @for_range(0, theta.shape[1], vector.lanes)
        def _(at: Block) -> None:
            intercepts = full(tile, load(vector, theta, (n_columns, at)))
            store(scores, (row, at), multiply(intercepts, rows, theta, row, at))


@formula
def add_class_slopes(
    X: Array | Csr, start: Block, stop: Block, errors: Array, panel: Array, slopes: Array
) -> None:
    """slopes += X[start:stop].T @ errors, after `find_class_scores`. `slopes` is padded along both axes."""
    vector = zeros(np.float64)
    if isinstance(X, Csr):

        @for_range(start, stop)
        def _(row: Block) -> None:
            columns, cells = _stored(X, row)

            @for_range(0, slopes.shape[1], vector.lanes)
            def _(at: Block) -> None:
                error = load(vector, errors, (row - start, at))

                @for_range(0, cells.shape[0])
                def _(i: Block) -> None:
                    index = columns[i], at
                    store(slopes, index, fma(cells[i], error, load(vector, slopes, index)))

        return
    turned, tile = some_rows(panel, 0, stop - start).T, zeros(np.float64, CLASS_TILE_ROWS)

    @for_range(0, X.shape[1], tile.rows)
    def _(column: Block) -> None:
        @for_range(0, slopes.shape[1], vector.lanes)
        def _(at: Block) -> None:
            store(
                slopes, (column, at), multiply(load(tile, slopes, (column, at)), turned, errors, column, at)
            )
