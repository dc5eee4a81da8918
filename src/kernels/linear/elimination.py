"""Gauss-Jordan elimination on a Gram matrix held to about 32 digits."""

from collections.abc import Callable

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.vector import (
    Array,
    Block,
    formula,
    load,
    load_clipped,
    maximum,
    minimum,
    span,
    store,
    store_clipped,
    when,
    where,
    zeros,
)
from fastml.kernels.vector.doubled import Doubled, add, exact_sum, negated, reciprocal, times


@formula
def _update_row(sums: Array, row: Block, first: Block, factor: Doubled, source: Block, keep: bool) -> None:
    """From column `first` on, row = factor·source, plus what it held if `keep`."""
    vector, size = zeros(np.float64), sums.shape[2]

    def update(at: Block, part: Array, read: Callable, write: Callable) -> None:
        def cells(line: Block) -> Doubled:
            return read(vector, part[0, line], at), read(vector, part[1, line], at)

        product = times(cells(source), factor)
        high, low = add(cells(row), product) if keep else exact_sum(*product)
        write(part[0, row], at, high)
        write(part[1, row], at, low)

    # Between its ragged ends, the row goes in vectors that straddle no cache lines.
    head_end = minimum((first + vector.lanes - 1) & -vector.lanes, size)
    tail = maximum(size & -vector.lanes, head_end)
    for at in span(head_end, tail, vector.lanes):
        update(at, sums, load, store)
    for end in span(0, 2):
        at, stop = where(end == 0, first, tail), where(end == 0, head_end, size)
        with when(at < stop):
            update(at, sums[:, :, :stop], load_clipped, store_clipped)


@kernel
def eliminate(
    sums: np.ndarray, shift: np.ndarray, noise: np.ndarray, start: int, stop: int, triangle: np.ndarray
) -> None:
    """Regress all later columns on each of the columns `start` to `stop`, in turn.

    Afterwards column k of the upper triangle sums[0] + sums[1] holds, above the diagonal, that column's
    coefficients on the earlier ones, and on it the sum of its squared residuals. `triangle` gains the rows
    of the Cholesky factor. Column 0 is the constant, whose row takes back the `shift`.

    A column whose residual is within the `noise` of the columns that explain it is passed over, and
    its rows of both matrices are zero.
    """
    size = sums.shape[1]
    for pivot in range(start, stop):
        explicable = noise[pivot]
        for row in range(pivot):
            explicable += abs(sums[0, row, pivot]) * noise[row]
        if not sums[0, pivot, pivot] > explicable * explicable:
            _update_row(sums, pivot, pivot, (0.0, 0.0), pivot, False)
            continue

        inverse = reciprocal((sums[0, pivot, pivot], sums[1, pivot, pivot]))
        for row in range(pivot + 1, size):
            factor = times((sums[0, pivot, row], sums[1, pivot, row]), inverse)
            _update_row(sums, row, row, negated(factor), pivot, True)
        _update_row(sums, pivot, pivot + 1, inverse, pivot, False)
        if pivot == 0:
            for column in range(1, size):
                mean = add((sums[0, 0, column], sums[1, 0, column]), (shift[column], 0.0))
                sums[0, 0, column], sums[1, 0, column] = mean
        for row in range(pivot):
            _update_row(sums, row, pivot + 1, (-sums[0, row, pivot], -sums[1, row, pivot]), pivot, True)

        triangle[pivot, pivot] = root = np.sqrt(sums[0, pivot, pivot])
        for column in range(pivot + 1, size):
            triangle[pivot, column] = sums[0, pivot, column] * root
