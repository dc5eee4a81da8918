"""A Gram tile by Winograd's identity, which trades every other multiplication for two additions:

    a·b + a′·b′ = (a + b′)(a′ + b) − a·a′ − b·b′, where a prime marks the next row.

The last two terms belong to one column each, and are summed once for all tiles. AMD's cores have two adders
beside their two multipliers. With two rows in three of a tile worked this way, all four are busy.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_

import numpy as np

from fastml.kernels.processor import FEATURES, NAME, TILE_ROWS
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    load,
    load_row,
    repeat,
    span,
    square_zeros,
    stack,
    store,
    where,
    zeros,
)

PAYS = NAME == "avx512" and "sse4a" in FEATURES  # it takes 32 registers, and only AMD has that feature
VECTORS = 3  # across a tile
UNITS, CROSSES = 0, 1  # the rows of `notes`: what each column was divided by, and then its Σ a·a′


def write_balanced(read_square: Callable[[Block], Block], cells: Array, notes: Array) -> None:
    """Fills one vector of a panel's columns, each divided by a power of two near its norm.

    Otherwise a large column would round a small one away.
    """
    vector, integer, info = zeros(cells), np.dtype(f"i{cells.dtype.itemsize}"), np.finfo(cells.dtype)

    def write_square(step: Block, sums: Block) -> Block:
        square = read_square(step * vector.lanes)
        store(cells, (step * vector.lanes, 0), square)
        rows, (squares, crosses, bits) = list(square.each_row()), sums.each_row()
        squares = squares + reduce(lambda total, a: fma(a, a, total), rows[1:], rows[0] * rows[0])
        for a, next_a in zip(rows[::2], rows[1::2], strict=True):
            crosses = fma(a, next_a, crosses)
        return stack(
            [squares, crosses, reduce(or_, (a.view(integer) for a in [*rows, bits])).view(cells.dtype)]
        )

    n_steps, bias = (cells.shape[0] + vector.lanes - 1) // vector.lanes, info.maxexp - 1
    squares, crosses, bits = repeat(n_steps, write_square, zeros(cells, 3)).each_row()
    exponent = ((abs(squares).view(integer) >> info.nmant) + bias) >> 1
    unit, scale = ((power << info.nmant).view(cells.dtype) for power in (exponent, 2 * bias - exponent))
    store(notes[UNITS], 0, where(bits == 0, 0, unit))  # so that a column of zeros gains no rounding
    store(notes[CROSSES], 0, crosses * scale * scale)
    for row in span(0, cells.shape[0], vector.lanes):
        store(cells, (row, 0), load(square_zeros(cells), cells, (row, 0)) * scale)


def multiply_balanced(
    zero: Block, panel: Array, notes: Array, row: Block, column: Block, meanwhile: Callable
) -> Block:
    """A tile of panelᵀ·panel as it was before `write_balanced`. `meanwhile(k)` runs for each pair of rows."""
    are_paired = [r % 3 < 2 or zero.vectors == 1 for r in range(TILE_ROWS)]

    def add_pair(step: Block, sums: Block) -> Block:
        meanwhile(step)
        first, second, results = panel[2 * step], panel[2 * step + 1], []
        b, next_b = load_row(zero, first, column), load_row(zero, second, column)
        for r, total in enumerate(sums.each_row()):
            a, next_a = first[row:][r], second[row:][r]
            results.append(
                fma(a + next_b, next_a + b, total) if are_paired[r] else fma(next_a, next_b, fma(a, b, total))
            )
        return stack(results)

    crosses = -load_row(zero, notes[CROSSES], column)
    starts = [
        crosses - notes[CROSSES, row + r] if are_paired[r] else z for r, z in enumerate(zero.each_row())
    ]
    sums = repeat((panel.shape[0] + 1) >> 1, add_pair, stack(starts)) * load_row(zero, notes[UNITS], column)
    return stack([total * notes[UNITS, row + r] for r, total in enumerate(sums.each_row())])
