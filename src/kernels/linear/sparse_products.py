"""The products of `products.py` for sparse rows.

A loop over a short row costs less than guessing wrongly where it ends. So short rows are walked as one run
of cells, and whole vectors add up or spread out each row's part of it.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from fastml.kernels.csr import SparseRows
from fastml.kernels.vector import (
    Array,
    Block,
    add_rows,
    branch,
    columns,
    fma,
    full,
    load,
    maximum,
    minimum,
    prefetch,
    repeat,
    row_totals,
    span,
    square_zeros,
    stack,
    store,
    where,
    zeros,
)

ROWS_AT_ONCE = 64
MOST_RUN_CELLS = 48 * ROWS_AT_ONCE
SCRATCH_CELLS = ROWS_AT_ONCE + 2 * MOST_RUN_CELLS + 16  # a value for each row, the run, and its overshoot
STORED_CELLS_AHEAD = 512  # how far to prefetch
CELLS_A_STEP = 4


def sum_cells(X: SparseRows, row: Block, factor_of: Callable, start: Block) -> Block:
    """start + Σ cell·factor_of(its column), a few cells a step so that each sum waits on fewer."""
    places, cells = X.stored(row)
    whole = cells.shape[0] & -CELLS_A_STEP

    def add_several(step: Block, sums: Block) -> Block:
        for array in cells, places:
            prefetch(array, step * CELLS_A_STEP + STORED_CELLS_AHEAD)
        some = [step * CELLS_A_STEP + i for i in range(CELLS_A_STEP)]
        return sums + add_rows(stack([cells[at] * factor_of(places[at]) for at in some]))

    def add_one(i: Block, sums: Block) -> Block:
        return fma(cells[whole + i], factor_of(places[whole + i]), sums)

    return repeat(cells.shape[0] - whole, add_one, repeat(whole // CELLS_A_STEP, add_several, start))


def _each_cell(places: Array, cells: Array) -> Iterator[Block]:
    whole = cells.shape[0] & -CELLS_A_STEP
    for first in span(0, whole, CELLS_A_STEP):
        for array in cells, places:
            prefetch(array, first + STORED_CELLS_AHEAD)
        yield from (first + i for i in range(CELLS_A_STEP))
    yield from span(whole, cells.shape[0])


def _run(X: SparseRows, start: Block, stop: Block) -> tuple[Array, Array]:
    cells = slice(X.starts[start].astype(int), X.starts[stop].astype(int))
    return X.columns[cells], X.values[cells]


def _groups(X: SparseRows, start: Block, stop: Block) -> Iterator[tuple[Block, list[Block], Block]]:
    """For each vector of rows: its place, their edges within the run, and the longest one's vectors."""
    lanes = zeros(np.float64).lanes
    for row in span(start, stop, lanes):
        edges = [(X.starts[minimum(row + r, stop)] - X.starts[start]).astype(int) for r in range(lanes + 1)]
        longest = reduce(maximum, [end - first for first, end in pairwise(edges)])
        yield row - start, edges, (longest + lanes - 1) // lanes


def find_scores(
    X: SparseRows, start: Block, stop: Block, coef: Array, intercept: Block, scores: Array
) -> None:
    vector, products, (places, cells) = zeros(np.float64), scores[ROWS_AT_ONCE:], _run(X, start, stop)

    def factor_of(column: Block) -> Block:
        return coef[column].astype(np.float64)

    def add_parts(edges: list[Block], step: Block, sums: Block) -> Block:
        lanes = columns(vector).astype(int) + step * vector.lanes
        parts = [
            where(lanes < end - first, load(vector, products[first:], step * vector.lanes), 0)
            for first, end in pairwise(edges)
        ]
        return sums + stack(parts)

    def as_one_run() -> None:
        for i in _each_cell(places, cells):
            products[i] = cells[i] * factor_of(places[i])
        for at, edges, n_steps in _groups(X, start, stop):
            sums = repeat(n_steps, partial(add_parts, edges), square_zeros(vector))
            store(scores, at, row_totals(sums) + intercept)

    def row_by_row() -> None:
        for row in span(start, stop):
            scores[row - start] = sum_cells(X, row, factor_of, intercept)

    branch(cells.shape[0] <= MOST_RUN_CELLS, as_one_run, row_by_row)


def add_slopes(X: SparseRows, start: Block, stop: Block, errors: Array, slopes: Array, squared: bool) -> None:
    vector, spread, (places, cells) = zeros(np.float64), errors[ROWS_AT_ONCE:], _run(X, start, stop)

    def add_cell(column: Block, cell: Block, error: Block) -> None:
        slopes[column] = fma(cell * error if squared else error, cell, slopes[column])

    def as_one_run() -> None:
        for at, edges, n_steps in _groups(X, start, stop):
            own = [full(vector, errors[at + r]) for r in range(vector.lanes)]
            # From the last step back, so that each row mends what earlier ones overshot.
            for step in span(1, n_steps + 1):
                for first, error in zip(edges, own, strict=False):
                    store(spread[first:], (n_steps - step) * vector.lanes, error)
        for i in _each_cell(places, cells):
            add_cell(places[i], cells[i], spread[i])

    def row_by_row() -> None:
        for row in span(start, stop):
            (own_places, own_cells), error = X.stored(row), errors[row - start]
            for i in span(0, own_cells.shape[0]):
                add_cell(own_places[i], own_cells[i], error)

    branch(cells.shape[0] <= MOST_RUN_CELLS, as_one_run, row_by_row)
