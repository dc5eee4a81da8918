"""The operands of a layer's products: as they are, rounded to bfloat16, or sparse."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from fastml.kernels.csr import SparseRows
from fastml.kernels.tile import multiply
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    load,
    load_clipped,
    minimum,
    repeat,
    span,
    stack,
    store,
    when,
    width,
    zeros,
)
from fastml.kernels.vector.bfloat16 import add_pair_products, pair


class Operands(NamedTuple):
    """Flat room for the two factors in bfloat16. Both are None in full precision, which needs no copy."""

    left: Any
    right: Any

    def of_share(self, share: Block) -> "Operands":
        return self if self.left is None else Operands(self.left[share], self.right[share])

    def multiply(self, tile: Block, left: Array, right: Array, row: Block, meanwhile: Any = None) -> Block:
        step = fma if self.left is None else add_pair_products
        is_long = tile.rows * tile.vectors > 12  # shorter steps have no load to spare
        return multiply(
            tile, left, right, row, 0, step, is_padded=True, meanwhile=meanwhile if is_long else None
        )


def paired(matrix: Array, axis: int, room: Array | None) -> Array:
    """Round to bfloat16 and fold the axis to be summed over in two: element k shares a lane with k + half."""
    if room is None:
        return matrix
    like, half = zeros(matrix), (matrix.shape[axis] + 1) // 2
    first, second = (matrix[:half], matrix[half:]) if axis == 0 else (matrix[:, :half], matrix[:, half:])
    stride = ((first.shape[1] + width(like) - 1) // width(like) | 1) * width(like)
    pairs = replace(room, shape=first.shape, strides=(stride * room.dtype.itemsize, room.dtype.itemsize))
    for row in span(0, first.shape[0]):
        for column in span(0, first.shape[1], width(like)):
            halves = (load_clipped(like, part, (row, column)) for part in (first, second))
            store(pairs, (row, column), pair(*halves))
    return pairs


def multiply_sparse(tile: Block, X: SparseRows, rows: Array, panel: Array) -> Block:
    """[1, X[rows[:height]]] @ panel."""
    like = next(tile.each_row())

    def product(row: Block) -> Block:
        columns, cells = X.stored(row)

        def add_entry(k: Block, total: Block) -> Block:
            return fma(cells[k], load(like, panel, (columns[k] + 1, 0)), total)

        return repeat(cells.shape[0], add_entry, load(like, panel, (0, 0)))

    return stack([product(rows[minimum(r, rows.shape[0] - 1)]) for r in range(tile.rows)])


def add_sparse_gradient(
    zero: Block, X: SparseRows, rows: Array, deltas: Array, panel: Array, owned: slice, is_first: Block
) -> None:
    """panel[owned] += ([1, X[rows]].T @ deltas)[owned], starting from zero if this `is_first`."""
    like = next(zero.each_row())
    with when(is_first):
        for row in span(owned.start, owned.stop, zero.rows):
            store(panel, (row, 0), zero)

    def entries(row: Block) -> Iterator[tuple[Any, Any]]:
        yield 0, 1.0
        for entry in span(X.starts[row], X.starts[row + 1]):
            yield X.columns[entry] + 1, X.values[entry]

    for position in span(0, rows.shape[0]):
        delta = load(like, deltas, (position, 0))
        for target, value in entries(rows[position]):
            with when((owned.start <= target) & (owned.stop > target)):
                store(panel, (target, 0), fma(value, delta, load(like, panel, (target, 0))))
