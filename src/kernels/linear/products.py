"""The two products of a pass, over a few rows of X at a time: scores X·θ, and slopes Xᵀ·errors.

With one θ, X is read where it lies, along whichever axis is adjacent in memory. Column-major order only
swaps the roles of `_add_dots` and `_add_combination`. All arithmetic is in float64.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastml.kernels.linear.tables import (
    Csr,
    by_layout,
    load_ends,
    load_lines,
    pack,
    prefetch_rows,
    some_lines,
)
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
    maximum,
    prefetch,
    repeat,
    row_totals,
    span,
    square_zeros,
    stack,
    store,
    zeros,
)

BYTES_AHEAD_OF_ROWS, BYTES_AHEAD_IN_COLUMNS = 8192, 768  # how far to prefetch
STORED_CELLS_AHEAD = 512
CELLS_A_STEP = 4
CLASS_TILE_ROWS = 8  # sums in flight: enough to hide the latency of a multiply-add


def _along(lines: Array, first: Block, step: Callable, state: Block, ahead: Any) -> Block:
    """Walk along a square's worth of lines, calling `state = step(square, position, state)`."""
    vector, length = zeros(np.float64), lines.shape[1]
    chosen = some_lines(lines, first, vector.lanes)

    def advance(read: Callable, at: Block, state: Block) -> Block:
        if ahead is not None:
            for line in chosen:
                prefetch(replace(line, strides=(1,)), at * line.dtype.itemsize + ahead)
        return step(read(vector, chosen, at), at, state)

    state = repeat(
        length // vector.lanes, lambda k, state: advance(load_lines, k * vector.lanes, state), state
    )
    rest = length & -vector.lanes
    return branch(rest < length, lambda: advance(load_ends, rest, state), lambda: state)


def _add_dots(lines: Array, factors: Array, out: Array, ahead: Any = None) -> None:
    """out += lines @ factors."""
    vector = zeros(np.float64)

    def add_products(square: Block, at: Block, sums: Block) -> Block:
        return fma(square, load(vector, factors, at), sums)

    for first in span(0, lines.shape[0], vector.lanes):
        sums = _along(lines, first, add_products, square_zeros(vector), ahead)
        store(out, first, load(vector, out, first) + row_totals(sums))


def _add_combination(lines: Array, factors: Array, out: Array, ahead: Any = None) -> None:
    """out += factors @ lines. `factors` is padded with zeros to whole vectors."""
    vector = zeros(np.float64)

    def add_products(square: Block, at: Block, spread: Block) -> Block:
        store(out, at, load(vector, out, at) + add_rows(square * spread))
        return spread

    for first in span(0, lines.shape[0], vector.lanes):
        spread = stack([full(vector, factors[first + r]) for r in range(vector.lanes)])
        _along(lines, first, add_products, spread, ahead)


@formula
def find_scores(X: Array | Csr, start: Block, stop: Block, theta: Array, scores: Array) -> None:
    """scores[i] = (X[start + i], 1)·θ. θ is padded with zeros to whole vectors, then the intercept."""
    vector, intercept = zeros(np.float64), theta[theta.shape[0] - 1]
    if isinstance(X, Csr):
        for row in span(start, stop):
            scores[row - start] = _sum_cells(X, row, theta.__getitem__, intercept)
        return
    rows = X[start:stop]
    for at in span(0, stop - start, vector.lanes):
        store(scores, at, full(vector, intercept))
    by_layout(
        X,
        lambda: _add_dots(rows, theta, scores, maximum(BYTES_AHEAD_OF_ROWS, vector.lanes * X.strides[0])),
        lambda: _add_combination(rows.T, theta, scores, BYTES_AHEAD_IN_COLUMNS),
    )


def _load_at(table: Array, row: Block) -> Block:
    return load(zeros(table), table, (row, 0))


def _sum_cells(X: Csr, row: Block, factor_of: Callable, start: Block) -> Block:
    """start + Σ cell·factor_of(its column), a few cells a step so that each sum waits on fewer."""
    columns, cells = X.stored(row)
    whole = cells.shape[0] & -CELLS_A_STEP

    def add_several(step: Block, sums: Block) -> Block:
        for array in cells, columns:
            prefetch(array, step * CELLS_A_STEP + STORED_CELLS_AHEAD)
        places = [step * CELLS_A_STEP + i for i in range(CELLS_A_STEP)]
        return sums + add_rows(stack([cells[at] * factor_of(columns[at]) for at in places]))

    sums = repeat(whole // CELLS_A_STEP, add_several, start)
    return repeat(
        cells.shape[0] - whole,
        lambda i, sums: fma(cells[whole + i], factor_of(columns[whole + i]), sums),
        sums,
    )


@formula
def add_slopes(X: Array | Csr, start: Block, stop: Block, errors: Array, slopes: Array) -> None:
    """slopes += errors @ X[start:stop]. `errors` is padded with zeros to whole vectors."""
    if isinstance(X, Csr):
        for row in span(start, stop):
            (columns, cells), error = X.stored(row), errors[row - start]
            for i in span(0, cells.shape[0]):
                column = columns[i]
                slopes[column] = fma(cells[i], error, slopes[column])
        return
    rows = X[start:stop]
    by_layout(X, lambda: _add_combination(rows, errors, slopes), lambda: _add_dots(rows.T, errors, slopes))


@formula
def find_class_scores(
    X: Array | Csr, start: Block, stop: Block, theta: Array, panel: Array, scores: Array
) -> None:
    """scores[i] = (X[start + i], 1) @ theta, whose columns are padded. Dense rows are left in `panel`."""
    vector, n_columns = zeros(np.float64), theta.shape[0] - 1
    if isinstance(X, Csr):
        for row in span(start, stop):
            for at in span(0, theta.shape[1], vector.lanes):
                factors_of = partial(_load_at, theta[:, at:])
                store(scores, (row - start, at), _sum_cells(X, row, factors_of, factors_of(n_columns)))
        return
    pack(X[start:stop], None, None, panel)
    tile = zeros(np.float64, CLASS_TILE_ROWS)
    for row in span(0, stop - start, tile.rows):
        for at in span(0, theta.shape[1], vector.lanes):
            intercepts = full(tile, load(vector, theta, (n_columns, at)))
            meanwhile = prefetch_rows(X, stop + row, tile.rows)
            store(
                scores,
                (row, at),
                multiply(
                    intercepts, panel[:, :n_columns], theta, row, at, is_padded=True, meanwhile=meanwhile
                ),
            )


@formula
def add_class_slopes(
    X: Array | Csr,
    start: Block,
    stop: Block,
    errors: Array,
    panel: Array,
    slopes: Array,
    step: Callable = fma,
) -> None:
    """slopes += X[start:stop].T @ errors, after `find_class_scores`. `slopes` is padded along both axes."""
    vector = zeros(np.float64)
    if isinstance(X, Csr):
        for row in span(start, stop):
            columns, cells = X.stored(row)
            for at in span(0, slopes.shape[1], vector.lanes):
                error = load(vector, errors, (row - start, at))
                for i in span(0, cells.shape[0]):
                    index = columns[i], at
                    store(slopes, index, step(cells[i], error, load(vector, slopes, index)))
        return
    turned, tile = panel[: stop - start].T, zeros(np.float64, CLASS_TILE_ROWS)
    for column in span(0, X.shape[1], tile.rows):
        for at in span(0, slopes.shape[1], vector.lanes):
            sums = multiply(
                load(tile, slopes, (column, at)), turned, errors, column, at, step, is_padded=True
            )
            store(slopes, (column, at), sums)
