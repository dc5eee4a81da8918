"""The second-order model of the logistic objective that Newton's method steps by."""

import numpy as np

from fastml.linear_model.least_squares.normal_equations import diagonals
from fastml.linear_model.likelihood.curvature import Factor
from fastml.linear_model.likelihood.lasso import minimise_lasso
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.steps import History
from fastml.linear_model.likelihood.stopping import TRUSTED_REACH, gap_bound
from fastml.linear_model.passes import SMALLEST_SQUARE

MOST_EXACT_PARAMETERS = 1000


class Quadratic:
    """Has the curvature of one point, and takes the slopes of any."""

    def __init__(self, objective: Objective, theta: np.ndarray, restraints: np.ndarray | None = None) -> None:
        """`restraints`, shaped as θ, are added to the Hessian's diagonal."""
        self.objective, self.theta, self.hessian = objective, theta, objective.hessian(theta)[0]
        self.history, self.steps_taken = History(objective), 0
        if restraints is not None:
            diagonals(self.hessian)[:] += objective.pick_free(restraints)
        self.factor = None if objective.l1 else Factor(self.hessian)
        may_refactor = restraints is None and len(self.hessian) <= MOST_EXACT_PARAMETERS
        if self.factor and may_refactor and self.factor.is_nearly_singular():
            self.factor.refactor(objective.hessian(theta, exact=True))

    def newton_step(self, point: Point, slack: float = np.inf) -> np.ndarray:
        """Under an L1 penalty, a step that gains more than `slack` may be rough."""
        if self.factor:
            return self._solve(-point.slopes)
        start, slopes = self.objective.pick_free(point.theta), self.objective.pick_free(point.slopes)
        l1 = self.objective.l1 * self.objective.penalised_terms
        return self.objective.place_free(minimise_lasso(self.hessian, l1, start, slopes, slack) - start)

    def record(self, before: Point, after: Point) -> None:
        self.history.record(before, after)
        self.steps_taken += 1

    def correct(self, point: Point, newton_step: np.ndarray) -> np.ndarray:
        """The step again, with what the recorded steps have shown about the curvature."""
        if self.factor and self.history.pairs:
            return self.history.step(point.slopes, self._solve)
        return newton_step

    def has_lost_a_term(self) -> bool:
        """Whether all the rows that some term bears on are so certain that its curvature has underflowed."""
        return self.hessian.diagonal().min() < SMALLEST_SQUARE

    def is_trusted(self, point: Point, step: np.ndarray, slack: float) -> bool:
        """Whether the model can be believed when it says that well under `slack` is left to gain."""
        if self.objective.is_penalised and self._gap_bound(point) <= slack / 2:
            return True
        return self.objective.reach(self.theta, point.theta + step - self.theta) <= TRUSTED_REACH

    def _solve(self, slopes: np.ndarray) -> np.ndarray:
        assert self.factor
        return self.objective.place_free(self.factor.solve(self.objective.pick_free(slopes)))

    def _gap_bound(self, point: Point) -> float:
        slopes, intercepts_gain = self.objective.pick_free(self.objective.steepest_slopes(point)), 0
        if self.objective.free[0]:  # first let each intercept take its own best step
            intercepts = slice(None, None, len(slopes) // len(point.theta))
            steps = slopes[intercepts] / self.hessian.diagonal()[intercepts]
            intercepts_gain, slopes = steps @ slopes[intercepts], slopes - steps @ self.hessian[intercepts]
        return intercepts_gain + gap_bound(self.objective, point, slopes)
