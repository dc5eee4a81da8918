"""Least squares on a tall float32 table: sums in float32 take half the time, and refinement mends them."""

import numpy as np
from scipy.linalg import lapack

from fastml.backends.blas import one_blas_thread
from fastml.backends.chunked_rows import AnyRows
from fastml.backends.rows import Rows
from fastml.linear_model import passes, samples
from fastml.linear_model.least_squares.normal_equations import solve_quickly
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.sums import Sums, measure

# On anything smaller, float64 sums cost less than float32 sums and a second pass.
LEAST_COLUMNS, LEAST_ROWS_A_COLUMN, LEAST_WORK = 32, 100, 2e8
GOAL = 1e-6  # the error that may be left, relative to the coefficients' norm
MOST_REFINEMENTS = 2
MOST_VARIANCE_ERROR = 1e-3  # relatively. No pass mends the sums, from which standard errors come
SUMS_ERROR = 1e-6  # relatively, times the root of the number of rows
SAFE_INFLATION = 1e4  # of variances: too little for rounding to have caused the smallest eigenvalue


def suits_refinement(rows: AnyRows, problem: Problem) -> bool:
    features = rows.features
    if features.dtype != np.float32 or features.is_sparse or problem.positive or len(problem.alphas) > 1:
        return False
    n_rows, n_columns = features.n_rows, features.n_columns
    is_tall = n_rows >= LEAST_ROWS_A_COLUMN * n_columns
    return is_tall and n_columns >= LEAST_COLUMNS and n_rows * n_columns**2 >= LEAST_WORK


@one_blas_thread()
def fit_by_refinement(rows: AnyRows, problem: Problem) -> Fit | None:
    """None if the columns are too ill-conditioned for it."""
    alpha = problem.alphas[0]
    sums = measure(rows, problem.intercept, np.float32)
    solution = solve_quickly(sums, alpha) if np.isfinite(sums.gram).all() else None
    if solution is None:
        return None
    kept = slice(0 if problem.intercept else 1, sums.n_terms)
    inverse = np.zeros((sums.n_terms, sums.n_terms))  # of the triangle
    inverse[kept, kept] = lapack.dtrtri(solution.triangle[kept, kept])[0]
    norms, penalties = sums.norms()[: sums.n_terms], np.append(0, np.full(sums.n_terms - 1, alpha))
    inflation = np.square(inverse[1:] * norms[1:, None]).sum(axis=1)
    if inflation.sum() * SUMS_ERROR > MOST_VARIANCE_ERROR * np.sqrt(sums.n_rows):
        return None
    is_safe = inflation.sum() < SAFE_INFLATION
    if not (is_safe or _is_real(rows, inverse, inverse[1 + inflation.argmax()], norms[0] ** 2, penalties)):
        return None

    # Each change is to the next as the one before is to it. Before the first stands θ's share in the
    # weakest direction, where errors gather, taken at a third of its usual size.
    theta, last_change = solution.theta[0], 1 / (3 * np.sqrt(sums.n_terms))
    for n_passes in range(2, 2 + MOST_REFINEMENTS):
        loss, (slopes,) = passes.squared_gradient(rows, theta[None], [0])
        step = inverse @ (inverse.T @ (slopes + penalties * theta))
        theta = theta - step
        change = max(_relative_size(step, theta), _relative_size(step * norms, theta * norms))
        if not is_safe and change > MOST_VARIANCE_ERROR * last_change:
            return None
        if change * change / last_change <= GOAL:
            residual_squares = 2 * loss - (slopes - penalties * theta) @ step
            _agree_with(sums, theta, penalties * theta, residual_squares, kept)
            return Fit(theta[None], "cholesky", n_passes, rank=solution.rank, sums=sums)
        last_change = change
    return None


def _relative_size(step: np.ndarray, theta: np.ndarray) -> float:
    return float(np.linalg.norm(step[1:]) / np.linalg.norm(theta[1:]))


def _is_real(
    rows: AnyRows, inverse: np.ndarray, weakest: np.ndarray, total_weight: float, penalties: np.ndarray
) -> bool:
    """Rounding in float32 sums can make collinear columns look independent, so check on some rows."""
    direction, claimed_squares = inverse @ weakest, weakest @ weakest

    def mean_square(glimpse: Rows) -> float:
        weight = samples.total_weight(glimpse)
        return 2 * passes.squared_gradient(glimpse, direction[None], [None]).loss / weight if weight else 0

    return samples.glimpse(rows, mean_square) * total_weight + penalties @ direction**2 > claimed_squares / 2


def _agree_with(
    sums: Sums, theta: np.ndarray, pull: np.ndarray, residual_squares: float, kept: slice
) -> None:
    """Rewrite the sums that involve y to match a refined θ, since summaries and later chunks start there.

    `pull` is the penalty's slope at θ.
    """
    gram, shifted = sums.gram[0], theta.copy()
    shifted[0] += theta @ sums.shift[:-1] - sums.shift[-1]
    explained = gram[:-1, :-1] @ shifted
    gram[-1, kept] = gram[kept, -1] = (explained + pull)[kept]
    gram[-1, -1] = residual_squares + shifted @ (explained + 2 * pull)
