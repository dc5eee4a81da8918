"""Gram matrices AᵀA, where row i of A is rootᵢ·(Xᵢ − shift, 1, Yᵢ − shift). Only the lower triangle counts.

`roots` are the square roots of the rows' weights, with no columns where all are 1.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear.tables import pack, prefetch_columns
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import CACHE_LINE_BYTES, multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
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
    stack,
    store,
    when,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.doubled import add, fused

MIRRORED_COLUMNS = 32  # at a time, so that the rows they become stay in cache


class Workspace(NamedTuple):
    shift: Any  # for X, then −1 to make the column of ones, then zeros to the panel's width
    target_shift: Any
    panels: Any  # two lots of a few rows of A, padded to whole vectors
    factors: Any  # the roots of the rows being packed; starts as ones


class _Turn(NamedTuple):
    """A few rows of A to multiply, and the rows of X that follow them."""

    panel: Array
    following: Block
    next_panel: Array
    n_left: Block  # of the vectors along each following row, so many are left for the tiles to pack


def _turns(X: Array, Y: Array, roots: Array, space: Workspace, tiles_pack: bool) -> Iterator[_Turn]:
    panels, factors, lanes = space.panels, space.factors, zeros(space.panels).lanes
    depth = panels.shape[1]
    for turn in span(0, (X.shape[0] + depth - 1) // depth + 1):
        start, packed = turn * depth, panels[turn & 1]
        count = minimum(depth, X.shape[0] - start)
        with when(roots.shape[0] > 0):
            for row in span(0, count, lanes):
                store(factors, row, load_clipped(zeros(factors), roots, start + row))
        n_left = where((turn > 0) & (count == depth) & tiles_pack, X.shape[1] // lanes, 0)
        with when(turn > 0):
            yield _Turn(panels[~turn & 1][: minimum(depth, count + depth)], start, packed, n_left)
        done = n_left * lanes
        pack(X[start : start + count, done:], space.shift[done:], factors, packed[:, done:])
        for target in span(0, Y.shape[1]):
            column, shift = packed[:, X.shape[1] + 1 + target], space.target_shift[target]
            for row in span(0, count):
                column[row] = (Y[start + row, target] - shift) * factors[row]


def _pack_meanwhile(X: Array, space: Workspace, turn: _Turn, share: Block) -> Callable[[Block], None]:
    """Step k packs one vector of the k-th following row. Among a tile's products, that costs nothing."""
    depth, vector = turn.panel.shape[0], zeros(turn.panel)
    column = maximum(minimum(share, turn.n_left - 1), 0) * vector.lanes
    rows, shift = X[turn.following :], load(vector, space.shift, column)
    ask = prefetch_columns(X, turn.following + depth, depth, share)

    def pack_vector(k: Block) -> None:
        store(turn.next_panel, (k, column), (load(vector, rows, (k, column)) - shift) * space.factors[k])
        ask(k)

    return pack_vector


def _add_tile(
    panel: Array, row: Block, column: Block, gram: Array, meanwhile: Callable | None, vectors: int
) -> None:
    """Add a tile of panelᵀ·panel, no wider than it takes to reach the diagonal."""

    def add_product() -> None:
        tile = multiply(
            zero_tile(panel, vectors), panel.T, panel, row, column, is_padded=True, meanwhile=meanwhile
        )
        for r, sums in enumerate(tile.each_row()):
            wide = sums.astype(gram.dtype)
            store(gram, (row + r, column), load(wide, gram, (row + r, column)) + wide)

    if vectors == 1:
        add_product()
    else:
        needed = row + TILE_ROWS - column > (vectors - 1) * zeros(panel).lanes
        branch(needed, add_product, lambda: _add_tile(panel, row, column, gram, meanwhile, vectors - 1))


@formula
def _add_gram(X: Array, Y: Array, roots: Array, space: Workspace, gram: Array) -> None:
    size, strip = X.shape[1] + 1 + Y.shape[1], width(zero_tile(space.panels))
    n_tiles, is_row_major = (size + TILE_ROWS - 1) // TILE_ROWS, isinstance(X.strides[1], int)
    tiles_pack = is_row_major and zeros(space.panels).lanes >= TILE_ROWS  # else they are too few
    for turn in _turns(X, Y, roots, space, tiles_pack):
        for column in span(0, size, strip):
            for tile in span(column // TILE_ROWS, n_tiles):
                add_tile = partial(
                    _add_tile, turn.panel, tile * TILE_ROWS, column, gram, vectors=TILE_VECTORS
                )
                share = where(column == 0, n_tiles - 1 - tile, size)  # errands go to the first, widest tiles
                if tiles_pack:
                    has_errand = (share <= turn.n_left) & (turn.n_left > 0)
                    meanwhile = _pack_meanwhile(X, space, turn, share)
                else:
                    has_errand = share * CACHE_LINE_BYTES < X.shape[1] * X.dtype.itemsize
                    meanwhile = prefetch_columns(X, turn.following, turn.panel.shape[0], share)
                branch(has_errand, partial(add_tile, meanwhile), partial(add_tile, None))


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
    panel: Array, norms: Array, row: Block, column: Block, sums: Array, meanwhile: Callable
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
def _add_exact_gram(X: Array, Y: Array, roots: Array, space: Workspace, norms: Array, sums: Array) -> None:
    size = X.shape[1] + 1 + Y.shape[1]
    for panel, following, _, _ in _turns(X, Y, roots, space, False):
        for column in span(0, panel.shape[1], width(zeros(panel))):
            store(norms, column, _column_norms(panel, column))
        for row in span(0, size, TILE_ROWS):
            for column in span(0, row + TILE_ROWS, width(zeros(panel))):
                share = where(column == 0, row // TILE_ROWS, size)
                meanwhile = prefetch_columns(X, following, panel.shape[0], share)
                _add_exact_tile(panel, norms, row, column, sums, meanwhile)


@kernel
def add_exact_gram(
    X: np.ndarray, Y: np.ndarray, roots: np.ndarray, space: Workspace, norms: np.ndarray, sums: np.ndarray
) -> None:
    """sums[0] + sums[1] += AᵀA, to about 30 digits. `norms` is scratch, as wide as the panel."""
    _add_exact_gram(X, Y, roots, space, norms, sums)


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
