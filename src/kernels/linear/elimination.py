"""Gauss-Jordan elimination on a Gram matrix held to about 32 digits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.team import claim_share, finish_share, wait_for_phase
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    load,
    load_clipped,
    maximum,
    minimum,
    repeat,
    span,
    sqrt,
    store,
    store_clipped,
    when,
    where,
    zeros,
)
from fastml.kernels.vector.doubled import Doubled, add, exact_sum, negated, reciprocal, times


class Elimination(NamedTuple):
    sums: Any  # (2, size, size)
    shift: Any
    noise: Any
    triangle: Any
    pivot_row: Any  # (2, size): scratch for that row as it was


@formula
def _update_row(row: Array, first: Block, factor: Doubled, source: Array, keep: bool) -> None:
    """From column `first` on, row = factor·source, plus what it held if `keep`. Both have two lines."""
    vector, size = zeros(np.float64), row.shape[1]

    def update(at: Block, stop: Block, read: Callable, write: Callable) -> None:
        def cells(lines: Array) -> Doubled:
            return read(vector, lines[0, :stop], at), read(vector, lines[1, :stop], at)

        product = times(cells(source), factor)
        high, low = add(cells(row), product) if keep else exact_sum(*product)
        write(row[0, :stop], at, high)
        write(row[1, :stop], at, low)

    # Between its ragged ends, the row goes in vectors that straddle no cache lines.
    head_end = minimum((first + vector.lanes - 1) & -vector.lanes, size)
    tail = maximum(size & -vector.lanes, head_end)
    for at in span(head_end, tail, vector.lanes):
        update(at, size, load, store)
    for end in span(0, 2):
        at, stop = where(end == 0, first, tail), where(end == 0, head_end, size)
        with when(at < stop):
            update(at, stop, load_clipped, store_clipped)


def _cell(lines: Array, column: Block) -> Doubled:
    return lines[0, column], lines[1, column]


@formula
def _divide_pivot_row(work: Elimination, pivot: Block) -> None:
    sums, shift, noise, triangle, before = work
    row, size = sums[:, pivot], sums.shape[1]
    explicable = repeat(pivot, lambda r, so_far: fma(abs(sums[0, r, pivot]), noise[r], so_far), noise[pivot])

    def divide() -> None:
        for column in span(pivot, size):
            before[0, column], before[1, column] = _cell(row, column)
        _update_row(row, pivot + 1, reciprocal(_cell(row, pivot)), row, False)
        with when(pivot == 0):
            for column in span(1, size):
                row[0, column], row[1, column] = add(_cell(row, column), (shift[column], 0.0))
        triangle[pivot, pivot] = root = sqrt(row[0, pivot])
        for column in span(pivot + 1, size):
            triangle[pivot, column] = row[0, column] * root

    def clear() -> None:
        for column in span(pivot, size):
            row[0, column] = row[1, column] = 0

    branch(row[0, pivot] > explicable * explicable, divide, clear)


@formula
def _clear_pivot_column(work: Elimination, pivot: Block, share: Block, n_shares: Block) -> None:
    """Subtracts the pivot's row from one share of the others."""
    sums, inverse = work.sums, reciprocal(_cell(work.pivot_row, pivot))
    for row in span(share, sums.shape[1], n_shares):
        lines = sums[:, row]
        with when(row < pivot):
            _update_row(lines, pivot + 1, negated(_cell(lines, pivot)), sums[:, pivot], True)
        with when(row > pivot):
            _update_row(lines, row, negated(times(_cell(work.pivot_row, row), inverse)), work.pivot_row, True)


@kernel
def eliminate(work: Elimination, start: int, stop: int, team: np.ndarray, member: int) -> None:
    """Regress all later columns on each of the columns `start` to `stop`, in turn.

    Afterwards column k of the upper triangle sums[0] + sums[1] holds, above the diagonal, that column's
    coefficients on the earlier ones, and on it the sum of its squared residuals. `triangle` gains the rows
    of the Cholesky factor. Column 0 is the constant, whose row takes back the `shift`.

    A column whose residual is within the `noise` of the columns that explain it is passed over, and
    its rows of both matrices are zero.

    Each thread calls this. `team` has a share for each, and a last one for the pivot's own row.
    """
    n_shares = len(team) - 1
    for phase in range(stop - start):
        pivot = start + phase
        if claim_share(team, n_shares, phase):
            _divide_pivot_row(work, pivot)
            finish_share(team, n_shares, phase)
        wait_for_phase(team[n_shares:], phase)
        for turn in range(n_shares):
            share = (member + turn) % n_shares
            if claim_share(team, share, phase):
                if work.triangle[pivot, pivot] != 0:
                    _clear_pivot_column(work, pivot, share, n_shares)
                finish_share(team, share, phase)
        wait_for_phase(team, phase)
