"""Gram matrices AᵀA, where row i of A is rootᵢ·(Xᵢ − shift, 1, Yᵢ − shift). Only the lower triangle counts.

`roots` are the square roots of the rows' weights, with no columns where all are 1.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear import paired
from fastml.kernels.linear.panels import Workspace, each_panel, each_tile
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    full,
    load,
    load_column,
    load_row,
    minimum,
    repeat,
    span,
    sqrt,
    stack,
    store,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.doubled import add, fused

STRIP_VECTORS = paired.VECTORS if paired.PAYS else TILE_VECTORS
MIRRORED_COLUMNS = 32  # at a time, so that the rows they become stay in cache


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
    for panel, following in each_panel(X, Y, roots, space, paired.PAYS):
        each_tile(X, following, space, strip, 1 + paired.PAYS, partial(_add_tile, panel, space.notes, gram))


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
    for panel, following in each_panel(X, Y, roots, space):
        for column in span(0, panel.shape[1], lanes):
            store(norms, column, _column_norms(panel, column))
        each_tile(X, following, space, lanes, 1, partial(_add_exact_tile, panel, norms, sums))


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
