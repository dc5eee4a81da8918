"""The two products of a pass, over a few rows of X at a time: scores X·θ, and slopes Xᵀ·errors.

With one θ, X is read where it lies, along whichever axis is adjacent in memory. Column-major order only
swaps the roles of `_add_dots` and `_add_combination`. All arithmetic is in float64.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.csr import SparseRows
from fastml.kernels.linear import sparse_products
from fastml.kernels.linear.tables import (
    as_bytes,
    by_layout,
    pack,
    prefetch_rows,
    some_lines,
)
from fastml.kernels.tile import CACHE_LINE_BYTES, multiply
from fastml.kernels.vector import (
    Array,
    Block,
    add_rows,
    branch,
    fma,
    formula,
    full,
    load,
    load_clipped,
    minimum,
    prefetch,
    repeat,
    row_totals,
    span,
    square_zeros,
    stack,
    store,
    when,
    where,
    zeros,
)

SHORT_RUN_BYTES = 512  # down a column
MOST_UNROLLED_VECTORS = 3  # along a row this short, the loop costs as much as the products
CLASS_TILE_ROWS = 8  # sums in flight: enough to hide the latency of a multiply-add


# Called at each step along some lines with them, the index of the first, and the position along them.
Prefetcher = Callable[[list[Array], Block, Block], None] | None


def _squares(lines: Array) -> Iterator[tuple[Block, list[Array], bool]]:
    """Yields where each square of lines starts, the lines, and if it is whole. Compiles the body twice."""
    lanes, count = zeros(np.float64).lanes, lines.shape[0]
    whole = count & -lanes
    for first in span(0, whole, lanes):
        yield first, [lines[first:][r] for r in range(lanes)], True
    with when(whole < count):
        yield whole, some_lines(lines, whole, lanes), False


def _lengths(lines: Array) -> Iterator[int | None]:
    """Traces a `for` body for each short length of a row, in whole vectors, and then for any length."""
    if not isinstance(lines.strides[1], int):  # columns are long
        yield None
        return
    n_whole = lines.shape[1] // zeros(np.float64).lanes
    for count in range(MOST_UNROLLED_VECTORS + 1):
        with when(n_whole == count):
            yield count
    with when(n_whole > MOST_UNROLLED_VECTORS):
        yield None


class _Walk(NamedTuple):
    """How to go along some lines."""

    meanwhile: Prefetcher
    may_overrun: Block | None = None  # whether a whole vector past a line's end may be read, which is quicker


def _along(
    lines: list[Array], step: Callable, state: Block, walk: _Walk, first: Block, n_whole: int | None
) -> Block:
    """Walk along the lines, calling `state = step(square, position, state, load)`, with a load that fits."""
    vector, length = zeros(np.float64), lines[0].shape[0]

    def advance(at: Block, state: Block, read_line: Callable, read_other: Callable) -> Block:
        if walk.meanwhile:
            walk.meanwhile(lines, first, at)
        return step(stack([read_line(vector, line, at) for line in lines]), at, state, read_other)

    def advance_whole(k: Block | int, state: Block) -> Block:
        return advance(k * vector.lanes, state, load, load)

    if n_whole is None:
        state, rest = repeat(length // vector.lanes, advance_whole, state), length & -vector.lanes
    else:
        for k in range(n_whole):
            state = advance_whole(k, state)
        rest = n_whole * vector.lanes

    def finish() -> Block:
        overrun, clip = (partial(advance, rest, state, read, load_clipped) for read in (load, load_clipped))
        return clip() if walk.may_overrun is None else branch(walk.may_overrun, overrun, clip)

    return branch(length > rest, finish, lambda: state)


def _add_dots(lines: Array, factors: Array, out: Array, walk: _Walk, squared: bool = False) -> None:
    """out += lines @ factors."""
    vector = zeros(np.float64)

    def add_products(square: Block, at: Block, sums: Block, read: Callable) -> Block:
        factor = read(vector, factors, at)
        return fma(square, square * factor if squared else factor, sums)

    for n_whole in _lengths(lines):
        for first, chosen, _ in _squares(lines):
            sums = _along(chosen, add_products, square_zeros(vector), walk, first, n_whole)
            store(out, first, load(vector, out, first) + row_totals(sums))


def _add_combination(lines: Array, factors: Array, out: Array, walk: _Walk, squared: bool = False) -> None:
    """out += factors @ lines. `out` is padded to whole vectors, and its padding is spoilt."""
    vector = zeros(np.float64)

    def add_products(square: Block, at: Block, spread: Block, _: Callable) -> Block:
        products = square * spread * square if squared else square * spread
        store(out, at, load(vector, out, at) + add_rows(products))
        return spread

    def factor(line: Block) -> Block:
        return where(line < lines.shape[0], factors[minimum(line, lines.shape[0] - 1)], 0)

    for n_whole in _lengths(lines):
        for first, chosen, is_whole in _squares(lines):
            read = factors.__getitem__ if is_whole else factor
            spread = stack([full(vector, read(first + r)) for r in range(vector.lanes)])
            _along(chosen, add_products, spread, walk, first, n_whole)


def _walk_rows(X: Array, start: Block, stop: Block, part: int, parts: int) -> _Walk:
    """Where X is one run of memory, what lies past a row's end is only the next row."""
    are_followed = (X.shape[0] - stop) * X.shape[1] >= zeros(np.float64).lanes
    meanwhile = _prefetch_following(X[start:stop], part, parts)
    return _Walk(meanwhile, are_followed if isinstance(X.strides[1], int) else None)


