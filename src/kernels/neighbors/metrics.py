"""The definition of each distance: one term a column, accumulated in float64 from the first to the last.

Lanes hold different pairs of points, never different columns, and nothing is fused. So a distance has the
same bits on every route, at every vector width, and for sparse rows, whose skipped terms are zero.

A *total* is what the terms come to, such as the squared distance. It rises with the distance, so searches
compare totals and `finish` only the few that may win. A metric's methods are traced, like formulas.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.elementary import exp, log
from fastml.kernels.neighbors.sphere import on_sphere
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    full,
    load,
    maximum,
    minimum,
    repeat,
    sqrt,
    stack,
    where,
)
from fastml.kernels.vector.values import intrinsic

Buffer = Any  # a NumPy array, or its stand-in inside a formula

TINY = 2.0**-1000  # more than all the terms of a sum can lose to underflow
MOST_WHOLE_POWER = 32  # beyond this, exp and log are about as quick as multiplying

# A limit is widened by so much of itself, to cover the roundings between a total and its distance.
SQUARING_MARGIN = 2.0**-50
LIBRARY_MARGIN = 2.0**-40  # far more than the C library's sin, asin and pow are out by
POWER_MARGIN = 2.0**-32  # for exp and log, which rise with their argument only to within rounding


class Metric(NamedTuple):
    """The usual form: the terms are summed, and the total is the distance. Kernels compile for each class."""

    n_columns: int
    power: float = 1.0
    weights: Any = None

    def fold_columns(self, like: Block, panel: Array, first: Any, step: Callable, state: Block) -> Block:
        """`state = step(state, x, column)` for each coordinate x of the points in a panel's lanes."""
        return repeat(
            self.n_columns, lambda column, state: step(state, load(like, panel[column], first), column), state
        )

    def start(self, like: Block) -> Block:
        return full(like, 0)

    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        """Take in one column's term."""
        raise NotImplementedError

    def total(self, sums: Block) -> Block:
        return sums

    def finish(self, total: Block) -> Block:
        """The distance that has this total."""
        return total

    def limit(self, distance: Block) -> Block:
        """A total that no pair within this distance exceeds."""
        return distance

    def add_stored(self, stored: Block, shared: Block, x: Any, q: Any, column: Any) -> list[Block]:
        """Take one of a sparse row's values into two sums: here, of x against q and of 0 against q."""
        return [self.add(stored, x, q, column), self.add(shared, 0.0, q, column)]

    def least_total(self, stored: Block, shared: Block, whole: Block) -> Block:
        """A lower bound on a sparse row's total, from those two sums. `whole` is 0 against all of q."""
        return stored + (whole - shared) - self.rounding() * (stored + whole)

    def rounding(self) -> Any:
        """Eight times the relative error of a sum over the columns, and of a few steps more."""
        return (self.n_columns + 16) * 2.0**-50


class Precomputed(Metric):
    def finish(self, total: Block) -> Block:
        return abs(total)  # −0 becomes 0


class Manhattan(Metric):
    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        return sums + abs(x - q)


class Euclidean(Metric):
    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        gap = x - q
        return sums + gap * gap

    def finish(self, total: Block) -> Block:
        return sqrt(total)

    def limit(self, distance: Block) -> Block:
        return distance * distance * (1 + SQUARING_MARGIN) + TINY

    def add_stored(self, stored: Block, shared: Block, x: Any, q: Any, column: Any) -> list[Block]:
        """x·x and x·q, which take a quarter of the arithmetic."""
        return [stored + x * x, fma(x, q, shared)]

    def least_total(self, stored: Block, shared: Block, whole: Block) -> Block:
        return (stored + whole) - 2 * shared - (self.rounding() * (stored + whole) + TINY)

    def squared_radius(self, limit: Block) -> Block:
        """The squared Euclidean distance that this total allows between the points that a screen codes."""
        return limit


