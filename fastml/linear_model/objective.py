"""The penalised logistic loss, as the solvers see it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastml.backends.rows import Rows
from fastml.linear_model import passes


class Point(NamedTuple):
    theta: np.ndarray
    value: float
    slopes: np.ndarray  # of the smooth part: all but the L1 penalty


@dataclass(frozen=True)
class Objective:
    """scale·Σ w·loss + l2/2·‖coefficients‖² + l1·‖coefficients‖₁.

    θ has one row for two classes, and else one for each. It applies to (1, x) − shift, so that only its
    intercepts differ from the user's.
    """

    rows: Rows
    shift: np.ndarray
    free: np.ndarray  # the terms that may be non-zero
    class_totals: np.ndarray  # of the weights
    l2: float
    l1: float
    scale: float = 1  # lets a sample stand for all rows

    @property
    def shape(self) -> tuple[int, int]:
        return 1 if len(self.class_totals) == 2 else len(self.class_totals), len(self.shift)

    @property
    def is_penalised(self) -> bool:
        return bool(self.l2 or self.l1)

    @cached_property
    def null_model(self) -> tuple[np.ndarray, float]:
        """The best θ without coefficients, and its value."""
        theta, shares = np.zeros(self.shape), self.class_totals / self.class_totals.sum()
        logs = np.log(shares) if self.free[0] else np.full(len(shares), -np.log(len(shares)))
        theta[:, 0] = (logs[1] - logs[0] if len(theta) == 1 else logs - logs.mean()) * self.free[0]
        return theta, -(self.class_totals * logs).sum()

    def unshift(self, theta: np.ndarray) -> np.ndarray:
        """θ for the columns as given."""
        raw = theta.copy()
        raw[:, 0] -= theta @ self.shift
        return raw

    def on_sample(self, count: float) -> Self:
        sample = passes.sample(self.rows, count)
        weights = sample.alongside[1]
        seen = sample.features.n_rows if weights is None else weights.sum()
        return replace(self, rows=sample, scale=self.class_totals.sum() / seen) if seen else self

    def l1_penalty(self, theta: np.ndarray) -> float:
        return self.l1 * abs(theta[:, 1:]).sum() if self.l1 else 0

    def evaluate(self, theta: np.ndarray) -> Point:
        loss, slopes = passes.gradient(self.rows, self.unshift(theta))
        pull = self.l2 * theta
        pull[:, 0] = 0
        slopes = ((slopes - slopes[:, :1] * self.shift) * self.scale + pull) * self.free
        return Point(theta, self.scale * loss + np.vdot(pull, theta) / 2 + self.l1_penalty(theta), slopes)

    def promise(self, point: Point, step: np.ndarray) -> float:
        """The fall along `step` if the smooth part were flat. For a Newton step, twice the true fall."""
        return (
            self.l1_penalty(point.theta) - self.l1_penalty(point.theta + step) - np.vdot(point.slopes, step)
        )

    def balance(self, step: np.ndarray) -> np.ndarray:
        """Remove what a step adds to every class alike: no probability changes, and no L2 penalty rises."""
        if len(step) > 1:
            shared = step[:, :1] if self.l1 else step
            shared -= shared.mean(axis=0)
        return step

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        """Of the smooth part, over the free terms of each row of θ in turn."""
        pairs = passes.pair_grams(self.rows, self.unshift(theta), self.shift)
        pairs = self.scale * (pairs if self.free.all() else pairs[:, self.free][:, :, self.free])
        n_scores, size = len(theta), pairs.shape[1]
        if n_scores == 1:
            matrix = pairs[0]
        else:
            later, earlier = np.tril_indices(n_scores, -1)
            grid, each = np.zeros((n_scores, size, n_scores, size)), np.arange(n_scores)
            grid[later, :, earlier] = grid[earlier, :, later] = -pairs
            grid[each, :, each] = -grid.sum(axis=2)
            matrix = grid.reshape(n_scores * size, -1)
        matrix.flat[:: len(matrix) + 1] += self.l2 * self.penalised_terms
        if not np.isfinite(matrix).all():
            passes.refuse_extreme_values(self.rows.features)
        return matrix

    @cached_property
    def penalised_terms(self) -> np.ndarray:
        """For each row of the Hessian, whether it is a coefficient rather than an intercept."""
        return np.tile(np.flatnonzero(self.free) > 0, self.shape[0])

    def reach(self, theta: np.ndarray, step: np.ndarray) -> float:
        return passes.reach(self.rows, self.unshift(theta), self.unshift(step))

    def hessian_cost(self) -> float:
        """The time to form and factor the Hessian, in the units of `pass_cost`."""
        features, n_classes = self.rows.features, len(self.class_totals)
        summing = features.values.size * passes.gram_effort(features) * n_classes * (n_classes - 1) / 2
        size = self.shape[0] * self.shape[1]
        return summing + size**3 / 20 + 200 * size**2

    def pass_cost(self) -> float:
        features, (n_scores, n_terms) = self.rows.features, self.shape
        return features.values.size * passes.score_effort(features, n_scores) + 200 * n_scores * n_terms + 5e5
