"""Least squares on a dense table with more columns than rows, through the rows' own Gram matrix."""

import numpy as np
from scipy import linalg

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.linear_model import passes
from fastml.linear_model.least_squares import Fit, Problem
from fastml.linear_model.normal_equations import EXACT_SUMS_NOISE, invert_cholesky, solve_non_negative


@one_blas_thread()
def fit_wide(rows: Rows, problem: Problem) -> Fit:
    """Works on a copy of the rows, which is smaller than their columns' Gram matrix would be.

    Takes `positive` only without a penalty.
    """
    copy = passes.sample(rows, rows.features.n_rows)
    if copy.features.n_rows < rows.features.n_rows:
        rows.features.require_finite()
    X, (Y, weights) = copy.features.values.astype(np.float64, copy=False), copy.alongside
    assert Y is not None
    weights = np.ones(len(X)) if weights is None else weights
    roots = np.sqrt(weights)[:, None]
    x_mean, y_mean = (weights @ table * (problem.intercept / weights.sum()) for table in (X, Y))
    X -= x_mean
    X *= roots
    Y = (Y - y_mean) * roots

    turned = Rows(Features(X.T), (None, None), rows.threads)
    gram = passes.gram(turned, np.zeros(1 + len(X)))[0]
    passes.require_in_range(gram, rows.features)
    row_gram = gram[1:, 1:]
    # Centring leaves the rows one short of independent. No target has a part in the missing direction.
    filled = row_gram + problem.intercept * row_gram.trace() / len(X) / weights.sum() * (roots @ roots.T)

    theta, rank, solver = np.empty((Y.shape[1], 1 + X.shape[1])), len(X) - problem.intercept, "cholesky"
    for alpha in set(problem.alphas.tolist()):
        chosen = problem.alphas == alpha
        if factors := invert_cholesky(filled + alpha * np.eye(len(X))):
            coef = (Y[:, chosen].T @ factors[1]) @ factors[1].T @ X
        elif alpha:
            left, singular, right = linalg.svd(X, full_matrices=False, check_finite=False)
            coef, solver = Y[:, chosen].T @ left * (singular / (singular**2 + alpha)) @ right, "svd"
        else:
            norms, rounding = np.linalg.norm(X, axis=0), np.finfo(rows.features.dtype).eps / 2
            noise = (rounding + EXACT_SUMS_NOISE) * norms + rounding * np.sqrt(weights.sum()) * abs(x_mean)
            (coef, rank), solver = _shortest_solution(X, Y[:, chosen], noise), "svd"
        theta[chosen, 1:] = solve_non_negative(X, Y[:, chosen]) if problem.positive else coef
    theta[:, 0] = y_mean - theta[:, 1:] @ x_mean
    return Fit(theta, solver, rank=rank, row_gram=row_gram)


def _shortest_solution(X: np.ndarray, Y: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, int]:
    """The rank is judged with each column in units of its own noise; length is in the user's units."""
    left, singular, right = linalg.svd(X / np.where(noise > 0, noise, 1), full_matrices=False, check_finite=False)
    # The spectral norm of a matrix of independent errors whose columns have unit norm.
    kept = singular > 1 + np.sqrt(X.shape[1] / len(X))
    if not kept.any():
        return np.zeros((Y.shape[1], X.shape[1])), 0
    order = np.argsort(-noise)  # QR keeps the digits of small rows if they come last
    basis, upper = linalg.qr((right[kept] * noise)[:, order].T, mode="economic")
    coef = np.empty((Y.shape[1], X.shape[1]))
    coef[:, order] = (basis @ linalg.solve_triangular(upper, (Y.T @ left[:, kept] / singular[kept]).T, "T")).T
    return coef, int(kept.sum())