class Haversine(Euclidean):
    """The arc between two points of the unit sphere, from the chord between their three coordinates.

    Queries come as coordinates. Training rows stay as their two angles, which take less memory.
    """

    def fold_columns(self, like: Block, panel: Array, first: Any, step: Callable, state: Block) -> Block:
        for column, x in enumerate(on_sphere(load(like, panel[0], first), load(like, panel[1], first))):
            state = step(state, x, column)
        return state

    def finish(self, total: Block) -> Block:
        return 2 * intrinsic("asin", minimum(sqrt(total) / 2, 1.0))

    def limit(self, distance: Block) -> Block:
        chord = 2 * intrinsic("sin", minimum(distance, math.pi) / 2)
        return chord * chord * (1 + LIBRARY_MARGIN) + TINY


class Chebyshev(Metric):
    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        return maximum(abs(x - q), sums)

    def least_total(self, stored: Block, shared: Block, whole: Block) -> Block:
        return maximum(stored, where(whole > shared, whole, 0))


class Hamming(Metric):
    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        return where(x != q, sums + 1, sums)

    def finish(self, total: Block) -> Block:
        return total / self.n_columns

    def limit(self, distance: Block) -> Block:
        return distance * self.n_columns + 0.5

    def rounding(self) -> Any:
        return 0.0


class Minkowski(Metric):
    """(Σ wⱼ|xⱼ − qⱼ|ᵖ)^(1/p). A whole power is multiplied out, which keeps ties between integers exact."""

    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        power: Any = self.power
        gap, whole = abs(x - q), minimum(power, MOST_WHOLE_POWER).astype(np.int64)
        raised = branch(
            whole == power,
            lambda: repeat(whole - 1, lambda _, product: product * gap, gap),
            lambda: where(gap < TINY, 0, exp(power * log(gap))),
        )
        return sums + self.weights[column] * raised

    def finish(self, total: Block) -> Block:
        return intrinsic("pow", total, 1 / self.power)

    def limit(self, distance: Block) -> Block:
        return intrinsic("pow", distance * (1 + LIBRARY_MARGIN), self.power) * (1 + POWER_MARGIN) + TINY


class Cosine(Metric):
    """1 − x·q / √(x·x q·q), or 1 where either is zero. A screen codes x / ‖x‖."""

    def start(self, like: Block) -> Block:
        return stack([full(like, 0)] * 3)

    def add(self, sums: Block, x: Any, q: Any, column: Any) -> Block:
        xq, xx, qq = sums.each_row()
        return stack([xq + x * q, xx + x * x, qq + q * q])

    def total(self, sums: Block) -> Block:
        xq, xx, qq = sums.each_row()
        both = xx * qq  # under a single root, a row is at exactly 0 from itself
        lengths = where((both > TINY) & (both < np.inf), sqrt(both), sqrt(xx) * sqrt(qq))
        return where(lengths > 0, minimum(2, maximum(0, 1 - xq / lengths)), 1)

    def least_total(self, stored: Block, shared: Block, whole: Block) -> Block:
        (xq, xx, _), (_, _, qq) = stored.each_row(), whole.each_row()
        return self.total(stack([xq, xx, qq]))

    def squared_radius(self, limit: Block) -> Block:
        return 2 * (limit + 2 * self.rounding())


@formula
def measure(metric: Metric, like: Block, panel: Array, first: Any, query: Array) -> Block:
    """The totals between a query and the points `panel[:, first : first + width(like)]`, one a lane."""

    def add_column(sums: Block, x: Block, column: Any) -> Block:
        return metric.add(sums, x, query[column], column)

    return metric.total(metric.fold_columns(like, panel, first, add_column, metric.start(like)))


@formula
def measure_boxes(metric: Metric, like: Block, boxes: Array, query: Array) -> Block:
    """The totals between a query and the nearest point of each box. `boxes` is (columns, low | high, lanes).

    Rounding keeps the order of numbers, so no point inside a box has a smaller total.
    """

    def add_column(column: Block, sums: Block) -> Block:
        low, high = (load(like, boxes[column, side], 0) for side in range(2))
        return metric.add(sums, minimum(maximum(query[column], low), high), query[column], column)

    return metric.total(repeat(query.shape[0], add_column, metric.start(like)))


@formula
def finish(metric: Metric, total: Block) -> Block:
    return metric.finish(total)


@formula
def limit_for(metric: Metric, distance: Block) -> Block:
    """Always finite, so a total that has overflowed is never a neighbour's."""
    return minimum(metric.limit(distance), np.finfo(np.float64).max)
