"""The plain scan, which measures every row, and the same for distances that are given."""

import math
from dataclasses import replace

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.neighbors.metrics import Metric, measure
from fastml.kernels.neighbors.shortlist import (
    LANES,
    LONGEST_RUN,
    RUN_STRIPS,
    STRIP,
    STRIP_VECTORS,
    Shortlists,
    clear,
    note,
    offer,
)
from fastml.kernels.tile import CACHE_LINE_BYTES
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    formula,
    highest,
    load,
    load_clipped,
    maximum,
    minimum,
    prefetch,
    span,
    stack,
    store,
    transpose,
    when,
    where,
    width,
    zeros,
)

RUN_CELLS = 1 << 12  # of a run that stays in the nearest cache while all the queries meet it
COLUMN_RUN_CELLS = (
    1 << 15
)  # a run read down its columns has to be longer, to take several cache lines of each


def run_strips(X: np.ndarray) -> int:
    """How many strips of these rows a scan should take at a time."""
    cells = RUN_CELLS if X.strides[1] <= X.strides[0] else COLUMN_RUN_CELLS
    return min(max(1, cells // (X.shape[1] * STRIP)), RUN_STRIPS, -(-len(X) // STRIP))


def scattering_step(count: int) -> int:
    """A step that visits each of `count` places once, spread evenly from the first few on.

    Taken in their own order, sorted rows would approach a query steadily, and each would enter its list.
    """
    step = round(count * (math.sqrt(5) - 1) / 2)
    while math.gcd(step, count) != 1:
        step += 1
    return step


@formula
def gather(X: Array, rows: Array, panel: Array) -> None:
    """panel = X[rows].T, in float64. Its height is padded to whole vectors; the last row repeats."""
    like, whole = zeros(np.float64), X.shape[1] // LANES * LANES

    def by_squares() -> None:
        for column in span(0, whole, LANES):
            store(panel, (column, first), transpose(stack([load(like, point, column) for point in points])))
        with when(whole < X.shape[1]):
            square = stack([load_clipped(like, point, whole) for point in points])
            store(panel, (whole, first), transpose(square))

    def by_cells() -> None:
        for column in span(0, X.shape[1]):
            for r, point in enumerate(points):
                panel[column, first + r] = point[column]

    for first in span(0, panel.shape[1], LANES):
        points = [X[rows[minimum(first + r, rows.shape[0] - 1)]] for r in range(LANES)]
        if isinstance(X.strides[1], int):  # compiling for C order
            by_squares()
        else:
            branch(X.strides[1] == X.dtype.itemsize, by_squares, by_cells)


@formula
def fetch(values: Array) -> None:
    """Prefetch all of a run of adjacent values."""
    for position in span(0, values.shape[0], CACHE_LINE_BYTES // values.dtype.itemsize):
        prefetch(values, position)
    prefetch(values, values.shape[0] - 1)


@formula
def _lay_out(X: Array, rows: Array, upcoming: Block, panel: Array) -> None:
    """panel = X[rows].T, for consecutive rows in any layout. The strip from `upcoming` on is prefetched."""
    n_columns, like = X.shape[1], zeros(np.float64, 1, STRIP_VECTORS)

    def by_rows() -> None:
        gather(X, rows, panel)
        fetch(replace(X[upcoming], shape=(STRIP * n_columns,)))  # the very rows, if they are adjacent

    def by_columns() -> None:
        for column in span(0, n_columns):
            store(panel, (column, 0), load_clipped(like, X.T[column], rows[0]))
            fetch(X.T[column, upcoming : upcoming + STRIP])

    if isinstance(X.strides[1], int):
        by_rows()
    else:
        branch(X.strides[0] == X.dtype.itemsize, by_columns, by_rows)


@formula
def _note_panels(metric: Metric, lists: Shortlists, panels: Array, count: Block, query: Array) -> Block:
    like = zeros(np.float64, 1, STRIP_VECTORS)
    return note(lists, like, count, lambda first: measure(metric, like, panels[first // STRIP], 0, query))


@kernel
def scan(
    metric: Metric,
    X: np.ndarray,
    queries: np.ndarray,
    lists: Shortlists,
    step: int,
    panels: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Offer every row to every query, a run at a time, going `step` runs on from each.

    `panels` (strips, padded columns, STRIP) and `rows` (strips · STRIP,) are scratch for one run.
    """
    for query in range(len(queries)):
        clear(metric, lists, query)
    n_runs, first = -(-len(X) // len(rows)), 0
    for _ in range(n_runs):
        run, following = rows[: len(X) - first], (first + step * len(rows)) % (n_runs * len(rows))
        for position in range(len(run)):
            run[position] = first + position
        for start in range(0, len(run), STRIP):
            _lay_out(X, run[start : start + STRIP], following + start, panels[start // STRIP])
        for query in range(len(queries)):
            offer(metric, lists, query, _note_panels(metric, lists, panels, len(run), queries[query]), run)
        first = following


@formula
def _note_given(lists: Shortlists, distances: Array) -> Block:
    like = zeros(np.float64, 1, STRIP_VECTORS)
    return note(lists, like, distances.shape[0], lambda first: load_clipped(like, distances, first))


@kernel
def select(
    metric: Metric, distances: np.ndarray, rows: np.ndarray, starts: np.ndarray, lists: Shortlists
) -> None:
    """Offer each query its stretch of `distances`. `rows` runs alongside, and repeats if it is shorter."""
    for query in range(len(starts) - 1):
        clear(metric, lists, query)
        given = distances[starts[query] : starts[query + 1]]
        their_rows = rows[starts[query] % max(1, len(rows)) :][: len(given)]
        for first in range(0, len(given), LONGEST_RUN):
            least = _note_given(lists, given[first : first + LONGEST_RUN])
            offer(metric, lists, query, least, their_rows[first : first + LONGEST_RUN])


@kernel
def largest_magnitude(values: np.ndarray) -> float:
    """Infinity if any value is NaN."""
    largest = zeros(values, 1, STRIP_VECTORS)
    for first in range(0, len(values), width(largest)):
        block = load_clipped(largest, values, first)
        largest = maximum(largest, where(block == block, abs(block), np.inf))
    return highest(largest)
