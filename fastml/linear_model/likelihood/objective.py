"""The penalised logistic loss, as the solvers see it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.backends.rows import Rows
from fastml.kernels.vector import doubled
from fastml.linear_model import passes, samples
from fastml.linear_model.least_squares.normal_equations import diagonals
from fastml.linear_model.likelihood import curvature_passes

Result = TypeVar("Result")

# Measured costs, in nanoseconds of one core. Those of serial work are doubled, since another core idles.
CALL_COST, STEP_COST_A_PARAMETER, MATRIX_CELL_COST, FACTOR_COST = 3e5, 60, 40, 1 / 90
TRIP_COST = 4e7  # to the chunks and back; the same without a cluster, so that the steps are too
SAMPLE_CHUNK_COST, MOST_SAMPLE_CHUNKS = 10 * TRIP_COST, 16  # of a Hessian: a dearer one is shared out


def count_scores(n_classes: int) -> int:
    """The rows of θ: two classes need only the log-odds between them."""
    return 1 if n_classes == 2 else n_classes


class Point(NamedTuple):
    theta: np.ndarray
    value: float
    slopes: np.ndarray  # of the smooth part: all but the L1 penalty


@dataclass(frozen=True)
class Objective:
    """scale·Σ w·loss + l2/2·‖coefficients‖² + l1·‖coefficients‖₁.

    θ applies to (1, x) − shift, so that only its intercepts differ from the user's.
    """

    rows: AnyRows
    shift: np.ndarray
    free: np.ndarray  # the terms that may be non-zero
    class_totals: np.ndarray  # of the weights
    l2: float
    l1: float
    scale: float = 1  # lets a sample stand for all rows
    watch: Callable[[float], None] | None = None  # is told the mean loss after each step

    @cached_property
    def shape(self) -> tuple[int, int]:
        return count_scores(len(self.class_totals)), len(self.shift)

    @cached_property
    def is_shifted(self) -> bool:
        return bool(self.shift.any())

    @cached_property
    def is_all_free(self) -> bool:
        return bool(self.free.all())

    @cached_property
    def _l2_by_term(self) -> np.ndarray:
        return self._by_term(self.l2)

    @cached_property
    def _l1_by_term(self) -> np.ndarray:
        return self._by_term(self.l1)

    def _by_term(self, strength: float) -> np.ndarray:
        strengths = np.zeros(self.shape)
        strengths[:, 1:] = strength
        return strengths

    @property
    def n_parameters(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_penalised(self) -> bool:
        return bool(self.l2 or self.l1)

    @cached_property
    def null_model(self) -> tuple[np.ndarray, float]:
        """The best θ without coefficients, and its value."""
        theta, shares = np.zeros(self.shape), self.class_totals / self.class_totals.sum()
        logs = np.log(shares) if self.free[0] else np.full(len(shares), -np.log(len(shares)))
        if self.free[0]:
            theta[:, 0] = logs[1] - logs[0] if len(theta) == 1 else logs - logs.mean()
        return theta, -(self.class_totals * logs).sum()

    def unshift(self, theta: np.ndarray) -> np.ndarray:
        """θ for the columns as given."""
        if not self.is_shifted:
            return theta
        raw = theta.copy()
        raw[:, 0] -= theta @ self.shift
        return raw

    def adopt(self, raw: np.ndarray) -> np.ndarray:
        """The nearest allowed θ to one for the columns as given."""
        return self.balance(np.column_stack([raw[:, 0] + raw @ self.shift, raw[:, 1:]]) * self.free)

    def on_sample(self, count: float) -> Self:
        cost, n_chunks = self.hessian_cost() * count / self.rows.features.n_rows, 1
        while n_chunks < MOST_SAMPLE_CHUNKS and cost >= 2 * n_chunks * SAMPLE_CHUNK_COST:
            n_chunks *= 2
        sample, seen = samples.sample(self.rows, count, n_chunks)
        return replace(self, rows=sample, scale=self.class_totals.sum() / seen, watch=None) if seen else self

    def run_beside_rows(self, task: Callable[[Self], Result]) -> Result:
        """Run a task where the rows are held, if that is one place, so that its passes need no trips."""
        if isinstance(self.rows, Rows) or len(self.rows.chunks) > 1:
            return task(self)
        outline = replace(self, rows=cast(Rows, None))
        return self.rows.each_chunk(lambda rows: task(replace(outline, rows=rows)))[0]

    def report(self, point: Point) -> None:
        if self.watch:
            self.watch(point.value / self.class_totals.sum())

    def l1_penalty(self, theta: np.ndarray) -> float:
        return float(np.vdot(abs(theta), self._l1_by_term)) if self.l1 else 0

    def evaluate(self, theta: np.ndarray) -> Point:
        loss, slopes = passes.gradient(self.rows, self.unshift(theta))
        if self.is_shifted:
            slopes = slopes - slopes[:, :1] * self.shift
        l2_slopes = self._l2_by_term * theta
        value = self.scale * loss + float(np.vdot(l2_slopes, theta)) / 2 + self.l1_penalty(theta)
        slopes = l2_slopes + (slopes if self.scale == 1 else self.scale * slopes)
        return Point(theta, value, slopes if self.is_all_free else slopes * self.free)

    def steepest_slopes(self, point: Point) -> np.ndarray:
        """The shortest subgradient: zero for a coefficient that the L1 penalty holds at zero."""
        if not self.l1:
            return point.slopes
        held = np.copysign(np.minimum(abs(point.slopes), self._l1_by_term), -point.slopes)
        return point.slopes + np.where(point.theta == 0, held, np.copysign(self._l1_by_term, point.theta))

    def promise(self, point: Point, step: np.ndarray) -> float:
        """The fall along `step` if the smooth part were flat. For a Newton step, twice the true fall."""
        fall = -float(np.vdot(point.slopes, step))
        return (
            fall + np.vdot(abs(point.theta) - abs(point.theta + step), self._l1_by_term) if self.l1 else fall
        )

    def balance(self, step: np.ndarray) -> np.ndarray:
        """Remove what a step adds to every class alike: no probability changes, and no L2 penalty rises."""
        if len(step) > 1:
            shared = step[:, :1] if self.l1 else step
            shared -= shared.sum(axis=0) / len(step)
        return step

    def hessian(self, theta: np.ndarray, exact: bool = False) -> np.ndarray:
        """Of the smooth part, over the free terms of each row of θ in turn.

        It is a stack of matrices that add up to it: one or, if `exact`, two.
        """
        pairs = curvature_passes.pair_grams(self.rows, self.unshift(theta), self.shift, exact)
        if self.scale != 1:
            pairs *= self.scale
        if not self.is_all_free:
            pairs = pairs[:, :, self.free][:, :, :, self.free]
        stack = pairs[:, 0] if len(theta) == 1 else _join_pairs(pairs, len(theta), pin_shared=not self.l1)
        _add_into(diagonals(stack), self.l2 * self.penalised_terms)
        return stack

    @cached_property
    def penalised_terms(self) -> np.ndarray:
        """For each row of the Hessian, whether it is a coefficient rather than an intercept."""
        return np.concatenate([self.free.nonzero()[0] > 0] * self.shape[0])

    def pick_free(self, theta: np.ndarray) -> np.ndarray:
        """The free terms in the Hessian's order."""
        return (theta if self.is_all_free else theta[:, self.free]).ravel()

    def place_free(self, terms: np.ndarray) -> np.ndarray:
        """The step that `pick_free` would turn into these terms, balanced."""
        if self.is_all_free:
            return self.balance(terms.reshape(self.shape))
        step = np.zeros(self.shape)
        step[:, self.free] = terms.reshape(len(step), -1)
        return self.balance(step)

    def reach(self, theta: np.ndarray, step: np.ndarray) -> float:
        return curvature_passes.reach(self.rows, self.unshift(theta), self.unshift(step))

    def pass_cost(self) -> float:
        """The time of a step without a new Hessian."""
        features, n_scores = self.rows.features, self.shape[0]
        reading = features.n_cells * passes.score_effort(features, n_scores)
        return reading + STEP_COST_A_PARAMETER * self.n_parameters + CALL_COST + self._trip_cost()

    def hessian_cost(self) -> float:
        """The time to form and factor the Hessian."""
        n_classes = len(self.class_totals)
        return (
            self._matrix_cost(n_classes * (n_classes - 1) / 2, self.n_parameters)
            + CALL_COST
            + self._trip_cost()
        )

    def blocks_cost(self) -> float:
        """The time to estimate and factor the Hessian's block for each class."""
        return self.shape[0] * (self._matrix_cost(0.5, self.shape[1]) + CALL_COST / 3) + self._trip_cost()

    def _trip_cost(self) -> float:
        return 0 if isinstance(self.rows, Rows) else TRIP_COST

    def _matrix_cost(self, n_grams: float, size: int) -> float:
        features = self.rows.features
        summing = n_grams * features.n_cells * passes.gram_effort(features)
        return summing + FACTOR_COST * size**3 + MATRIX_CELL_COST * size**2


