"""The Gram matrices of `gram.py` where columns are few. Each vector holds several rows of one column.

So no lane is spent on padding or on the upper triangle. It pays while a panel stays in the first cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear.tables import (
    by_layout,
    load_ends,
    load_lines,
    prefetch_share,
    row_weights,
    some_lines,
)
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    load,
    load_clipped,
    minimum,
    prefetch,
    repeat,
    row_totals,
    span,
    stack,
    store,
    transpose,
    when,
    zeros,
)

SIDE = 4 if TILE_ROWS * TILE_VECTORS > 16 else 3  # of a tile, whose sums must fit the registers
TILE_CELLS = 16  # room for those sums, in whole vectors at every width
STEPS = 16  # vectors in a line of a panel


class Workspace(NamedTuple):
    shift: Any  # for X, padded to whole vectors
    target_shift: Any
    panel: Any  # a few rows of A, turned; starts as zeros, and has a square of lines to spare
    factors: Any  # those rows' roots
    totals: Any  # (tiles, TILE_CELLS) in float64; starts as zeros


def _pack(rows: Array, space: Workspace) -> None:
    """panel = ((rows − shift)·factors)ᵀ, to a whole vector of rows. May spoil a square of lines below."""
    shift, panel, factors = space.shift, space.panel, space.factors
    vector, (n_rows, n_columns) = zeros(panel), rows.shape
    whole_rows, whole_columns = n_rows & -vector.lanes, n_columns & -vector.lanes

    def copy_vector(read: Callable, row: Block, column: Block) -> None:
        shifted = read(vector, rows[:, column], row) - shift[column]
        store(panel[column], row, shifted * load(vector, factors, row))

    def copy() -> None:
        for column in span(0, n_columns):
            for row in span(0, whole_rows, vector.lanes):
                copy_vector(load, row, column)
            with when(whole_rows < n_rows):
                copy_vector(load_clipped, whole_rows, column)

    def turn_square(square: Block, row: Block, column: Block) -> None:
        shifted = square - load(vector, shift, column)
        store(panel, (column, row), transpose(shifted) * load(vector, factors, row))

    def turn() -> None:
        for row in span(0, n_rows, vector.lanes):
            lines = some_lines(rows, row, vector.lanes)
            for column in span(0, whole_columns, vector.lanes):
                turn_square(load_lines(vector, lines, column), row, column)
            with when(whole_columns < n_columns):
                turn_square(load_ends(vector, lines, whole_columns), row, whole_columns)

    by_layout(rows, turn, copy)


def _pack_rest(Y: Array, space: Workspace, lines: Array) -> None:
    """The lines of the ones and the targets. Those are shifted in float64, whatever the panel's dtype."""
    wide, factors, shift = zeros(lines).astype(np.float64), space.factors, space.target_shift
    is_one_vector = (Y.shape[1] == 1) & (Y.strides[0] == Y.dtype.itemsize)
    for row in span(0, Y.shape[0], wide.lanes):
        store(lines[0], row, factor := load(wide, factors, row))
        with when(is_one_vector):
            store(lines[1], row, (load_clipped(wide, Y[:, 0], row) - shift[0]) * factor)
            prefetch(Y, row + factors.shape[0])
    with when(~is_one_vector):
        for target in span(0, Y.shape[1]):
            line = lines[1 + target]
            for row in span(0, factors.shape[0]):
                line[row] = (Y[minimum(row, Y.shape[0] - 1), target] - shift[target]) * factors[row]


def _add_tile(left: Array, right: Array | None, n_steps: Block, totals: Array) -> None:
    """totals += the dot products of some lines with others or, in a triangle, with themselves."""
    vector = zeros(left)
    pairs = [(i, j) for i in range(SIDE) for j in range(i + 1 if right is None else SIDE)]

    def add_products(step: Block, sums: Block) -> Block:
        lefts = [load(vector, left[i], step * vector.lanes) for i in range(SIDE)]
        rights = (
            lefts if right is None else [load(vector, right[j], step * vector.lanes) for j in range(SIDE)]
        )
        terms = zip(pairs, sums.each_row(), strict=True)
        return stack([fma(lefts[i], rights[j], earlier) for (i, j), earlier in terms])

    sums = dict(zip(pairs, repeat(n_steps, add_products, zeros(left, len(pairs))).each_row(), strict=True))
    for first in range(0, SIDE * SIDE, vector.lanes):
        square = stack([sums.get(divmod(first + r, SIDE), vector) for r in range(vector.lanes)])
        wide = row_totals(square).astype(totals.dtype)
        store(totals, first, load(wide, totals, first) + wide)


def _tile_number(down: Block, across: Block) -> Block:
    return (down * (down + 1) >> 1) + across


@formula
def _add_gram(X: Array, Y: Array, roots: Array, space: Workspace) -> None:
    panel, totals, (n_rows, n_columns) = space.panel, space.totals, X.shape
    vector, depth = zeros(panel), STEPS * zeros(panel).lanes
    for start in span(0, n_rows, depth):
        count = minimum(depth, n_rows - start)
        for row in span(0, count, vector.lanes):
            store(space.factors, row, row_weights(vector, roots, start + row, start + count))
        _pack(X[start : start + count], space)
        _pack_rest(Y[start : start + count], space, panel[n_columns:])

        n_steps = (count + vector.lanes - 1) // vector.lanes
        for down in span(0, (n_columns + Y.shape[1] + SIDE) // SIDE):
            for across in span(0, down + 1):
                tile = _tile_number(down, across)
                prefetch_share(X, start + depth, depth, tile, totals.shape[0])
                add_tile = partial(_add_tile, panel[down * SIDE :], n_steps=n_steps, totals=totals[tile])
                branch(across < down, partial(add_tile, panel[across * SIDE :]), partial(add_tile, None))


@formula
def _move_totals(totals: Array, size: Block, gram: Array) -> None:
    for row in span(0, size):
        for column in span(0, row + 1):
            down, across = row // SIDE, column // SIDE
            place = _tile_number(down, across), (row - down * SIDE) * SIDE + column - across * SIDE
            gram[row, column], totals[place] = gram[row, column] + totals[place], 0


@kernel
def add_grams(X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, grams: np.ndarray) -> None:
    """grams[q] += AᵀA under roots[q]. Products are summed in the panel's dtype within a panel."""
    for q in range(len(grams)):
        _add_gram(X, Y, roots[q], space)
        _move_totals(space.totals, X.shape[1] + 1 + Y.shape[1], grams[q])
