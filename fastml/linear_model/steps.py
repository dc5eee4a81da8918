"""What Newton's method and L-BFGS share: the memory of past steps, the line search, and how they end."""

import math
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy, ddot

from fastml.linear_model import passes
from fastml.linear_model.curvature import Factor
from fastml.linear_model.objective import Objective, Point

REMEMBERED_STEPS = 10
SUFFICIENT_FALL = 1e-4  # of what a step promised
STILL_STEEP = 0.25  # of its first slope; a Newton step down an exponential tail keeps 1/e
USUAL_STRETCH = 4
UNBENT = 0.7  # of its first slope
MOST_CUTS, MOST_BISECTIONS = 30, 10
ROUNDING = 1e-13  # of the objective, relatively
# While no log-odds move further than this, curvature changes by a factor of e^½ at most, so a quadratic
# model can be believed. A Newton step this short also proves that the classes are not separated.
TRUSTED_REACH = 0.5
LEAST_USUAL_REACH = 1e-3  # of a step, if it is to be put down to usual values
MOST_WILDNESS = 1e11  # a column's norm over its usual size


class Ending(Enum):
    CONVERGED = auto()
    SEPARATED = auto()
    UNFINISHED = auto()


class Outcome(NamedTuple):
    theta: np.ndarray
    value: float
    iterations: int
    ending: Ending
    factor: Factor | None = None  # of the Hessian near θ


class History:
    """The last few steps and the changes of slope along them, which correct an approximate Hessian."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=REMEMBERED_STEPS)

    def record(self, before: Point, after: Point, mask: np.ndarray | None = None) -> None:
        """`mask` marks the terms whose change of slope counts."""
        move, change = (after.theta - before.theta).ravel(), (after.slopes - before.slopes).ravel()
        if (curvature := move @ change) > 0:
            self.pairs.append((move, change if mask is None else change * mask.ravel(), curvature))

    def step(self, slopes: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The two-loop recursion of L-BFGS, around `solve`."""
        rest, shares = -slopes.ravel(), []
        for move, change, curvature in reversed(self.pairs):
            shares.append(ddot(move, rest) / curvature)
            rest = daxpy(change, rest, a=-shares[-1])
        step = solve(rest.reshape(slopes.shape)).ravel()
        for (move, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            step = daxpy(move, step, a=share - ddot(change, step) / curvature)
        return step.reshape(slopes.shape)


class _Trial(NamedTuple):
    """The objective is convex, so its true fall lies between those that the two ends' slopes promise."""

    point: Point
    length: float
    fall: float
    most_fall: float
    least_fall: float

    def is_lower(self) -> bool:
        enough = SUFFICIENT_FALL * self.most_fall - ROUNDING * self.point.value
        return math.isfinite(self.fall) and self.most_fall > 0 and (self.least_fall >= 0 or self.fall >= enough)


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


def gap_bound(objective: Objective, point: Point, slopes: np.ndarray) -> float:
    """The most that coefficients with these steepest slopes can still gain, once the intercepts are right.

    An L2 penalty curves the objective at least so much; an L1 penalty confines the optimum to a ball.
    """
    bound = np.vdot(slopes, slopes) / (2 * objective.l2) if objective.l2 else np.inf
    if objective.l1:
        radius = (point.value + objective.l1_penalty(point.theta)) / objective.l1
        bound = min(bound, abs(slopes).max() * radius)
    return bound


def negligible(objective: Objective, point: Point, tol: float) -> float:
    """A fall too small to matter. Without a penalty the loss may sink towards zero for ever."""
    return tol * (point.value if objective.is_penalised else max(point.value, 1e-3 * objective.null_model[1]))


def shows_separation(objective: Objective, theta: np.ndarray, step: np.ndarray) -> bool:
    """Judge a step that moves some log-odds a long way, and yet gains nothing.

    Either those rows are separated, or they hold a wild value, in which case the step is tiny on the
    scale of its column's usual values. Two classes can work round any such value. More cannot, since
    its row then needs coefficients that differ by less than their rounding, so that is an error.
    """
    if objective.is_penalised and len(step) == 1:
        return False
    sums, squares = passes.column_moments(objective.rows, None)[:, 0]
    norms = np.sqrt(squares[1:] / sums[0] * objective.rows.features.n_rows)
    usual = _usual_sizes(passes.glimpse(objective.rows).features.values, norms)
    if len(step) > 1 and (wild := norms > MOST_WILDNESS * usual).any():
        name = objective.rows.features.column_name(int(wild.argmax()))
        raise ValueError(
            f"Column {name!r} of X holds a value over {MOST_WILDNESS:.0e} times its usual size, which leaves "
            "float64 too few digits to find the optimum. Correct or clip it, or take logarithms."
        )
    usual_reach = (abs(step[:, 1:]) * usual).max()
    return not objective.is_penalised and usual_reach > LEAST_USUAL_REACH * objective.reach(theta, step)


def _usual_sizes(sample: Any, otherwise: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude, leaving out the top hundredth of its non-zero cells."""
    cells = abs(sparse.csc_array(sample))
    cells.eliminate_zeros()
    counts, usual = np.diff(cells.indptr), otherwise.copy()
    ascending = cells.data[np.lexsort([cells.data, np.arange(len(counts)).repeat(counts)])]
    usual[counts > 0] = ascending[(cells.indptr[:-1] + (counts - 1) * 99 // 100)[counts > 0]]
    return usual
