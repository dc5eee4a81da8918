"""Least squares on a dense table with more columns than rows, through the rows' own Gram matrix."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml.backends.background import interruptibly
from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.linear_model import passes, samples
from fastml.linear_model.least_squares.cholesky import factor
from fastml.linear_model.least_squares.non_negative import solve_non_negative
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.sums import column_noise


class _Centred(NamedTuple):
    """A copy of the rows, less their means and times the roots of their weights."""

    X: np.ndarray
    Y: np.ndarray
    x_means: np.ndarray
    y_means: np.ndarray
    roots: np.ndarray


def _centre(rows: Rows, intercept: bool) -> _Centred:
    copy = samples.copy_rows(rows, dtype=np.float64)
    if copy.features.n_rows < rows.features.n_rows:  # no pass will read the rows of weight 0
        rows.features.require_finite()
    X, (Y, weights) = copy.features.values, copy.alongside
    assert Y is not None
    shares = intercept * (np.ones(len(X)) if weights is None else weights) / samples.total_weight(copy)
    x_means, y_means = shares @ X, shares @ Y
    roots = np.ones((len(X), 1)) if weights is None else np.sqrt(weights)[:, None]
    X -= x_means
    leftover = shares @ X  # the means' own rounding would pass for one more direction
    X -= leftover
    x_means += leftover
    if weights is not None:
        X *= roots
    return _Centred(X, (Y - y_means) * roots, x_means, y_means, roots)


@one_blas_thread()
def fit_wide(rows: Rows, problem: Problem) -> Fit:
    """The copy that this works on is smaller than the columns' Gram matrix would be.

    Takes `positive` only without a penalty.
    """
    X, Y, x_means, y_means, roots = _centre(rows, problem.intercept)
    row_gram, weights_norm = passes.row_gram(X, rows), np.linalg.norm(roots)
    # Centring leaves the rows one short of independent. No target has a part in the missing direction.
    missing = problem.intercept * roots / weights_norm
    filled = row_gram + row_gram.diagonal().mean() * (missing @ missing.T)

    theta, rank, solver = np.empty((Y.shape[1], 1 + X.shape[1])), len(X) - problem.intercept, "cholesky"
    for alpha in set(problem.alphas.tolist()):
        chosen = problem.alphas == alpha
        targets = Y[:, chosen]
        if cholesky := factor(filled + alpha * np.eye(len(X))):
            coef = cholesky.solve(cholesky.solve_transposed(targets)).T @ X
        elif alpha:
            left, singular, right = _decompose(X)
            coef, solver = targets.T @ left * (singular / (singular**2 + alpha)) @ right, "svd"
        else:
            noise = column_noise(
                np.linalg.norm(X, axis=0), weights_norm * abs(x_means), rows.features.rounding
            )
            (coef, rank), solver = _shortest_solution(X, targets, noise), "svd"
        theta[chosen, 1:] = solve_non_negative(X, targets) if problem.positive else coef
    theta[:, 0] = y_means - theta[:, 1:] @ x_means
    return Fit(theta, solver, rank=rank, row_gram=row_gram)


def _decompose(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thin SVD. NumPy's releases the GIL, and is faster on the tall form."""
    right, singular, left = interruptibly(lambda: np.linalg.svd(X.T, full_matrices=False))
    return left.T, singular, right.T


def _shortest_solution(X: np.ndarray, Y: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, int]:
    """The rank is judged with each column in units of its own noise; length is in the user's units."""
    left, singular, right = _decompose(X / np.where(noise > 0, noise, 1))
    # The spectral norm of a matrix of independent errors whose columns have unit norm.
    kept = singular > 1 + np.sqrt(X.shape[1] / len(X))
    if not kept.any():
        return np.zeros((Y.shape[1], X.shape[1])), 0
    order = np.argsort(-noise)  # QR keeps the digits of small rows if they come last
    basis, upper = interruptibly(lambda: np.linalg.qr((right[kept] * noise)[:, order].T))
    coordinates = linalg.solve_triangular(upper, (Y.T @ left[:, kept] / singular[kept]).T, "T")
    coef = np.empty((Y.shape[1], X.shape[1]))
    coef[:, order] = (basis @ coordinates).T
    return coef, int(kept.sum())
