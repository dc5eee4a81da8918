"""Least squares on a sparse table far wider than tall, by iterating on one multiplier for each row.

The coefficients are Xᵀv, so vectors are only as long as the rows are many. A pass over Xᵀ gives XXᵀv.
"""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy, dnrm2

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows, split_rows
from fastml.backends.threads import fold, run_each
from fastml.inputs import Features
from fastml.linear_model import blocks
from fastml.linear_model.least_squares.conjugate import System, conjugate_gradients
from fastml.linear_model.least_squares.problem import Fit, Problem

LEAST_COLUMNS, LEAST_COLUMNS_A_ROW = 1 << 15, 2  # narrower coefficients stay in cache
LEAST_PENALTY = 1e-8  # of the sum of all squares; under it the system may have no solution
MOST_TRIAL_STEPS = 60
LEAST_TOL, SLACK = 1e-12, 10  # by which the true residual may exceed tol
COLUMN_WORK = 2  # beside a cell's 1


def suits_dual(rows: Rows, problem: Problem) -> bool:
    features = rows.features
    is_wide = features.n_columns >= max(LEAST_COLUMNS, LEAST_COLUMNS_A_ROW * features.n_rows)
    return is_wide and features.is_sparse and features.n_cells > 0 and not problem.positive


class _Columns:
    """A copy of the columns that hold anything, as rows, in blocks of even work."""

    def __init__(self, rows: Rows) -> None:
        X, self.threads = rows.features.values.tocsc(), rows.threads
        self.used = np.flatnonzero(X.indptr[1:] != X.indptr[:-1])
        starts = np.append(X.indptr[self.used], X.indptr[-1])
        table = Features(sparse.csr_array((X.data, X.indices, starts), (len(self.used), X.shape[0])))
        work = starts + COLUMN_WORK * np.arange(len(starts))
        shares = split_rows(work[-1], 1, result_cells=X.shape[0])
        edges = np.unique([0, *work.searchsorted([share.stop for share in shares])])
        self.blocks = [table.block(slice(*ends)) for ends in pairwise(edges)]
        self.zeros = np.zeros(len(self.used))

    def _total(self, run: Callable[[Any], np.ndarray]) -> np.ndarray:
        return fold(run, self.blocks, operator.iadd, self.threads)

    def row_squares(self) -> np.ndarray:
        return self._total(lambda block: blocks.column_moments(block, np.ones((1, block.shape[0])))[1, 0, 1:])

    def times_gram(self, v: np.ndarray) -> np.ndarray:
        """XXᵀv."""
        theta = blocks.prepare(v, 0)
        return self._total(
            lambda block: blocks.gradient(block, self.zeros[: block.shape[0]], None, theta).slopes[0, 1:]
        )

    def combine(self, v: np.ndarray) -> np.ndarray:
        """Xᵀv, for the columns in use."""
        theta = blocks.prepare(v, 0)
        return np.concatenate(
            run_each(lambda block: blocks.scores(block, theta)[0], self.blocks, self.threads)
        )


@one_blas_thread()
def fit_in_dual(rows: Rows, problem: Problem, tol: float, max_iter: int) -> Fit | None:
    """Solves (AAᵀ + α)u = b, where A and b are X and y, centred and times the roots of the weights.

    None where that has no solution, or rounding has spoilt it.
    """
    (Y, weights), columns, tol = rows.alongside, _Columns(rows), max(tol, LEAST_TOL)
    assert Y is not None
    roots = np.ones(len(Y)) if weights is None else np.sqrt(weights)
    unit = problem.intercept * roots / dnrm2(roots)  # the direction that centring removes
    squares = roots**2 * columns.row_squares()
    if not 0 < squares.sum() < np.inf:
        return None

    def centre(u: np.ndarray) -> np.ndarray:
        return daxpy(unit, u.copy(), a=-(unit @ u))

    def times(alpha: float, u: np.ndarray) -> np.ndarray:
        return daxpy(u, centre(roots * columns.times_gram(roots * centre(u))), a=alpha)

    theta, most_steps = np.zeros((Y.shape[1], 1 + rows.features.n_columns)), 1
    for row, y, alpha in zip(theta, Y.T, problem.alphas, strict=True):
        is_sure = alpha >= LEAST_PENALTY * squares.sum()
        system = System(partial(times, alpha), 1 / (np.where(squares > 0, squares, squares.mean()) + alpha))
        right = centre(centre(roots * y))
        u, steps = conjugate_gradients(
            system, right, tol, max_iter if is_sure else min(max_iter, MOST_TRIAL_STEPS)
        )
        row[1:][columns.used] = columns.combine(roots * centre(u))
        errors = y - _predict(rows, row[1:])
        row[0] = problem.intercept * np.average(errors, weights=weights)
        if not (is_sure or dnrm2(roots * (errors - row[0]) - alpha * u) <= SLACK * tol * dnrm2(right)):
            return None
        most_steps = max(most_steps, steps)
    return Fit(theta, "sparse_cg", most_steps, converged=most_steps < max_iter)


def _predict(rows: Rows, coef: np.ndarray) -> np.ndarray:
    theta = blocks.prepare(coef, 0)
    return np.concatenate(rows.each(lambda X, *_: blocks.scores(X, theta)[0]))
