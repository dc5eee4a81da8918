"""Smaller problems with the same optimum, for tables with many columns on which L-BFGS is slow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.linear_model import passes, samples
from fastml.linear_model.likelihood import newton
from fastml.linear_model.likelihood.curvature import Factor
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.stopping import Ending, Outcome

Minimiser = Callable[[Objective, np.ndarray | None, float, int], Outcome]  # takes a guess, tol and max_iter
Reduction = Callable[[Objective, float, int], Outcome]

FIRST_WORKING_COLUMNS = 64
MOST_WORKING_PARAMETERS = 2048
MOST_ROUGH_ROUNDS = 30
ROUGH_SHARE = 0.02  # of the columns in use: while more are being added, a round takes one step
AGREEMENT = 0.1  # of tol, between the values that the two problems give a solution


def solve_in_row_space(minimise: Minimiser, objective: Objective, tol: float, max_iter: int) -> Outcome:
    """Without an L1 penalty the best coefficients are a combination of the rows.

    So X may give way to any L with LLᵀ = XXᵀ, which has only as many columns as rows.
    """
    assert isinstance(objective.rows, Rows)
    copy = samples.copy_rows(objective.rows, dtype=np.float64)
    X, n_rows = copy.features.values, copy.features.n_rows
    means = X.mean(axis=0) * objective.free[0]
    X -= means
    X[:, ~objective.free[1:]] = 0
    factor = Factor(passes.row_gram(X, objective.rows))
    lower = factor.lower / factor.scales[:, None]
    rows = replace(copy, features=Features(np.ascontiguousarray(lower)))
    free = np.append(objective.free[0], np.ones(n_rows, bool))
    reduced = replace(objective, rows=rows, shift=np.zeros(1 + n_rows), free=free)

    outcome = minimise(reduced, None, tol, max_iter)
    coef = linalg.solve_triangular(lower, outcome.theta[:, 1:].T, "T", lower=True).T @ X
    theta = np.column_stack([outcome.theta[:, 0] + coef @ (objective.shift[1:] - means), coef])
    value = objective.evaluate(theta).value
    agrees = not objective.is_penalised or abs(value - outcome.value) <= AGREEMENT * tol * value
    ending = outcome.ending if agrees else Ending.UNFINISHED
    return Outcome(theta, value, outcome.iterations, ending, outcome.solver)


def solve_on_working_sets(objective: Objective, tol: float, max_iter: int) -> Outcome:
    """An L1 penalty leaves most columns out. Solve on a few, and add those whose slopes call for it.

    Unfinished if the columns in use grow too many.
    """
    point, iterations = objective.evaluate(objective.null_model[0]), 0
    passes.require_finite(point.slopes, objective.rows.features)
    working, is_rough = np.arange(objective.shape[1]) == 0, True
    while iterations < max_iter:
        in_use = abs(point.theta).max(axis=0) > 0
        if is_rough and in_use[1:].any():  # once steps are exact the set only grows, so that the search ends
            working[1:] = in_use[1:]
        pulls = abs(objective.steepest_slopes(point)).max(axis=0)
        wanted, n_used = np.flatnonzero((pulls > 0) & ~working), int(in_use.sum())
        if not len(wanted) and not (is_rough and iterations):
            return Outcome(point.theta, point.value, iterations, Ending.CONVERGED, newton.NAME)
        is_rough = is_rough and len(wanted) > ROUGH_SHARE * n_used and iterations < MOST_ROUGH_ROUNDS
        working[wanted[np.argsort(-pulls[wanted])[: max(FIRST_WORKING_COLUMNS, n_used)]]] = True
        terms = np.flatnonzero(working)
        if len(terms) * len(point.theta) > MOST_WORKING_PARAMETERS:
            break

        rows = samples.some_columns(objective.rows, terms[1:] - 1)
        reduced = replace(objective, rows=rows, shift=objective.shift[terms], free=objective.free[terms])
        start = Point(point.theta[:, terms], point.value, point.slopes[:, terms])
        outcome = newton.newton(reduced, reduced, start, tol, 1 if is_rough else max_iter - iterations)
        theta = np.zeros(objective.shape)
        theta[:, terms] = outcome.theta
        point, iterations = objective.evaluate(theta), iterations + outcome.iterations
        if not is_rough and outcome.ending is not Ending.CONVERGED:
            break
    return Outcome(point.theta, point.value, iterations, Ending.UNFINISHED, newton.NAME)
