"""How a minimisation ends, and the tests that decide it."""

from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import columns, passes, samples
from fastml.linear_model.likelihood.curvature import Factor
from fastml.linear_model.likelihood.objective import Objective, Point

# While no log-odds move further than this, curvature changes by a factor of e^½ at most, so a quadratic
# model can be believed. A Newton step this short also proves that the classes are not separated.
TRUSTED_REACH = 0.5
LEAST_USUAL_REACH = 1e-3  # the share of a step's reach that a column's usual values must account for
MOST_WILDNESS = 1e11  # a column's norm over its usual size
VANISHED_LOSS = 1e-9  # of the null model's
LEAST_VALUE = 1e-3  # of the null model's, against which tol is measured without a penalty


class Ending(Enum):
    CONVERGED = auto()
    SEPARATED = auto()
    UNFINISHED = auto()


class Outcome(NamedTuple):
    theta: np.ndarray
    value: float
    iterations: int
    ending: Ending
    solver: str
    factor: Factor | None = None  # of the Hessian near θ

    def after(self, earlier: "Outcome") -> Self:
        return self._replace(iterations=earlier.iterations + self.iterations)


def negligible(objective: Objective, point: Point, tol: float) -> float:
    """A fall too small to matter. Without a penalty the loss may sink towards zero for ever."""
    least_value = 0 if objective.is_penalised else LEAST_VALUE * objective.null_model[1]
    return tol * max(point.value, least_value)


def has_vanished(objective: Objective, value: float) -> bool:
    """Whether the loss is so small that every row must be on its own class's side."""
    return not objective.is_penalised and value <= VANISHED_LOSS * objective.null_model[1]


def gap_bound(objective: Objective, point: Point, slopes: np.ndarray) -> float:
    """The most that coefficients with these steepest slopes can still gain, once the intercepts are right.

    An L2 penalty curves the objective at least so much; an L1 penalty confines the optimum to a ball.
    """
    bound = np.vdot(slopes, slopes) / (2 * objective.l2) if objective.l2 else np.inf
    if objective.l1:
        radius = (point.value + objective.l1_penalty(point.theta)) / objective.l1
        bound = min(bound, abs(slopes).max() * radius)
    return bound


def shows_separation(objective: Objective, theta: np.ndarray, step: np.ndarray) -> bool:
    """Judge a step that moves some log-odds a long way, and yet gains nothing.

    Either those rows are separated, or they hold a wild value, in which case the step is tiny on the
    scale of its column's usual values.
    """
    refuse_wild_values(objective)
    if objective.is_penalised:
        return False
    usual_reach = (abs(step[:, 1:]) * _column_sizes(objective.rows)[1]).max()
    return usual_reach > LEAST_USUAL_REACH * objective.reach(theta, step)


def refuse_wild_values(objective: Objective) -> None:
    """Two classes can work round any value. With more, a wild one asks for coefficients that differ by
    less than their own rounding.
    """
    if objective.shape[0] == 1:
        return
    norms, usual = _column_sizes(objective.rows)
    if (wild := norms > MOST_WILDNESS * usual).any():
        name = objective.rows.features.column_name(int(wild.argmax()))
        raise ValueError(
            f"Column {name!r} of X holds a value over {MOST_WILDNESS:.0e} times its usual size, which leaves "
            "float64 too few digits to find the optimum. Correct or clip it, or take logarithms."
        )


def column_norms(rows: AnyRows) -> np.ndarray:
    """With weights that average 1."""
    sums, squares = passes.column_moments(rows)
    return np.sqrt(squares[1:] / sums[0] * rows.features.n_rows)


def _column_sizes(rows: AnyRows) -> tuple[np.ndarray, np.ndarray]:
    """Each column's norm, and the size of its usual values."""
    norms = column_norms(rows)
    return norms, samples.glimpse(rows, lambda seen: columns.usual_sizes(seen.features.values, norms))
