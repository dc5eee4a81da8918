"""Gram matrices AᵀA, where row i of A is rootᵢ·(Xᵢ − shift, 1, Yᵢ − shift). Only the lower triangle counts.

`roots` are the square roots of the rows' weights, with no columns where all are 1.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear.tables import pack, prefetch_share
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    load,
    load_column,
    load_row,
    repeat,
    sqrt,
    stack,
    store,
    width,
    zeros,
)
from fastml.kernels.vector.doubled import add, fused
from fastml.kernels.vector.loops import for_range


class Workspace(NamedTuple):
    shift: Any  # for X, padded with zeros to the panel's width
    target_shift: Any
    panel: Any  # a few rows of A, padded to whole vectors
    factors: Any  # their roots; starts as ones


@formula
def _fill_panel(X: Array, Y: Array, roots: Array, start: Block, stop: Block, space: Workspace) -> None:
    def read_root(row: Block) -> None:
        space.factors[row - start] = roots[row]

    branch(roots.shape[0] > 0, lambda: for_range(start, stop)(read_root), lambda: None)
    pack(X, start, stop, space.shift, space.factors, space.panel)

    @for_range(0, stop - start)
    def _(row: Block) -> None:
        space.panel[row, X.shape[1]] = space.factors[row]

    @for_range(0, Y.shape[1])
    def _(target: Block) -> None:
        shift = space.target_shift[target]

        @for_range(0, stop - start)
        def _(row: Block) -> None:
            space.panel[row, X.shape[1] + 1 + target] = (Y[start + row, target] - shift) * space.factors[row]


@formula
def _add_tile(
    panel: Array, row: Block, column: Block, columns: Block, gram: Array, vectors: int = TILE_VECTORS
) -> None:
    """Add a tile of panelᵀ·panel: the narrowest that covers `columns`, to waste little on the diagonal."""

    def add_product() -> None:
        sums = multiply(zero_tile(panel, vectors), panel.T, panel, row, column).astype(gram.dtype)
        store(gram, (row, column), load(sums, gram, (row, column)) + sums)

    if vectors == 1:
        add_product()
    else:
        needed = columns > (vectors - 1) * zeros(panel).lanes
        branch(needed, add_product, lambda: _add_tile(panel, row, column, columns, gram, vectors - 1))


@kernel
def add_grams(X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, grams: np.ndarray) -> None:
    """grams[q] += AᵀA under roots[q]. Products are summed in the panel's dtype within a panel."""
    size, depth, strip = X.shape[1] + 1 + Y.shape[1], len(space.panel), width(zero_tile(space.panel))
    tiles = 0
    for column in range(0, size, strip):
        tiles += (size - column + TILE_ROWS - 1) // TILE_ROWS
    for q in range(len(grams)):
        gram = grams[q]
        for start in range(0, len(X), depth):
            stop = min(start + depth, len(X))
            _fill_panel(X, Y, roots[q], start, stop, space)
            panel, done = space.panel[: stop - start], 0
            for column in range(0, size, strip):
                for row in range(column - column % TILE_ROWS, size, TILE_ROWS):
                    if q == 0:
                        prefetch_share(X, stop, stop + depth, done, tiles)
                    _add_tile(panel, row, column, min(row + TILE_ROWS, size) - column, gram)
                    done += 1


@formula
def _measure_columns(panel: Array, norms: Array) -> None:
    zero = zeros(panel)

    @for_range(0, panel.shape[1], zero.lanes)
    def _(column: Block) -> None:
        def add_square(row: Block, squares: Block) -> Block:
            cells = load(zero, panel, (row, column))
            return fma(cells, cells, squares)

        store(norms, column, sqrt(repeat(panel.shape[0], add_square, zero)))


@formula
def _add_doubled(sums: Array, index: tuple, high: Block, low: Block) -> None:
    high, low = add((load(high, sums[0], index), load(low, sums[1], index)), (high, low))
    store(sums[0], index, high)
    store(sums[1], index, low)


@formula
def _add_exact_tile(panel: Array, norms: Array, row: Block, column: Block, sums: Array) -> None:
    """Each sum starts from three times its bound, so that it stays within a factor of two of any earlier
    value. The difference of two such values is exact, and one more fused step gives the rounding error.
    """
    zero = zero_tile(panel, 1)
    offset = 3 * load_column(zero, norms, row) * load_row(zero, norms, column)

    def halves(state: Block) -> tuple[Block, Block]:
        rows = list(state.each_row())
        return stack(rows[:TILE_ROWS]), stack(rows[TILE_ROWS:])

    def add_products(k: Block, state: Block) -> Block:
        high, low = halves(state)
        left, right = load_column(zero, panel[k], row), load_row(zero, panel, (k, column))
        rounded = fused(left, right, high)
        return stack([rounded, low + fused(left, right, high - rounded)])

    high, low = halves(repeat(panel.shape[0], add_products, stack([offset, zero])))
    _add_doubled(sums, (row, column), high - offset, low)


@kernel
def add_exact_gram(
    X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, norms: np.ndarray, sums: np.ndarray
) -> None:
    """sums[0] + sums[1] += AᵀA, to about 30 digits. `norms` is scratch, as wide as the panel."""
    size, depth, lanes = X.shape[1] + 1 + Y.shape[1], len(space.panel), width(zeros(space.panel))
    for start in range(0, len(X), depth):
        stop = min(start + depth, len(X))
        _fill_panel(X, Y, roots, start, stop, space)
        panel = space.panel[: stop - start]
        _measure_columns(panel, norms)
        for row in range(0, size, TILE_ROWS):
            prefetch_share(X, stop, stop + depth, row // TILE_ROWS, size // TILE_ROWS + 1)
            for column in range(0, min(row + TILE_ROWS, size), lanes):
                _add_exact_tile(panel, norms, row, column, sums)