def _walk_columns(rows: Array, part: int, parts: int) -> _Walk:
    """Asks for one part of the columns' next runs. Long runs are better left to the processor."""
    run_bytes = rows.shape[0] * rows.dtype.itemsize

    def ask(lines: list[Array], _: Block, at: Block) -> None:
        with when(run_bytes <= SHORT_RUN_BYTES):
            for line in lines[part::parts]:
                prefetch(as_bytes(line), at * line.dtype.itemsize + run_bytes + CACHE_LINE_BYTES - 1)

    return _Walk(ask)


def _prefetch_along(distance: Any) -> Prefetcher:
    """Asks for what lies so many bytes further along each line."""

    def ask(lines: list[Array], _: Block, at: Block) -> None:
        for line in lines:
            prefetch(as_bytes(line), at * line.dtype.itemsize + distance)

    return ask


def _prefetch_following(rows: Array, part: int, parts: int) -> Prefetcher:
    """Asks for one part of as many rows again, in order, as these are walked.

    Shared between the two products, this keeps memory busy throughout.
    """
    size, lanes = rows.shape[0] * rows.strides[0], zeros(np.float64).lanes
    if not isinstance(rows.strides[1], int):  # there may be gaps between the rows
        return None if part else _prefetch_along(size)

    def ask(_: list[Array], first: Block, at: Block) -> None:
        walked = first * rows.strides[0] + at * (lanes * rows.dtype.itemsize)
        ahead = size + ((size * part + walked) >> (parts - 1))
        for offset in range(0, lanes * lanes * rows.dtype.itemsize // parts, CACHE_LINE_BYTES):
            prefetch(as_bytes(rows), ahead + offset)

    return ask


@formula
def rows_at_once(X: Array | SparseRows, scores: Array) -> Block | int:
    """For sparse X, the rest of `scores` is scratch."""
    return sparse_products.ROWS_AT_ONCE if isinstance(X, SparseRows) else scores.shape[0]


@formula
def find_scores(
    X: Array | SparseRows,
    start: Block,
    stop: Block,
    coef: Array,
    intercept: Block,
    scores: Array,
    slopes_follow: bool = False,
) -> None:
    """scores[i] = X[start + i]·coef + intercept."""
    vector = zeros(np.float64)
    if isinstance(X, SparseRows):
        sparse_products.find_scores(X, start, stop, coef, intercept, scores)
        return
    rows = X[start:stop]
    for at in span(0, stop - start, vector.lanes):
        store(scores, at, full(vector, intercept))
    by_layout(
        X,
        lambda: _add_dots(rows, coef, scores, _walk_rows(X, start, stop, 0, 1 + slopes_follow)),
        lambda: _add_combination(rows.T, coef, scores, _walk_columns(rows, 0, 1 + slopes_follow)),
    )


def _load_at(table: Array, row: Block) -> Block:
    return load(zeros(table), table, (row, 0))


@formula
def add_slopes(
    X: Array | SparseRows, start: Block, stop: Block, errors: Array, slopes: Array, squared: bool = False
) -> None:
    """slopes += errors @ X[start:stop], or its cells' squares."""
    if isinstance(X, SparseRows):
        sparse_products.add_slopes(X, start, stop, errors, slopes, squared)
        return
    rows = X[start:stop]
    by_layout(
        X,
        lambda: _add_combination(
            rows, errors, slopes, _walk_rows(X, start, stop, int(not squared), 2), squared
        ),
        lambda: _add_dots(rows.T, errors, slopes, _walk_columns(rows, int(not squared), 2), squared),
    )


@formula
def find_class_scores(
    X: Array | SparseRows, start: Block, stop: Block, theta: Array, panel: Array, scores: Array
) -> None:
    """scores[i] = (X[start + i], 1) @ theta, whose columns are padded. Dense rows are left in `panel`."""
    vector, n_columns = zeros(np.float64), theta.shape[0] - 1
    if isinstance(X, SparseRows):
        for row in span(start, stop):
            for at in span(0, theta.shape[1], vector.lanes):
                factors_of = partial(_load_at, theta[:, at:])
                store(
                    scores,
                    (row - start, at),
                    sparse_products.sum_cells(X, row, factors_of, factors_of(n_columns)),
                )
        return
    pack(X[start:stop], panel)
    tile = zeros(np.float64, CLASS_TILE_ROWS)
    for row in span(0, stop - start, tile.rows):
        for at in span(0, theta.shape[1], vector.lanes):
            intercepts = full(tile, load(vector, theta, (n_columns, at)))
            meanwhile = prefetch_rows(X, stop + row, tile.rows)
            store(
                scores,
                (row, at),
                multiply(
                    intercepts, panel[:, :n_columns], theta, row, at, is_padded=True, meanwhile=meanwhile
                ),
            )


@formula
def add_class_slopes(
    X: Array | SparseRows,
    start: Block,
    stop: Block,
    errors: Array,
    panel: Array,
    slopes: Array,
    step: Callable = fma,
) -> None:
    """slopes += X[start:stop].T @ errors, after `find_class_scores`. `slopes` is padded along both axes."""
    vector = zeros(np.float64)
    if isinstance(X, SparseRows):
        for row in span(start, stop):
            columns, cells = X.stored(row)
            for at in span(0, slopes.shape[1], vector.lanes):
                error = load(vector, errors, (row - start, at))
                for i in span(0, cells.shape[0]):
                    index = columns[i], at
                    store(slopes, index, step(cells[i], error, load(vector, slopes, index)))
        return
    turned, tile = panel[: stop - start].T, zeros(np.float64, CLASS_TILE_ROWS)
    for column in span(0, X.shape[1], tile.rows):
        for at in span(0, slopes.shape[1], vector.lanes):
            sums = multiply(
                load(tile, slopes, (column, at)), turned, errors, column, at, step, is_padded=True
            )
            store(slopes, (column, at), sums)
