"""Least squares on a tall table: one pass for the sums, and a second only where their condition asks."""

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model.least_squares.non_negative import keep_positive
from fastml.linear_model.least_squares.normal_equations import (
    SMALL_SIZE,
    Solution,
    keeps_residuals,
    solve,
    solve_quickly,
)
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.sums import Sums, measure, measure_exactly
from fastml.linear_model.least_squares.whole_numbers import solve_with_whole_relations
from fastml.linear_model.passes import own_threads

SMALL_WORK = 2e7  # rows × columns², up to which exact sums take under a millisecond


def find_solutions(
    rows: AnyRows, intercept: bool, alphas: set[float]
) -> tuple[Sums, dict[float, Solution], int]:
    """Solve under each penalty from the cheapest sums that are good enough. Also counts the passes."""
    features, size = rows.features, 1 + rows.features.n_columns
    is_small = size <= SMALL_SIZE and features.n_rows * size**2 <= SMALL_WORK
    try_quickly = not (is_small or features.is_sparse)
    if try_quickly:
        sums = measure(rows, intercept, penalty=min(alphas))
        solutions = {alpha: solution for alpha in alphas if (solution := solve_quickly(sums, alpha))}
        if len(solutions) == len(alphas) and (0 not in alphas or keeps_residuals(sums, solutions[0])):
            return sums, solutions, 1
        if alphas == {0} and not solutions and (solution := solve_with_whole_relations(rows, sums)):
            return sums, {0: solution}, 2
    sums = measure_exactly(rows, intercept, penalty=min(alphas))
    return sums, {alpha: solve(sums, alpha, own_threads(rows)) for alpha in alphas}, 1 + try_quickly


def fit_tall(rows: AnyRows, problem: Problem) -> Fit:
    return _assemble(problem, *find_solutions(rows, problem.intercept, set(problem.alphas.tolist())))


def fit_chunk(rows: AnyRows, problem: Problem, earlier: Sums | None) -> Fit | None:
    """The fit to these rows and the earlier ones, if any has weight. The one pass must be exact."""
    sums = measure_exactly(rows, problem.intercept, earlier, problem.alphas.min())
    if not sums.n_rows:
        return None
    solutions = {alpha: solve(sums, alpha, own_threads(rows)) for alpha in set(problem.alphas.tolist())}
    return _assemble(problem, sums, solutions, 1)


def _assemble(problem: Problem, sums: Sums, solutions: dict[float, Solution], n_passes: int) -> Fit:
    if problem.positive:
        solutions = {alpha: keep_positive(solution) for alpha, solution in solutions.items()}
    alphas = problem.alphas.tolist()
    theta = np.array([solutions[alpha].theta[target] for target, alpha in enumerate(alphas)])
    return Fit(theta, "cholesky", n_passes, rank=solutions[alphas[0]].rank, sums=sums)
