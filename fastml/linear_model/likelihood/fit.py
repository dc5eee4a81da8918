"""Maximum likelihood for logistic regression: sets up the objective, and reads off the model."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml.backends.blas import one_blas_thread
from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import columns
from fastml.linear_model.least_squares.normal_equations import shorten
from fastml.linear_model.least_squares.tall import find_solutions
from fastml.linear_model.likelihood import newton, routes
from fastml.linear_model.likelihood.inference import Evidence, weigh_evidence
from fastml.linear_model.likelihood.objective import Objective, count_scores
from fastml.linear_model.likelihood.stopping import Ending, Outcome, refuse_wild_values

MOST_SUMMARISED_COLUMNS = 1000
MOST_UNTHREADED_PARAMETERS = 16  # BLAS keeps so small a matrix on one thread unasked, and asking takes time
INFERENCE_TOL, MOST_POLISHING_STEPS = 1e-9, 100
WEIGHTLESS_LOG_ODDS = -1000  # of a class whose rows all have weight 0: its probability underflows to 0


class Problem(NamedTuple):
    class_totals: np.ndarray  # of the weights
    l2: float
    l1: float
    intercept: bool
    tol: float
    max_iter: int
    watch: Callable[[float], None] | None = None  # is told the mean loss after each step


class Fit(NamedTuple):
    theta: np.ndarray
    solver: str
    iterations: int
    ending: Ending
    evidence: Evidence | None = None
    loss_curve: list[float] | None = None


def maximise_likelihood(rows: AnyRows, problem: Problem, start: np.ndarray | None) -> Fit:
    n_parameters = count_scores(len(problem.class_totals)) * (1 + rows.features.n_columns)
    with one_blas_thread() if n_parameters > MOST_UNTHREADED_PARAMETERS else nullcontext():
        return _maximise(rows, problem, start)


def _maximise(rows: AnyRows, problem: Problem, start: np.ndarray | None) -> Fit:
    if problem.intercept and not problem.class_totals.all():
        return _fit_weighed_classes(rows, problem)
    n_columns = rows.features.n_columns
    shift, free = np.zeros(1 + n_columns), np.ones(1 + n_columns, bool)
    free[0] = problem.intercept
    if problem.intercept:
        glimpsed = columns.glimpse_ranges(rows)
        shift[1:] = glimpsed.exact_shift()
        if shift.any():  # the intercept does a constant column's work, and with no penalty
            free[1:] = ~columns.constant_columns(rows, glimpsed)
    objective = Objective(
        rows, shift, free, problem.class_totals, problem.l2, problem.l1, watch=problem.watch
    )

    if not objective.is_penalised and n_columns <= MOST_SUMMARISED_COLUMNS and routes.hessian_fits(objective):
        return _fit_with_evidence(objective, problem, start)
    guess = None if start is None else objective.adopt(start)
    outcome = _minimise(objective, guess, problem.tol, problem.max_iter)
    theta = objective.unshift(outcome.theta)
    if len(theta) > 1:  # under L1, undoing the shift leaves the intercepts a shared part
        theta[:, 0] -= theta[:, 0].mean()
    return Fit(theta, outcome.solver, outcome.iterations, outcome.ending)


def _fit_with_evidence(objective: Objective, problem: Problem, start: np.ndarray | None) -> Fit:
    """Sets redundant columns aside first, and ends on the Hessian of all rows, which a summary needs."""
    without_labels = objective.rows.with_alongside(lambda _, weights: (None, weights))
    sums, solutions, _ = find_solutions(without_labels, problem.intercept, {0})
    design = solutions[0]
    objective = replace(objective, free=design.triangle.diagonal() != 0)
    if not objective.free.any():
        return Fit(np.zeros(objective.shape), newton.NAME, 0, Ending.CONVERGED)
    if start is not None:  # fold each redundant column's coefficient into those that explain it
        start = objective.adopt(start - start[:, 1:][:, ~objective.free[1:]] @ design.null_space)

    tol = INFERENCE_TOL  # the last step squares it; any less drives separated terms into rounding
    outcome = _minimise(objective, start, tol, problem.max_iter)
    iterations = outcome.iterations
    if outcome.ending is Ending.CONVERGED:
        outcome = newton.newton(
            objective, objective, objective.evaluate(outcome.theta), tol, MOST_POLISHING_STEPS
        )
    theta = shorten(objective.unshift(outcome.theta), design.null_space)
    evidence = None
    if outcome.ending is not Ending.UNFINISHED:
        evidence = weigh_evidence(objective, outcome, theta, sums, design)
    return Fit(theta, outcome.solver, iterations, outcome.ending, evidence)


def _minimise(objective: Objective, guess: np.ndarray | None, tol: float, max_iter: int) -> Outcome:
    outcome = routes.minimise(objective, guess, tol, max_iter)
    if outcome.ending is Ending.UNFINISHED:
        refuse_wild_values(objective)
    return outcome


def _fit_weighed_classes(rows: AnyRows, problem: Problem) -> Fit:
    """A class with no weight has an intercept of −∞ at the optimum, so the others are fitted without it."""
    weighed = problem.class_totals > 0
    if weighed.sum() == 1:  # as when a bootstrap misses a rare class
        theta = np.zeros((count_scores(len(weighed)), 1 + rows.features.n_columns))
        theta[:, 0] = WEIGHTLESS_LOG_ODDS * (np.where(weighed[1], -1, 1) if len(theta) == 1 else ~weighed)
        rows.features.require_finite()
        return Fit(theta, newton.NAME, 0, Ending.CONVERGED)
    new_codes = (np.cumsum(weighed, dtype=np.int32) - 1).clip(0)
    is_binary = weighed.sum() == 2  # then two rows of θ share the log-odds, each half as long
    problem = problem._replace(class_totals=problem.class_totals[weighed], l2=problem.l2 / (1 + is_binary))
    fit = _maximise(rows.with_alongside(lambda codes, weights: (new_codes[codes], weights)), problem, None)
    theta = np.zeros((len(weighed), fit.theta.shape[1]))
    theta[weighed] = fit.theta * [[-0.5], [0.5]] if is_binary else fit.theta
    theta[~weighed, 0] = WEIGHTLESS_LOG_ODDS - abs(theta[:, 0]).max()
    return fit._replace(theta=theta, evidence=None)
