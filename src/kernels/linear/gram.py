"""Gram matrices AᵀA, where row i of A is rootᵢ·(Xᵢ − shift, 1, Yᵢ − shift). Only the lower triangle counts.

`roots` are the square roots of the rows' weights, with no columns where all are 1.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear import paired
from fastml.kernels.linear.tables import load_square, prefetch_evenly
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    columns,
    fma,
    formula,
    full,
    load,
    load_clipped,
    load_column,
    load_row,
    maximum,
    minimum,
    repeat,
    span,
    sqrt,
    square_zeros,
    stack,
    store,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.doubled import add, fused

STRIP_VECTORS = paired.VECTORS if paired.PAYS else TILE_VECTORS
STRIPS_BYTES = 4096  # strips go side by side to this width, which stays in cache from one row to the next
MIRRORED_COLUMNS = 32  # at a time, so that the rows they become stay in cache


class Workspace(NamedTuple):
    shift: Any  # for X, and then zeros to the panel's width
    target_shift: Any
    panel: Any  # a few rows of A, padded to whole vectors
    factors: Any  # the roots of the rows being packed
    notes: Any  # two rows as wide as a panel, for figures on each of its columns
    first_row: Any  # the band of the matrix to sum: from a multiple of `TILE_ROWS`
    stop_row: Any


def _read_square(rows: Array, space: Workspace, row: Block, column: Block) -> Block:
    """A square of A. The columns after X's are in the panel already, but not yet weighted."""
    vector, (n_rows, n_columns) = zeros(space.panel), rows.shape

    def shifted(is_inside: bool) -> Block:
        return load_square(vector, rows, row, column, is_inside) - load(vector, space.shift, column)

    def at_edge() -> Block:
        rest = load(square_zeros(vector), space.panel, (row, column))
        return where(columns(vector) < n_columns - column, shifted(False), rest)

    is_inside = (row + vector.lanes <= n_rows) & (column + vector.lanes <= n_columns)
    square = branch(is_inside, partial(shifted, True), at_edge)
    return square * stack([full(vector, space.factors[row + r]) for r in range(vector.lanes)])


def _panels(
    X: Array, Y: Array, roots: Array, space: Workspace, balanced: bool = False
) -> Iterator[tuple[Array, Block]]:
    """Yields a few rows of A at a time, with zeros to a whole square, and the row that follows them."""
    panel, vector, n_columns = space.panel, zeros(space.panel), X.shape[1]
    for start in span(0, X.shape[0], panel.shape[0]):
        count = minimum(panel.shape[0], X.shape[0] - start)
        for row in span(0, count, vector.lanes):
            read_roots = partial(load_clipped, vector, roots, start + row)
            given = branch(roots.shape[0] == 0, partial(full, vector, 1), read_roots)
            store(space.factors, row, where(columns(vector) < count - row, given, 0))
        for row in span(0, count):
            panel[row, n_columns] = 1
        for target in span(0, Y.shape[1]):
            cells, shift = panel[:, n_columns + 1 + target], space.target_shift[target]
            for row in span(0, count):
                cells[row] = Y[start + row, target] - shift
        for column in span(0, space.stop_row, vector.lanes):
            read = partial(_read_square, X[start : start + count], space, column=column)
            if balanced:
                paired.write_balanced(read, panel[:count, column:], space.notes[:, column:])
            else:
                for row in span(0, count, vector.lanes):
                    store(panel, (row, column), read(row))
        yield panel[:count], start + count


