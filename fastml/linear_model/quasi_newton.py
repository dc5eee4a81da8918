"""L-BFGS for the logistic loss where columns are many, steered by the Hessian's diagonal.

Under an L1 penalty each step keeps to one orthant, in which the objective is smooth.
"""

import numpy as np

from fastml.linear_model import passes
from fastml.linear_model.objective import Objective, Point
from fastml.linear_model.steps import (
    TRUSTED_REACH,
    Ending,
    History,
    Outcome,
    negligible,
    search_line,
    shows_separation,
)

LEAST_WINDOW = 5  # steps over which progress is judged
STALL = 0.03  # of tol: progress over the window that counts as none


class Diagonal:
    """The Hessian as it would be if the columns, once centred, were uncorrelated."""

    def __init__(self, objective: Objective, theta: np.ndarray) -> None:
        sums, squares = objective.scale * passes.column_moments(objective.rows, objective.unshift(theta))
        if not np.isfinite(squares).all():
            passes.refuse_extreme_values(objective.rows.features)
        means = sums / np.where(sums[:, :1] > 0, sums[:, :1], 1) * objective.free[0]
        means[:, 0] = 0
        curvatures = np.maximum(squares - means * sums, 1e-14 * squares)
        curvatures[:, 1:] += objective.l2
        self.objective, self.means = objective, means - objective.shift
        self.inverses = objective.free / np.where(curvatures > 0, curvatures, np.inf)

    def centre(self, slopes: np.ndarray) -> np.ndarray:
        return slopes - self.means * slopes[:, :1]

    def solve(self, slopes: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        step = self.centre(slopes) * self.inverses
        if mask is not None:
            step *= mask
        step[:, 0] -= np.einsum("kj,kj->k", step, self.means)
        return self.objective.balance(step)

    def gap_bound(self, slopes: np.ndarray) -> float:
        """The most that the objective can still fall, since the L2 penalty curves it at least so much."""
        if not self.objective.l2:
            return np.inf
        coefficients = self.centre(slopes)[:, 1:]
        return (
            np.square(coefficients).sum() / (2 * self.objective.l2) + slopes[:, 0] ** 2 @ self.inverses[:, 0]
        )


def _steepest_slopes(objective: Objective, point: Point) -> np.ndarray:
    """The shortest subgradient: zero for a coefficient that the L1 penalty holds at zero."""
    if not objective.l1:
        return point.slopes
    held = np.clip(-point.slopes, -objective.l1, objective.l1)
    slopes = point.slopes + np.where(point.theta == 0, held, np.copysign(objective.l1, point.theta))
    slopes[:, 0] = point.slopes[:, 0]
    return slopes


def _take_step(
    objective: Objective, start: Point, slopes: np.ndarray, diagonal: Diagonal, history: History
) -> Point:
    mask = (start.theta != 0) | (slopes != 0) if objective.l1 else None
    size = 1.0
    if history.pairs:
        _, bent, curvature = history.pairs[-1]
        size = curvature / np.vdot(bent, diagonal.solve(bent, mask))
    step = history.step(slopes, lambda rest: size * diagonal.solve(rest, mask))
    orthant = None
    if mask is not None:
        step *= mask
        orthant = np.where(start.theta == 0, -slopes, start.theta)
        orthant[:, 0] = 0
    point, _ = search_line(objective, start, step, orthant)
    history.record(start, point, None if mask is None else point.theta != start.theta)
    return point


def quasi_newton(objective: Objective, point: Point, tol: float, max_iter: int, certain: bool) -> Outcome:
    """If `certain`, only the L2 penalty's bound proves convergence; else a lasting stall does too."""
    history, values, diagonal, measured = History(), [point.value], Diagonal(objective, point.theta), 0
    for iteration in range(1, max_iter + 1):
        slopes = _steepest_slopes(objective, point)
        if diagonal.gap_bound(slopes) <= negligible(objective, point, tol / 2):
            return Outcome(point.theta, point.value, iteration, Ending.CONVERGED)

        window = max(LEAST_WINDOW, iteration // 10)
        stalled = len(values) > window and values[-1 - window] - point.value <= negligible(
            objective, point, STALL * tol
        )
        if stalled and certain:
            return Outcome(point.theta, point.value, iteration, Ending.UNFINISHED)
        if stalled or iteration >= max(4, 4 * measured):
            diagonal, measured = Diagonal(objective, point.theta), iteration
        if stalled:
            step = diagonal.solve(-slopes, (point.theta != 0) | (slopes != 0))
            if -np.vdot(slopes, step) <= negligible(objective, point, max(tol, 1e-12)):
                reach = objective.reach(point.theta, step)
                if reach <= TRUSTED_REACH:
                    return Outcome(point.theta, point.value, iteration, Ending.CONVERGED)
                if shows_separation(objective, step, reach):
                    return Outcome(point.theta, point.value, iteration, Ending.SEPARATED)
            history = History()

        start, point = point, _take_step(objective, point, slopes, diagonal, history)
        if point is start:
            if stalled:
                return Outcome(point.theta, point.value, iteration, Ending.UNFINISHED)
            history = History()
        values.append(point.value)
    return Outcome(point.theta, point.value, max_iter, Ending.UNFINISHED)
