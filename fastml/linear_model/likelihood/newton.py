"""Newton's method for the logistic loss, with a Hessian that may be sampled, and is reused while it works."""

from functools import cached_property

import numpy as np

from fastml.linear_model.likelihood.curvature import Factor, null_curvatures
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.quadratic import Quadratic
from fastml.linear_model.likelihood.steps import ROUNDING, leap, search_line
from fastml.linear_model.likelihood.stopping import (
    TRUSTED_REACH,
    Ending,
    Outcome,
    has_vanished,
    negligible,
    shows_separation,
)

NAME = "newton-cholesky"
# A sample's rows are among all rows, so its Hessian overstates no curvature by more than the inverse of
# its share. The test for convergence keeps that much in hand.
SAMPLE_SHARE = 1 / 25
USUAL_SAMPLED_STEPS = 4
GOOD_CONTRACTION = 0.05  # of the promised fall, from one step to the next
CHEAP_HESSIAN = 6  # in passes: one this cheap is replaced as soon as it overshoots
FAR_TOO_LONG = 0.2  # a step of which less than this could be taken
LEAST_RESTRAINT, MOST_RESTRAINT = 1e-9, 1e6
TIGHT_TOL = 1e-7  # below this the last step takes a new Hessian, which doubles the digits of θ
LEAST_TOL = 1e-9  # that rounding is sure to allow


def newton(objective: Objective, steering: Objective, point: Point, tol: float, max_iter: int) -> Outcome:
    """Minimise `objective`, taking Hessians from `steering`, a sample of it, for as long as that serves."""
    search = _Search(objective, steering, point, max(tol, np.finfo(float).eps ** 2))
    for iteration in range(1, max_iter + 1):
        ending = search.iterate()
        objective.report(search.point)
        if ending:
            return Outcome(
                search.point.theta, search.point.value, iteration, ending, NAME, search.final_factor
            )
    return Outcome(search.point.theta, search.point.value, max_iter, Ending.UNFINISHED, NAME)


