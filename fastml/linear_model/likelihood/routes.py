"""Which solver minimises a logistic objective, and from where.

The rule throughout: a cheap method runs first, and gives way once it has cost as much as a sure one would.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from fastml.backends.rows import Rows
from fastml.linear_model import passes
from fastml.linear_model.likelihood import short
from fastml.linear_model.likelihood.curvature import Diagonal
from fastml.linear_model.likelihood.newton import SAMPLE_SHARE, TIGHT_TOL, newton
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.quasi_newton import is_proved, quasi_newton
from fastml.linear_model.likelihood.reductions import Reduction, solve_in_row_space, solve_on_working_sets
from fastml.linear_model.likelihood.stopping import Ending, Outcome

MOST_NEWTON_PARAMETERS = 4096  # a Hessian of 134 MB
LEAST_SAMPLED_ROWS_A_PARAMETER = 15
# A sample stops growing once it is ample by both measures, and never passes the most.
AMPLE_SAMPLED_CELLS, AMPLE_MARGIN, MOST_SAMPLED_CELLS = 1 << 22, 4, 1 << 24
LEAST_SAMPLED_COST = 1e6  # of a Hessian, below which a sample saves nothing
SAMPLE_TOL, SAMPLE_MAX_ITER = 1e-2, 30
LEAST_BUDGET = 8  # in passes: fewer steps of L-BFGS are not worth starting
LEAST_REDUCED_COLUMNS = 500
ROW_SPACE_BUDGET, WORKING_SET_BUDGET = 60, 200  # in passes
SHORT_TABLE = 200  # rows² over columns, under which a working set's Hessians cost less than L-BFGS's passes


def hessian_fits(objective: Objective) -> bool:
    return objective.n_parameters <= MOST_NEWTON_PARAMETERS


def minimise(objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int) -> Outcome:
    if guess is not None or tol < TIGHT_TOL or not short.suits_guess(objective):
        return _minimise_by_shape(objective, guess, tol, max_iter)
    guess, steps = short.guess_optimum(objective, max_iter)
    point = _first_point(objective, guess)
    first = Outcome(point.theta, point.value, steps, Ending.CONVERGED, short.NAME)
    objective.report(point)
    if is_proved(objective, point, objective.steepest_slopes(point), Diagonal(objective, point.theta), tol):
        return first
    return _minimise_by_shape(objective, point.theta, tol, max_iter - steps).after(first)


def _minimise_by_shape(objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int) -> Outcome:
    features = objective.rows.features
    has_many_columns = features.n_columns >= LEAST_REDUCED_COLUMNS
    if has_many_columns and objective.l1:
        is_short = (features.n_rows * objective.shape[0]) ** 2 <= SHORT_TABLE * features.cells_per_row
        budget = 0 if is_short and guess is None else WORKING_SET_BUDGET
        return _reduce_if_slow(objective, guess, tol, max_iter, solve_on_working_sets, budget)
    is_wide = 2 * features.n_rows <= features.n_columns and not features.is_sparse
    may_copy = has_many_columns and is_wide and isinstance(objective.rows, Rows)
    if may_copy and (objective.is_penalised or objective.free[1:].all()):
        reduce = partial(solve_in_row_space, _minimise_whole)
        return _reduce_if_slow(objective, guess, tol, max_iter, reduce, ROW_SPACE_BUDGET)
    return _minimise_whole(objective, guess, tol, max_iter)


def _reduce_if_slow(
    objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int, reduce: Reduction, budget: int
) -> Outcome:
    """L-BFGS; then, if that is slow, a smaller problem with the same optimum; failing that, the whole."""
    if not budget:
        first = Outcome(*objective.null_model, 0, Ending.UNFINISHED, "lbfgs")
    else:
        first = quasi_newton(
            objective, _first_point(objective, guess), tol, min(budget, max_iter), certain=True
        )
    if first.ending is Ending.CONVERGED or first.iterations >= max_iter:
        return first
    second = reduce(objective, tol, max_iter - first.iterations).after(first)
    if second.ending is not Ending.UNFINISHED:
        return second
    guess = min(first, second, key=lambda outcome: outcome.value).theta
    return _minimise_whole(objective, guess, tol, max(0, max_iter - second.iterations)).after(second)


def _minimise_whole(objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int) -> Outcome:
    if not hessian_fits(objective):
        return quasi_newton(objective, _first_point(objective, guess), tol, max_iter, certain=False)

    steering = _steering_sample(objective)
    if guess is None and steering is not objective and max_iter:
        with suppress(ValueError):  # a bad cell is met again among all rows, where its place can be named
            guess = steering.run_beside_rows(_guess)
    point = _first_point(objective, guess)
    budget = min(int(steering.hessian_cost() / objective.pass_cost()), max_iter // 2)
    if budget < LEAST_BUDGET or not objective.is_penalised:  # only a penalty can vouch for L-BFGS
        return newton(objective, steering, point, tol, max_iter)
    first = quasi_newton(objective, point, tol, budget, certain=True)
    if first.ending is Ending.CONVERGED:
        return first
    return newton(
        objective, steering, objective.evaluate(first.theta), tol, max_iter - first.iterations
    ).after(first)


def _guess(sample: Objective) -> np.ndarray:
    return _minimise_whole(sample, None, SAMPLE_TOL, SAMPLE_MAX_ITER).theta


def _steering_sample(objective: Objective) -> Objective:
    """A sample, if it would have enough rows of even the rarest class; or else the objective itself."""
    totals, features = objective.class_totals, objective.rows.features
    most = min(SAMPLE_SHARE * features.n_rows, MOST_SAMPLED_CELLS / features.cells_per_row)
    needed = LEAST_SAMPLED_ROWS_A_PARAMETER * objective.n_parameters
    if most < needed or objective.hessian_cost() < LEAST_SAMPLED_COST:
        return objective
    needed *= totals.mean() / totals[totals > 0].min()
    ample = max(AMPLE_SAMPLED_CELLS / features.cells_per_row, AMPLE_MARGIN * needed)
    return objective.on_sample(min(most, ample)) if most >= needed else objective


def _first_point(objective: Objective, guess: np.ndarray | None) -> Point:
    """The guess, unless it is worse than no coefficients at all."""
    null_theta, null_value = objective.null_model
    point = objective.evaluate(null_theta if guess is None else guess)
    if guess is not None and not point.value <= null_value:
        point = objective.evaluate(null_theta)
    passes.require_finite(point.slopes, objective.rows.features)
    return point
