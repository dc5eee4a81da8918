"""The plain scan, which measures every row, and the same for distances that are given."""

import math

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.neighbors.metrics import Metric, measure
from fastml.kernels.neighbors.shortlist import LANES, Shortlists, clear, offer
from fastml.kernels.tile import CACHE_LINE_BYTES
from fastml.kernels.vector import (
    Array,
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

STRIP_VECTORS = 4  # enough independent sums to hide the latency of an addition
STRIP = STRIP_VECTORS * LANES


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
    """panel = X[rows].T, in float64. Its height is padded to whole vectors."""
    like, whole = zeros(np.float64), X.shape[1] // LANES * LANES
    for first in span(0, panel.shape[1], LANES):
        points = [X[rows[minimum(first + r, rows.shape[0] - 1)]] for r in range(LANES)]
        for column in span(0, whole, LANES):
            store(panel, (column, first), transpose(stack([load(like, point, column) for point in points])))
        with when(whole < X.shape[1]):
            square = stack([load_clipped(like, point, whole) for point in points])
            store(panel, (whole, first), transpose(square))


@formula
def fetch(values: Array) -> None:
    """Prefetch all of a run of adjacent values."""
    for position in span(0, values.shape[0], CACHE_LINE_BYTES // values.dtype.itemsize):
        prefetch(values, position)
    prefetch(values, values.shape[0] - 1)


@kernel
def scan(
    metric: Metric,
    X: np.ndarray,
    queries: np.ndarray,
    lists: Shortlists,
    step: int,
    panel: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Offer every row to every query, a strip at a time. `panel` and `rows`, STRIP wide, are scratch."""
    for query in range(len(queries)):
        clear(metric, lists, query)
    n_strips, first = -(-len(X) // STRIP), 0
    for _ in range(n_strips):
        count, following = min(STRIP, len(X) - first), (first + step * STRIP) % (n_strips * STRIP)
        for position in range(count):
            rows[position] = first + position
        gather(X, rows[:count], panel)
        for row in range(following, min(following + STRIP, len(X))):
            fetch(X[row])
        for query in range(len(queries)):
            totals = measure(metric, zeros(np.float64, 1, STRIP_VECTORS), panel, 0, queries[query])
            offer(metric, lists, query, totals, rows[:count])
        first = following


@kernel
def select(
    metric: Metric, distances: np.ndarray, rows: np.ndarray, starts: np.ndarray, lists: Shortlists
) -> None:
    """Offer each query its stretch of `distances`. `rows` runs alongside, and repeats if it is shorter."""
    for query in range(len(starts) - 1):
        clear(metric, lists, query)
        given = distances[starts[query] : starts[query + 1]]
        their_rows = rows[starts[query] % max(1, len(rows)) :][: len(given)]
        for first in range(0, len(given), STRIP):
            totals = load_clipped(zeros(np.float64, 1, STRIP_VECTORS), given, first)
            offer(metric, lists, query, totals, their_rows[first : first + STRIP])


@kernel
def largest_magnitude(values: np.ndarray) -> float:
    """Infinity if any value is NaN."""
    largest = zeros(values, 1, STRIP_VECTORS)
    for first in range(0, len(values), width(largest)):
        block = load_clipped(largest, values, first)
        largest = maximum(largest, where(block == block, abs(block), np.inf))
    return highest(largest)
