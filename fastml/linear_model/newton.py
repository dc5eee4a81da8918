"""Newton's method for the logistic loss, with a Hessian that may be sampled, and is reused while it works."""

import numpy as np

from fastml.linear_model.curvature import Diagonal, Factor
from fastml.linear_model.lasso import minimise_lasso
from fastml.linear_model.objective import Objective, Point
from fastml.linear_model.steps import (
    TRUSTED_REACH,
    Ending,
    History,
    Outcome,
    gap_bound,
    negligible,
    search_line,
    shows_separation,
)

# A sample's rows are among all rows, so its Hessian overstates no curvature by more than the inverse of
# its share. The test for convergence keeps that much in hand.
LEAST_SAMPLE_SHARE = 1 / 25
MOST_EXACT_PARAMETERS = 1000
FAR_TOO_LONG = 0.2  # the share of a step that was taken
USUAL_SAMPLED_STEPS = 4
CHEAP_PATIENCE = 3  # in passes: a Hessian this cheap is replaced as soon as it overshoots
LEAST_TOL = 1e-9  # that rounding is sure to allow
GOOD_CONTRACTION = 0.05  # of the promised fall, from one step to the next


class Quadratic:
    """The objective's second-order model, with the curvature of one point and the slopes of any."""

    def __init__(self, objective: Objective, theta: np.ndarray, restraint: np.ndarray | None = None) -> None:
        """`restraint` is added to the Hessian's diagonal, to shorten the steps."""
        self.objective, self.theta, self.hessian = objective, theta, objective.hessian(theta)[0]
        self.restraint = restraint
        if restraint is not None:
            self.hessian.flat[:: len(self.hessian) + 1] += objective.pick_free(restraint)
        self.factor = None if objective.l1 else Factor(self.hessian)
        if self.factor and restraint is None and len(self.hessian) <= MOST_EXACT_PARAMETERS and self.factor.is_nearly_singular():
            self.factor.refactor(objective.hessian(theta, exact=True))
        self.history = History()
        self.steps_taken = 0

    def _solve(self, slopes: np.ndarray) -> np.ndarray:
        assert self.factor
        return self.objective.place_free(self.factor.solve(self.objective.pick_free(slopes)))

    def newton_step(self, point: Point) -> np.ndarray:
        if self.factor:
            return self._solve(-point.slopes)
        start, slopes = self.objective.pick_free(point.theta), self.objective.pick_free(point.slopes)
        l1 = self.objective.l1 * self.objective.penalised_terms
        return self.objective.place_free(minimise_lasso(self.hessian, l1, start, slopes) - start)

    def correct(self, point: Point, newton_step: np.ndarray) -> np.ndarray:
        """The step again, with what the steps since have shown about the curvature."""
        if self.factor and self.history.pairs:
            return self.history.step(point.slopes, self._solve)
        return newton_step

    def _gap_bound(self, point: Point) -> float:
        slopes = self.objective.steepest_slopes(point).ravel()
        if not (self.objective.is_penalised and self.objective.free[0]):
            return gap_bound(self.objective, point, slopes)
        intercepts = slice(None, None, point.theta.shape[1])
        steps = slopes[intercepts] / self.hessian.diagonal()[intercepts]
        return steps @ slopes[intercepts] + gap_bound(self.objective, point, slopes - steps @ self.hessian[intercepts])

    def is_trusted_at(self, point: Point, step: np.ndarray, slack: float) -> bool:
        """Whether the model can be believed when it says that under `slack` is left to gain."""
        if self._gap_bound(point) <= slack / 2:
            return True
        return self.objective.reach(self.theta, point.theta + step - self.theta) <= TRUSTED_REACH


def _adjust_restraint(
    objective: Objective, restraint: np.ndarray | None, step: np.ndarray, promise: float, length: float
) -> np.ndarray | None:
    """Levenberg's remedy for steps that keep running into rows too certain to show any curvature.

    The restraint is a multiple of the curvature that each term has when no row is certain.
    """
    R0 = restraint
    if length < 1:
        restraint = 1 / Diagonal(objective, objective.null_model[0]).inverses if restraint is None else restraint
        restraint = np.where(objective.free & np.isfinite(restraint), restraint, 0)
        bend = np.vdot(step, restraint * step)
        return restraint * (promise / length - promise + bend * (R0 is not None)) / bend
    return restraint / (4 * length) if np.vdot(step, restraint * step) > promise / 100 else None


def newton(objective: Objective, steering: Objective, point: Point, tol: float, max_iter: int) -> Outcome:
    """Minimise `objective`, taking Hessians from `steering`, a sample of it, for as long as that serves."""
    model: Quadratic | None = None
    restraint = None
    last_promise, pass_cost = np.inf, objective.pass_cost()
    hessian_passes, steering_passes = (
        objective.hessian_cost() / pass_cost,
        steering.hessian_cost() / pass_cost,
    )
    for iteration in range(1, max_iter + 1):
        if model is None:
            model = Quadratic(steering, point.theta, restraint)
        is_sampled, is_stale = steering is not objective, model.steps_taken > 0
        step = model.newton_step(point)
        promise, slack = objective.promise(point, step), negligible(objective, point, tol)

        if is_flat := promise <= slack * LEAST_SAMPLE_SHARE:
            if model.restraint is not None:
                model = restraint = None
                continue
            if model.is_trusted_at(point, step, slack):
                if is_sampled:  # only a pass could vouch for a sample's step
                    return Outcome(point.theta, point.value, iteration, Ending.CONVERGED)
                theta = point.theta + model.correct(point, step)
                return Outcome(theta, point.value - promise / 2, iteration, Ending.CONVERGED, model.factor)
            if is_stale or is_sampled:
                steering, model = steering if is_stale else objective, None
                continue
            if shows_separation(objective, point.theta, step):
                return Outcome(point.theta, point.value, iteration, Ending.SEPARATED, model.factor)

        # A slow model is replaced once its steps have cost half as much as a new one would.
        patience = 0 if objective.l1 else (steering_passes if is_sampled else hessian_passes) / 2
        if model.steps_taken > patience and promise > GOOD_CONTRACTION * last_promise:
            model, is_stale = Quadratic(steering, point.theta, restraint), False
            step = model.newton_step(point)
        start = point
        point, length = search_line(objective, start, model.correct(start, step), stretch=not objective.l1)
        if not (length or is_stale or is_sampled):
            within_rounding = promise <= negligible(objective, point, max(tol, LEAST_TOL))
            ending = Ending.CONVERGED if within_rounding else Ending.UNFINISHED
            return Outcome(point.theta, point.value, iteration, ending, model.factor)
        model.history.record(start, point)
        model.steps_taken += 1
        last_promise = promise

        overshot = length < 1
        if is_sampled and ((overshot and not is_stale) or iteration > USUAL_SAMPLED_STEPS + hessian_passes):
            steering, model = objective, None
        elif not (is_stale or is_flat) and (length < FAR_TOO_LONG or restraint is not None):
            model, restraint = None, _adjust_restraint(objective, restraint, step, promise, length)
        elif is_flat or not length or (overshot and patience < CHEAP_PATIENCE):
            model = None
    return Outcome(point.theta, point.value, max_iter, Ending.UNFINISHED)