def _each_tile(
    X: Array, following: Block, space: Workspace, strip: int, rows_a_step: int, add_tile: Callable[..., None]
) -> None:
    """Calls `add_tile(row, column, meanwhile)` down each strip of the band, from the diagonal on."""
    size, depth = space.stop_row, space.panel.shape[0]
    n_strips, n_down, n_steps = (
        (size + strip - 1) // strip,
        (size + TILE_ROWS - 1) // TILE_ROWS,
        depth // rows_a_step,
    )

    def first_tile(across: Block) -> Block:
        return maximum(across * strip, space.first_row) // TILE_ROWS

    n_tiles = repeat(n_strips, lambda across, count: count + n_down - first_tile(across), 0 * size)
    ask = prefetch_evenly(X, following, depth, n_tiles * n_steps)

    side_by_side = max(1, STRIPS_BYTES // (strip * space.panel.dtype.itemsize))

    def add_strips(group: Block, n_done: Block) -> Block:
        first = group * side_by_side

        def add_row(step: Block, n_done: Block) -> Block:
            row = (first_tile(first) + step) * TILE_ROWS
            count = minimum(minimum((row + TILE_ROWS - 1) // strip + 1, n_strips) - first, side_by_side)
            for across in span(0, count):
                steps_done = (n_done + across) * n_steps
                add_tile(row, (first + across) * strip, lambda k, before=steps_done: ask(before + k))
            return n_done + count

        return repeat(n_down - first_tile(first), add_row, n_done)

    repeat((n_strips + side_by_side - 1) // side_by_side, add_strips, 0 * size)


def _add_tile(
    panel: Array,
    notes: Array,
    gram: Array,
    row: Block,
    column: Block,
    meanwhile: Callable,
    vectors: int = STRIP_VECTORS,
) -> None:
    """Add a tile of panelᵀ·panel, no wider than it takes to reach the diagonal."""

    def add_product() -> None:
        zero = zero_tile(panel, vectors)
        if paired.PAYS:
            tile = paired.multiply_balanced(zero, panel, notes, row, column, meanwhile)
        else:
            tile = multiply(zero, panel.T, panel, row, column, is_padded=True, meanwhile=meanwhile)
        for r, sums in enumerate(tile.each_row()):
            wide = sums.astype(gram.dtype)
            store(gram, (row + r, column), load(wide, gram, (row + r, column)) + wide)

    if vectors == 1:
        add_product()
    else:
        needed = row + TILE_ROWS - column > (vectors - 1) * zeros(panel).lanes
        branch(
            needed, add_product, lambda: _add_tile(panel, notes, gram, row, column, meanwhile, vectors - 1)
        )


@formula
def _add_gram(X: Array, Y: Array, roots: Array, space: Workspace, gram: Array) -> None:
    strip = width(zero_tile(space.panel, STRIP_VECTORS))
    for panel, following in _panels(X, Y, roots, space, paired.PAYS):
        _each_tile(X, following, space, strip, 1 + paired.PAYS, partial(_add_tile, panel, space.notes, gram))


@kernel
def add_grams(X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, grams: np.ndarray) -> None:
    """grams[q] += AᵀA under roots[q]. Products are summed in the panel's dtype within a panel."""
    for q in range(len(grams)):
        _add_gram(X, Y, roots[q], space, grams[q])


@formula
def _column_norms(panel: Array, column: Block) -> Block:
    def add_square(row: Block, squares: Block) -> Block:
        cells = load(squares, panel, (row, column))
        return fma(cells, cells, squares)

    return sqrt(repeat(panel.shape[0], add_square, zeros(panel)))


@formula
def _add_doubled(sums: Array, index: tuple, high: Block, low: Block) -> None:
    high, low = add((load(high, sums[0], index), load(low, sums[1], index)), (high, low))
    store(sums[0], index, high)
    store(sums[1], index, low)


@formula
def _add_exact_tile(
    panel: Array, norms: Array, sums: Array, row: Block, column: Block, meanwhile: Callable
) -> None:
    """Each sum starts from three times its bound, so that it stays within a factor of two of any earlier
    value. The difference of two such values is exact, and one more fused step gives the rounding error.
    """
    zero = zero_tile(panel, 1)
    offset = 3 * load_column(zero, norms, row) * load_row(zero, norms, column)

    def halves(state: Block) -> tuple[Block, Block]:
        rows = list(state.each_row())
        return stack(rows[:TILE_ROWS]), stack(rows[TILE_ROWS:])

    def add_products(k: Block, state: Block) -> Block:
        meanwhile(k)
        (high, low), right = halves(state), load_row(zero, panel, (k, column))
        left = stack([full(right, panel[k, row + r]) for r in range(TILE_ROWS)])
        rounded = fused(left, right, high)
        return stack([rounded, low + fused(left, right, high - rounded)])

    high, low = halves(repeat(panel.shape[0], add_products, stack([offset, zero])))
    _add_doubled(sums, (row, column), high - offset, low)


@formula
def _add_exact_gram(X: Array, Y: Array, roots: Array, space: Workspace, sums: Array) -> None:
    norms, lanes = space.notes[0], zeros(space.panel).lanes
    for panel, following in _panels(X, Y, roots, space):
        for column in span(0, panel.shape[1], lanes):
            store(norms, column, _column_norms(panel, column))
        _each_tile(X, following, space, lanes, 1, partial(_add_exact_tile, panel, norms, sums))


@kernel
def add_exact_gram(
    X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, sums: np.ndarray
) -> None:
    """sums[0] + sums[1] += AᵀA, to about 30 digits."""
    _add_exact_gram(X, Y, roots, space, sums)


@formula
def _unfold(lower: Array, n_columns: Block, matrix: Array) -> None:
    def place(term: Block) -> Block:
        return where(term == n_columns, 0, where(term < n_columns, term + 1, term))

    for first in span(0, matrix.shape[0], MIRRORED_COLUMNS):
        for row in span(first, matrix.shape[0]):
            for column in span(first, minimum(first + MIRRORED_COLUMNS, row + 1)):
                matrix[place(row), place(column)] = matrix[place(column), place(row)] = lower[row, column]


@kernel
def unfold(triangles: np.ndarray, n_columns: int, matrices: np.ndarray) -> None:
    """Write each lower triangle over (X, 1, Y) as a symmetric matrix over (1, X, Y)."""
    for q in range(len(matrices)):
        _unfold(triangles[q], n_columns, matrices[q])
