"""What Newton's method and L-BFGS share: the memory of past steps, and the line search."""

import math
from typing import NamedTuple

import numpy as np

from fastml.backends.lbfgs_memory import Memory
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.stopping import TRUSTED_REACH, column_norms

LEAST_REMEMBERED, MOST_REMEMBERED, CELLS_A_REMEMBERED_TERM = 10, 40, 50
SUFFICIENT_FALL = 1e-4  # of what a step promised
# Shares of its first slope that a step still has at its end. Down an exponential tail, Newton's keeps 1/e.
STILL_STEEP, UNBENT = 0.25, 0.7
USUAL_STRETCH = 4  # beyond which only an unbent step doubles
MOST_CUTS, MOST_BISECTIONS = 30, 10
ROUNDING = 1e-13  # of the objective, relatively
LEAP = 64  # takes log-odds of 12 or more to where the curvature underflows


class History(Memory):
    def __init__(self, objective: Objective) -> None:
        """A longer memory saves passes, so it is as long as costs little beside one."""
        affordable = objective.rows.features.n_cells // (CELLS_A_REMEMBERED_TERM * objective.shape[1])
        super().__init__(min(max(affordable, LEAST_REMEMBERED), MOST_REMEMBERED))

    def record(self, before: Point, after: Point, mask: np.ndarray | None = None) -> None:
        """`mask` marks the terms whose change of slope counts."""
        move, change = (after.theta - before.theta).ravel(), (after.slopes - before.slopes).ravel()
        if (curvature := move @ change) > 0:
            self.pairs.append((move, change if mask is None else change * mask.ravel(), curvature))


class _Trial(NamedTuple):
    """The objective is convex, so its true fall lies between those that the two ends' slopes promise."""

    point: Point
    length: float
    fall: float
    most_fall: float
    least_fall: float

    def is_lower(self) -> bool:
        enough = SUFFICIENT_FALL * self.most_fall - ROUNDING * self.point.value
        has_fallen = self.least_fall >= 0 or self.fall >= enough
        return has_fallen and self.most_fall > 0 and math.isfinite(self.fall)


def leap(objective: Objective, point: Point, step: np.ndarray) -> Point | None:
    """Get past a wild cell whose row is certain already, if its coefficient wants to go on growing.

    That row's curvature holds each step to one unit of log-odds, for a gain that is lost in rounding.
    """
    if objective.shape[0] > 1:
        return None
    reaches = abs(step[0, 1:]) * column_norms(objective.rows)
    for term in 1 + np.flatnonzero(reaches > TRUSTED_REACH):
        theta = point.theta.copy()
        theta[0, term] *= LEAP
        beyond = objective.evaluate(theta)
        is_falling = objective.steepest_slopes(beyond)[0, term] * np.sign(theta[0, term]) < 0
        if is_falling and beyond.value <= point.value * (1 + ROUNDING):
            return beyond
    return None


def search_line(
    objective: Objective,
    start: Point,
    step: np.ndarray,
    orthant: np.ndarray | None = None,
    stretch: bool = False,
) -> tuple[Point, float]:
    """A lower point along `step`, and its length: 1 if that will do, 0 if none will.

    A coefficient that would take the opposite sign to its entry in `orthant` stops at zero.
    With `stretch`, the step doubles while that helps, as it does where the loss tails off exponentially.
    """

    def attempt(length: float) -> _Trial:
        theta = start.theta + length * step
        point = objective.evaluate(theta if orthant is None else np.where(theta * orthant < 0, 0, theta))
        move = point.theta - start.theta
        most_fall, least_fall = objective.promise(start, move), -objective.promise(point, -move)
        return _Trial(point, length, start.value - point.value, most_fall, least_fall)

    trial, too_far = attempt(1), None
    for cuts in range(MOST_CUTS):
        if trial.is_lower():
            break
        too_far, bend = trial.length, trial.most_fall - trial.fall
        parabolas_lowest = trial.most_fall / (2 * bend) if 0 < bend < math.inf else 0
        boldest = 0.1 ** (1 + cuts // 3)
        trial = attempt(too_far * min(max(parabolas_lowest, boldest), 0.5))
    else:
        return start, 0

    if too_far is not None:
        # The step met rows that were too certain to show any curvature. Go near enough that they do.
        for _ in range(MOST_BISECTIONS):
            if trial.least_fall <= UNBENT * trial.most_fall:
                break
            middle = attempt(math.sqrt(trial.length * too_far))
            trial, too_far = (middle, too_far) if middle.fall > trial.fall else (trial, middle.length)
    elif stretch and trial.least_fall > STILL_STEEP * trial.most_fall:
        while trial.least_fall > (0 if trial.length < USUAL_STRETCH else UNBENT * trial.most_fall):
            further = attempt(2 * trial.length)
            if not further.fall > trial.fall + ROUNDING * start.value:
                break
            trial = further
    return trial.point, trial.length
