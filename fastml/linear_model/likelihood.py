"""Maximum likelihood for logistic regression: where to start, and which solver takes it from there."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.linear_model import least_squares, passes
from fastml.linear_model.inference import Evidence, weigh_evidence
from fastml.linear_model.newton import LEAST_SAMPLE_SHARE, newton
from fastml.linear_model.normal_equations import shorten
from fastml.linear_model.objective import Objective, Point
from fastml.linear_model.quasi_newton import quasi_newton
from fastml.linear_model.steps import Ending, Outcome

MOST_NEWTON_PARAMETERS = 4096  # a Hessian of 134 MB
MOST_SUMMARISED_COLUMNS = 1000
SAMPLED_ROWS_A_PARAMETER = 50
LEAST_SAMPLED_WORK = 1e6  # of a Hessian, below which a sample saves nothing
CHEAP_HESSIAN = 8  # in passes; a dearer one waits until L-BFGS has spent as much
SAMPLE_TOL, SAMPLE_MAX_ITER = 1e-2, 30
INFERENCE_TOL = 1e-9


class Problem(NamedTuple):
    class_totals: np.ndarray  # of the weights
    l2: float
    l1: float
    intercept: bool
    tol: float
    max_iter: int


class Fit(NamedTuple):
    theta: np.ndarray
    solver: str
    iterations: int
    ending: Ending
    evidence: Evidence | None = None


@one_blas_thread()
def maximise_likelihood(rows: Rows, problem: Problem, start: np.ndarray | None) -> Fit:
    n_terms = 1 + rows.features.n_columns
    shift, free = np.zeros(n_terms), np.ones(n_terms, bool)
    if problem.intercept:
        shift[1:] = passes.exact_shift(passes.glimpse(rows).features.values)
    free[0] = problem.intercept
    objective = Objective(rows, shift, free, problem.class_totals, problem.l2, problem.l1)
    if start is not None:
        start = objective.balance(np.column_stack([start[:, 0] + start @ shift, start[:, 1:]]) * free)

    few_columns = n_terms <= MOST_SUMMARISED_COLUMNS and _hessian_fits(objective)
    if objective.is_penalised or not few_columns:
        outcome, solver = _minimise(objective, start, problem.tol, problem.max_iter)
        return Fit(objective.unshift(outcome.theta), solver, outcome.iterations, outcome.ending)
    return _fit_unpenalised(objective, problem, start)


def _fit_unpenalised(objective: Objective, problem: Problem, start: np.ndarray | None) -> Fit:
    """Sets redundant columns aside first, and ends on the Hessian of all rows, which a summary needs."""
    columns = replace(objective.rows, alongside=(None, objective.rows.alongside[1]))
    sums, (solution,), _ = least_squares.find_solutions(columns, problem.intercept, [0])
    objective = replace(objective, free=solution.triangle.diagonal() != 0)
    if not objective.free.any():
        return Fit(np.zeros(objective.shape), "newton-cholesky", 0, Ending.CONVERGED)
    if start is not None:  # fold each redundant column's coefficient into those that explain it
        start = objective.unshift(start)
        start = start - start[:, 1:][:, ~objective.free[1:]] @ solution.null_space
        start[:, 0] += start @ objective.shift

    tol = min(problem.tol, INFERENCE_TOL)
    outcome, solver = _minimise(objective, start, tol, problem.max_iter)
    iterations, evidence = outcome.iterations, None
    if outcome.ending is not Ending.UNFINISHED:
        point = objective.evaluate(outcome.theta)
        polished = newton(objective, objective, point, tol, SAMPLE_MAX_ITER)
        if polished.ending is not Ending.UNFINISHED:
            outcome, evidence = polished, weigh_evidence(objective, polished, sums, solution)
    theta = shorten(objective.unshift(outcome.theta), solution.null_space)
    return Fit(theta, solver, iterations, outcome.ending, evidence)


def _hessian_fits(objective: Objective) -> bool:
    return objective.shape[0] * objective.shape[1] <= MOST_NEWTON_PARAMETERS


def _steering_sample(objective: Objective) -> Objective:
    """A sample with enough rows of even the rarest class, or else the objective itself."""
    totals, n_rows = objective.class_totals, objective.rows.features.n_rows
    wanted = (
        SAMPLED_ROWS_A_PARAMETER
        * objective.shape[0]
        * objective.shape[1]
        * totals.mean()
        / totals[totals > 0].min()
    )
    count = max(wanted, n_rows * LEAST_SAMPLE_SHARE, 2000)
    worthwhile = count <= n_rows / 4 and objective.hessian_cost() > LEAST_SAMPLED_WORK
    return objective.on_sample(count) if worthwhile else objective


def _first_point(objective: Objective, guess: np.ndarray | None) -> Point:
    """The guess, unless it is worse than no coefficients at all."""
    null_theta, null_value = objective.null_model
    point = objective.evaluate(null_theta if guess is None else guess)
    if guess is not None and not point.value <= null_value * (1 + 1e-9):
        point = objective.evaluate(null_theta)
    if not np.isfinite(point.slopes).all():
        passes.refuse_extreme_values(objective.rows.features)
    return point


def _minimise(
    objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int
) -> tuple[Outcome, str]:
    if not _hessian_fits(objective):
        return quasi_newton(objective, _first_point(objective, guess), tol, max_iter, certain=False), "lbfgs"

    steering = _steering_sample(objective)
    if guess is None and steering is not objective and max_iter:
        with suppress(ValueError):  # a bad cell is met again among all rows, where its place can be named
            guess = _minimise(steering, None, SAMPLE_TOL, SAMPLE_MAX_ITER)[0].theta
    point, spent = _first_point(objective, guess), 0
    budget = steering.hessian_cost() / objective.pass_cost()
    if budget > CHEAP_HESSIAN:
        outcome = quasi_newton(objective, point, tol, min(int(budget), max_iter // 2), certain=True)
        if outcome.ending is Ending.CONVERGED:
            return outcome, "lbfgs"
        point, spent = objective.evaluate(outcome.theta), outcome.iterations
    outcome = newton(objective, steering, point, tol, max_iter - spent)
    return outcome._replace(iterations=spent + outcome.iterations), "newton-cholesky"