def _add_into(stack: np.ndarray, high: np.ndarray, low: np.ndarray | float = 0.0) -> None:
    if len(stack) == 1:
        stack[0] += high
    else:
        stack[0], stack[1] = doubled.add((stack[0], stack[1]), (high, low))


def _join_pairs(pairs: np.ndarray, n_classes: int, pin_shared: bool) -> np.ndarray:
    """The multinomial Hessian: minus a pair's matrix off the diagonal, and a class's pairs summed on it.

    Moving a term alike in all classes changes no probability. `pin_shared` gives such moves curvature,
    so that the matrix is not singular. No balanced step feels it.
    """
    parts, size, each = len(pairs), pairs.shape[-1], np.arange(n_classes)
    grid = np.zeros((parts, n_classes, n_classes, size, size))
    later, earlier = (each[:, None] > each).nonzero()
    grid[:, later, earlier] = grid[:, earlier, later] = -pairs
    own = np.zeros(grid[:, 0].shape)
    for other in each:
        _add_into(own, *-grid[:, other])
    grid[:, each, each] = own
    if pin_shared:
        _add_into(diagonals(grid), diagonals(own[0]).min(axis=0) / n_classes)
    return grid.transpose(0, 1, 3, 2, 4).reshape(parts, n_classes * size, -1)
