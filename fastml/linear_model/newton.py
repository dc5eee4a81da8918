"""Newton's method for the logistic loss, with a Hessian that may be sampled, and is reused while it works."""

import numpy as np
from scipy.linalg import lapack

from fastml.kernels.linear.lasso import sweep_coordinates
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

# A sample's rows are among all rows, so its Hessian overstates no curvature by more than the inverse of
# its share. The test for convergence keeps that much in hand.
LEAST_SAMPLE_SHARE = 1 / 25
GOOD_CONTRACTION = 0.05  # of the promised fall, from one step to the next
LEAST_DAMPING = 1e-14
SWEEPS_A_ROUND, MOST_ROUNDS = 8, 100


class Factor:
    """The Cholesky factor of an equilibrated matrix, damped just enough to exist if it is singular."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal()
        self.scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        damping, failed = LEAST_DAMPING, True
        while failed:
            scaled = matrix * self.scales * self.scales[:, None]
            scaled.flat[:: len(matrix) + 1] = 1 + damping
            self.lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
            damping *= 30

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.scales * lapack.dpotrs(self.lower, self.scales * vector, lower=True)[0]


class Quadratic:
    """The objective's second-order model, with the curvature of one point and the slopes of any."""

    def __init__(self, objective: Objective, theta: np.ndarray) -> None:
        self.objective, self.theta, self.hessian = objective, theta, objective.hessian(theta)
        self.factor = None if objective.l1 else Factor(self.hessian)
        self.history, self.uses = History(), 0

    def _spread(self, free_terms: np.ndarray) -> np.ndarray:
        step = np.zeros(self.theta.shape)
        step[:, self.objective.free] = free_terms.reshape(len(step), -1)
        return self.objective.balance(step)

    def _solve(self, slopes: np.ndarray) -> np.ndarray:
        assert self.factor
        return self._spread(self.factor.solve(slopes[:, self.objective.free].ravel()))

    def newton_step(self, point: Point) -> np.ndarray:
        if self.factor:
            return self._solve(-point.slopes)
        start, slopes = (part[:, self.objective.free].ravel() for part in (point.theta, point.slopes))
        l1 = self.objective.l1 * self.objective.penalised_terms
        return self._spread(_minimise_lasso(self.hessian, l1, start, slopes) - start)

    def corrected(self, point: Point, newton_step: np.ndarray) -> np.ndarray:
        """The step again, with what the steps since have shown about the curvature."""
        return (
            self.history.step(point.slopes, self._solve)
            if self.factor and self.history.pairs
            else newton_step
        )


def newton(objective: Objective, steering: Objective, point: Point, tol: float, max_iter: int) -> Outcome:
    """Minimise `objective`, taking Hessians from `steering`, a sample of it, for as long as that serves."""
    model: Quadratic | None = None
    last_promise = np.inf
    sampled_steps = 4 + objective.hessian_cost() / objective.pass_cost()
    for iteration in range(1, max_iter + 1):
        if model is None:
            model = Quadratic(steering, point.theta)
        step = model.newton_step(point)
        promise = objective.promise(point, step)
        flat = promise <= negligible(objective, point, tol * LEAST_SAMPLE_SHARE)
        if flat:
            reach = steering.reach(model.theta, point.theta - model.theta + step)
            if reach <= TRUSTED_REACH and steering is not objective:
                return Outcome(point.theta, point.value, iteration, Ending.CONVERGED)
            if reach <= TRUSTED_REACH:
                theta = point.theta + model.corrected(point, step)
                return Outcome(theta, point.value - promise / 2, iteration, Ending.CONVERGED, model.hessian)
            if model.uses or steering is not objective:
                steering, model = steering if model.uses else objective, None
                continue
            if shows_separation(objective, step, reach):
                return Outcome(point.theta, point.value, iteration, Ending.SEPARATED, model.hessian)

        patience = steering.hessian_cost() / objective.pass_cost() / 2
        if model.uses > (0 if objective.l1 else patience) and promise > GOOD_CONTRACTION * last_promise:
            model = Quadratic(steering, point.theta)
            step = model.newton_step(point)
        start, step = point, model.corrected(point, step)
        point, length = search_line(objective, start, step, stretch=not objective.l1)
        if not length and not model.uses and steering is objective:
            ending = (
                Ending.CONVERGED
                if promise <= negligible(objective, point, max(tol, 1e-9))
                else Ending.UNFINISHED
            )
            return Outcome(point.theta, point.value, iteration, ending, model.hessian)

        model.history.record(start, point)
        model.uses, last_promise = model.uses + 1, promise
        if steering is not objective and ((length < 1 and model.uses == 1) or iteration > sampled_steps):
            model, steering = None, objective
        elif flat or not length or (length < 1 and patience < 3):
            model = None
    return Outcome(point.theta, point.value, max_iter, Ending.UNFINISHED)


def _minimise_lasso(
    hessian: np.ndarray, l1: np.ndarray, start: np.ndarray, start_slopes: np.ndarray
) -> np.ndarray:
    """Minimise the quadratic plus Σ l1·|θ|.

    Coordinate descent finds the signs. With those fixed the problem is smooth, and one solve does what
    thousands of sweeps would on correlated columns.
    """
    point, slopes = start.copy(), start_slopes.copy()
    for _ in range(MOST_ROUNDS):
        sweep_coordinates(hessian, l1, SWEEPS_A_ROUND, point, slopes)
        while not _solve_on_support(hessian, l1, point, slopes):
            pass
        if (abs(slopes) <= l1 * (1 + 1e-7))[(point == 0) & (l1 > 0)].all():
            break
    return point


def _solve_on_support(hessian: np.ndarray, l1: np.ndarray, point: np.ndarray, slopes: np.ndarray) -> bool:
    """Move towards the minimum under the present signs. False if some coefficient hit zero on the way."""
    support = np.flatnonzero((point != 0) | (l1 == 0))
    if not len(support):
        return True
    inner, now = hessian[np.ix_(support, support)], point[support]
    pull = slopes[support] + l1[support] * np.sign(now)
    step = -Factor(inner).solve(pull)
    zero_at = np.where((now * step < 0) & (l1[support] > 0), -now / step, np.inf)
    first = min(zero_at.min(), 1)

    def change(length: float) -> np.ndarray:
        return np.where(zero_at <= length, -now, length * step)

    lengths = [first, *(length for length in (0.1, 0.3, 1) if length > first)]
    best = min(map(change, lengths), key=lambda move: move @ (pull + inner @ move / 2))
    point[support] += best
    slopes += best @ hessian[support]
    return first == 1