class _Search:
    def __init__(self, objective: Objective, steering: Objective, point: Point, tol: float) -> None:
        self.objective, self.steering, self.point, self.tol = objective, steering, point, tol
        self.model: Quadratic | None = None
        self.final_factor: Factor | None = None
        self.last_promise = np.inf
        self.hessian_passes = steering.hessian_cost() / objective.pass_cost()
        self.sampled_steps_left = USUAL_SAMPLED_STEPS + objective.hessian_cost() / objective.pass_cost()
        # Levenberg's remedy for steps that run into rows too certain to show any curvature: this multiple
        # of the curvature that each term has when no row is certain is added to the Hessian.
        self.restraint = 0.0
        self.was_flat_if_restrained = False

    @property
    def is_sampled(self) -> bool:
        return self.steering is not self.objective

    @cached_property
    def null_curvatures(self) -> np.ndarray:
        return null_curvatures(self.objective)

    def iterate(self) -> Ending | None:
        if has_vanished(self.objective, self.point.value):
            return Ending.SEPARATED
        model, slack = self.model or self._measure(), negligible(self.objective, self.point, self.tol)
        step = model.newton_step(self.point, slack)
        promise = self.objective.promise(self.point, step)
        margin = min(SAMPLE_SHARE, self.objective.scale / self.steering.scale)
        is_flat = promise <= margin * slack
        if is_flat:
            ending = self._judge_flat(model, step, promise)
            if ending or self.model is None:
                return ending
        elif self._is_worn_out(model, promise):
            model = self._measure()
            step = model.newton_step(self.point, slack)
            promise = self.objective.promise(self.point, step)

        start, self.last_promise = self.point, promise
        self.point, length = search_line(
            self.objective, start, model.correct(start, step), stretch=not self.objective.l1
        )
        if is_flat and length:  # far-flung rows are still on the move, and their curvature with them
            self.model = None
            return None
        return self._learn(model, start, step, length)

    def _measure(self) -> Quadratic:
        restraints = self.restraint * self.null_curvatures if self.restraint else None
        self.model = Quadratic(self.steering, self.point.theta, restraints)
        return self.model

    def _stop_sampling(self) -> None:
        self.steering, self.model = self.objective, None
        self.hessian_passes = self.objective.hessian_cost() / self.objective.pass_cost()

    def _is_worn_out(self, model: Quadratic, promise: float) -> bool:
        """A slow model is replaced once its steps have cost half as much as a new one would."""
        patience = 0 if self.objective.l1 else self.hessian_passes / 2
        return model.steps_taken > patience and promise > GOOD_CONTRACTION * self.last_promise

    def _judge_flat(self, model: Quadratic, step: np.ndarray, promise: float) -> Ending | None:
        """The model says that nothing is left to gain. Believe it, or drop it for a better one."""
        point = self.point
        if self.restraint:
            self.model, self.restraint, self.was_flat_if_restrained = None, 0, True
        elif model.has_lost_a_term() and not (self.is_sampled or self.objective.is_penalised):
            return Ending.SEPARATED
        elif self.tol < TIGHT_TOL and model.steps_taken and not self.is_sampled:
            self.model = None
        elif model.is_trusted(point, step, negligible(self.objective, point, self.tol)):
            if not self.is_sampled:  # only another pass could vouch for a sample's step
                self.point = point._replace(
                    theta=point.theta + model.correct(point, step), value=point.value - promise / 2
                )
                self.final_factor = model.factor
            return Ending.CONVERGED
        elif model.steps_taken:
            self.model = None
        elif self.is_sampled:
            self._stop_sampling()
        elif shows_separation(self.objective, point.theta, step):
            return Ending.SEPARATED
        elif beyond := leap(self.objective, point, step):
            self.point, self.model = beyond, None
        return None

    def _learn(self, model: Quadratic, start: Point, step: np.ndarray, length: float) -> Ending | None:
        """Decide from the share of a step that could be taken what the next should rest on."""
        was_fresh, overshot = not model.steps_taken, length < 1
        is_stuck = overshot and not start.value - self.point.value > ROUNDING * start.value
        model.record(start, self.point)
        self.sampled_steps_left -= 1

        if self.is_sampled and ((overshot and was_fresh) or self.sampled_steps_left < 0):
            self._stop_sampling()
        elif was_fresh and is_stuck:
            return self._judge_stuck(model)
        elif was_fresh and (self.restraint or length < FAR_TOO_LONG):
            self._adjust_restraint(step, length)
        elif is_stuck or length < FAR_TOO_LONG or (overshot and self.hessian_passes < CHEAP_HESSIAN):
            self.model = None
        return None

    def _judge_stuck(self, model: Quadratic) -> Ending | None:
        """No part of a fresh step on all rows gains anything."""
        if not self.restraint and self.last_promise <= negligible(self.objective, self.point, LEAST_TOL):
            self.final_factor = model.factor
            return Ending.SEPARATED if self._runs_away(model) else Ending.CONVERGED
        if not self.restraint and self.was_flat_if_restrained:  # all that is left has no curvature
            return Ending.UNFINISHED if self.objective.is_penalised else Ending.SEPARATED
        self.model, self.restraint = None, max(100 * self.restraint, LEAST_RESTRAINT)
        return Ending.UNFINISHED if self.restraint > MOST_RESTRAINT else None

    def _runs_away(self, model: Quadratic) -> bool:
        """Whether a step that gains nothing still moves some rows' log-odds a long way."""
        if self.objective.is_penalised:
            return False
        theta, step = self.point.theta, model.newton_step(self.point)
        is_long = self.objective.reach(theta, step) > TRUSTED_REACH
        return is_long and shows_separation(self.objective, theta, step)

    def _adjust_restraint(self, step: np.ndarray, length: float) -> None:
        """Add what would have cut the step to the right length; or, if it was taken whole, ease off."""
        bend, promise = np.vdot(step, self.null_curvatures * step), self.last_promise
        if length < 1:
            self.restraint += promise * (1 / length - 1) / bend
        else:
            self.restraint = self.restraint / (4 * length) if self.restraint * bend > promise / 100 else 0
        self.model, self.was_flat_if_restrained = None, False
