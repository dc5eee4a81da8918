"""Least squares on a sparse table far wider than tall, by iterating on one multiplier for each row.

The coefficients are Xᵀv, so vectors are only as long as the rows are many.
"""

import operator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import daxpy, dnrm2

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows, split_rows
from fastml.backends.threads import fold
from fastml.inputs import Features
from fastml.linear_model import blocks, passes
from fastml.linear_model.least_squares.conjugate import System, conjugate_gradients
from fastml.linear_model.least_squares.problem import Fit, Problem

LEAST_COLUMNS, LEAST_COLUMNS_A_ROW = 1 << 15, 2
LEAST_PENALTY = 1e-8  # of the sum of all squares; under it the system may have no solution
MOST_TRIAL_STEPS = 60
LEAST_TOL, SLACK = 1e-12, 10  # by which the true residual may exceed tol
MOST_CACHED_COLUMNS = 1 << 18
COLUMN_WORK = 2  # beside a cell's 1


def suits_dual(rows: Rows, problem: Problem) -> bool:
    features = rows.features
    is_wide = features.n_columns >= max(LEAST_COLUMNS, LEAST_COLUMNS_A_ROW * features.n_rows)
    return is_wide and features.is_sparse and features.n_cells > 0 and not problem.positive


class _Products:
    """Products with X as it lies."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.effort = rows, passes.score_effort(rows.features, 1)

    def times(self, coef: np.ndarray) -> np.ndarray:
        out, theta = np.empty(self.rows.features.n_rows), blocks.prepare(coef, 0)
        replace(self.rows, alongside=(out,)).total(
            lambda X, part: blocks.write_scores(X, theta, part), self.effort
        )
        return out

    def combine_rows(self, v: np.ndarray) -> np.ndarray:
        """Xᵀv."""
        rows = replace(self.rows, alongside=(v,))
        return rows.total(blocks.combine_rows, self.effort, operator.iadd, rows.features.n_columns)

    def times_gram(self, v: np.ndarray) -> np.ndarray:
        """XXᵀv."""
        return self.times(self.combine_rows(v))


class _TurnedProducts(_Products):
    """Where Xᵀv would not stay in cache, XXᵀv is one pass over a copy of Xᵀ, cut into blocks of even work."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        X = rows.features.values.tocsc()
        starts = np.append(0, X.indptr[1:][X.indptr[1:] != X.indptr[:-1]]).astype(X.indptr.dtype)
        table = Features(sparse.csr_array((X.data, X.indices, starts), (len(starts) - 1, X.shape[0])))
        work = starts + COLUMN_WORK * np.arange(len(starts))
        shares = split_rows(work[-1], 1, result_cells=X.shape[0])
        edges = np.unique([0, *work.searchsorted([share.stop for share in shares])])
        self.blocks = [table.block(slice(*ends)) for ends in pairwise(edges)]
        self.zeros = np.zeros(len(starts))

    def times_gram(self, v: np.ndarray) -> np.ndarray:
        theta = blocks.prepare(v, 0)

        def run(block: Any) -> np.ndarray:
            return blocks.gradient(block, self.zeros[: block.shape[0]], None, theta).slopes[0, 1:]

        return fold(run, self.blocks, operator.iadd, self.rows.threads)


def _row_squares(X: Any) -> np.ndarray:
    squares, is_used = np.zeros(X.shape[0]), X.indptr[1:] != X.indptr[:-1]
    squares[is_used] = np.add.reduceat(np.square(X.data, dtype=float), X.indptr[:-1][is_used])
    return squares


@one_blas_thread()
def fit_in_dual(rows: Rows, problem: Problem, tol: float, max_iter: int) -> Fit | None:
    """Solves (AAᵀ + α)u = b, where A and b are X and y, centred and times the roots of the weights.

    None where that has no solution, or rounding has spoilt it.
    """
    (Y, weights), features, tol = rows.alongside, rows.features, max(tol, LEAST_TOL)
    assert Y is not None
    roots = np.ones(len(Y)) if weights is None else np.sqrt(weights)
    unit = problem.intercept * roots / dnrm2(roots)  # the direction that centring removes
    squares = roots**2 * _row_squares(features.values)
    if not 0 < squares.sum() < np.inf:
        return None
    X = (_Products if features.n_columns <= MOST_CACHED_COLUMNS else _TurnedProducts)(rows)

    def centre(u: np.ndarray) -> np.ndarray:
        return daxpy(unit, u.copy(), a=-(unit @ u))

    def times(alpha: float, u: np.ndarray) -> np.ndarray:
        return daxpy(u, centre(roots * X.times_gram(roots * centre(u))), a=alpha)

    theta, most_steps = np.zeros((Y.shape[1], 1 + features.n_columns)), 1
    for row, y, alpha in zip(theta, Y.T, problem.alphas, strict=True):
        is_sure = alpha >= LEAST_PENALTY * squares.sum()
        system = System(partial(times, alpha), 1 / (np.where(squares > 0, squares, squares.mean()) + alpha))
        right = centre(centre(roots * y))
        u, steps = conjugate_gradients(
            system, right, tol, max_iter if is_sure else min(max_iter, MOST_TRIAL_STEPS)
        )
        row[1:] = X.combine_rows(roots * centre(u))
        errors = y - X.times(row[1:])
        row[0] = problem.intercept * np.average(errors, weights=weights)
        if not (is_sure or dnrm2(roots * (errors - row[0]) - alpha * u) <= SLACK * tol * dnrm2(right)):
            return None
        most_steps = max(most_steps, steps)
    return Fit(theta, "sparse_cg", most_steps, converged=most_steps < max_iter)
