"""What Newton's method and L-BFGS share: the memory of past steps, the line search, and how they end."""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.linear_model import passes
from fastml.linear_model.objective import Objective, Point

REMEMBERED_STEPS = 10
SUFFICIENT_FALL = 1e-4  # of what a step promised
MOST_TRIALS = 40
ROUNDING = 1e-13  # of the objective, relatively
# While no log-odds move further than this, curvature changes by a factor of e^½ at most, so a quadratic
# model can be believed. A Newton step this short also proves that the classes are not separated.
TRUSTED_REACH = 0.5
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
    hessian: np.ndarray | None = None  # near θ


class History:
    """The last few steps and the changes of slope along them, which correct an approximate Hessian."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=REMEMBERED_STEPS)

    def record(self, before: Point, after: Point, mask: np.ndarray | None = None) -> None:
        moved, bent = after.theta - before.theta, after.slopes - before.slopes
        if (curvature := np.vdot(moved, bent)) > 0:
            self.pairs.append((moved, bent if mask is None else bent * mask, curvature))

    def step(self, slopes: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The two-loop recursion of L-BFGS, around `solve`."""
        rest, shares = -slopes, []
        for moved, bent, curvature in reversed(self.pairs):
            shares.append(np.vdot(moved, rest) / curvature)
            rest -= shares[-1] * bent
        step = solve(rest)
        for (moved, bent, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            step += (share - np.vdot(bent, step) / curvature) * moved
        return step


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

    def move(length: float) -> np.ndarray:
        theta = start.theta + length * step
        return theta if orthant is None else np.where(theta * orthant < 0, 0, theta)

    length = 1.0
    for trial in range(MOST_TRIALS):
        point = objective.evaluate(move(length))
        promise = objective.promise(start, point.theta - start.theta)
        # The objective is convex, so a slope that still falls vouches for a fall that rounding may hide.
        left = -objective.promise(point, start.theta - point.theta)
        excess = point.value - start.value
        if (
            np.isfinite(point.value)
            and promise > 0
            and (left >= 0 or excess <= ROUNDING * start.value - SUFFICIENT_FALL * promise)
        ):
            break
        lowest = promise / (2 * (promise + excess)) if np.isfinite(excess) and promise + excess > 0 else 0
        length *= min(max(lowest, 0.1 ** (1 + trial // 3)), 0.5)
    else:
        return start, 0
    while stretch and length >= 1 and left > promise / 4:
        further = objective.evaluate(move(2 * length))
        if not further.value < point.value * (1 - ROUNDING):
            break
        point, length = further, 2 * length
        stretch = length < 4 and np.vdot(point.slopes, point.theta - start.theta) < 0
    return point, length


def negligible(objective: Objective, point: Point, tol: float) -> float:
    """A fall too small to matter. Without a penalty the loss may sink towards zero for ever."""
    return tol * (point.value if objective.is_penalised else max(point.value, 1e-3 * objective.null_model[1]))


def shows_separation(objective: Objective, step: np.ndarray, reach: float) -> bool:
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
    return not objective.is_penalised and (abs(step[:, 1:]) * usual).max() > 1e-3 * reach


def _usual_sizes(sample: Any, otherwise: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude, leaving out the top hundredth of its non-zero cells."""
    cells = abs(sparse.csc_array(sample))
    cells.eliminate_zeros()
    counts, usual = np.diff(cells.indptr), otherwise.copy()
    ascending = cells.data[np.lexsort([cells.data, np.arange(len(counts)).repeat(counts)])]
    usual[counts > 0] = ascending[(cells.indptr[:-1] + (counts - 1) * 99 // 100)[counts > 0]]
    return usual
