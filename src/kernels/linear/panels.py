"""The walk that sums a Gram matrix: a panel of a few rows of A at a time, and then each tile in turn."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from fastml.kernels.linear import paired
from fastml.kernels.linear.tables import load_square, prefetch_evenly, row_weights
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    columns,
    full,
    load,
    maximum,
    minimum,
    repeat,
    span,
    square_zeros,
    stack,
    store,
    where,
    zeros,
)

STRIPS_BYTES = 4096  # strips go side by side to this width, which stays in cache from one row to the next
LONE_STRIP_BYTES = 192  # but in a small matrix, one this wide is quicker alone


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


def each_panel(
    X: Array, Y: Array, roots: Array, space: Workspace, balanced: bool = False
) -> Iterator[tuple[Array, Block]]:
    """Yields a few rows of A at a time, with zeros to a whole square, and the row that follows them."""
    panel, vector, n_columns = space.panel, zeros(space.panel), X.shape[1]
    for start in span(0, X.shape[0], panel.shape[0]):
        count = minimum(panel.shape[0], X.shape[0] - start)
        for row in span(0, count, vector.lanes):
            store(space.factors, row, row_weights(vector, roots, start + row, start + count))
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


def each_tile(
    X: Array, following: Block, space: Workspace, strip: int, rows_a_step: int, add_tile: Callable[..., None]
) -> None:
    """Calls `add_tile(row, column, meanwhile)` on the band, up to the diagonal. A tile is a `strip` wide.

    A tile calls `meanwhile` at each of its steps, which between them ask for the `following` rows of X.
    """
    depth, itemsize = space.panel.shape[0], space.panel.dtype.itemsize
    goes_alone = (space.stop_row * itemsize <= 2 * STRIPS_BYTES) & (strip * itemsize >= LONE_STRIP_BYTES)
    side_by_side = where(goes_alone, 1, STRIPS_BYTES // (strip * itemsize))
    n_strips, n_down = (space.stop_row + strip - 1) // strip, (space.stop_row + TILE_ROWS - 1) // TILE_ROWS
    n_steps = depth // rows_a_step

    def first_tile(across: Block) -> Block:
        return maximum(across * strip, space.first_row) // TILE_ROWS

    n_tiles = repeat(n_strips, lambda across, count: count + n_down - first_tile(across), 0 * depth)
    ask = prefetch_evenly(X, following, depth, n_tiles * n_steps)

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

    repeat((n_strips + side_by_side - 1) // side_by_side, add_strips, 0 * depth)
