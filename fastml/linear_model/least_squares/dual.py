"""Ridge on a sparse table far wider than tall, by iterating on one multiplier for each row.

The coefficients are Xᵀv, so vectors are only as long as the rows are many. A pass over Xᵀ gives XXᵀv.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.linear_model import blocks, passes
from fastml.linear_model.least_squares.conjugate import System, conjugate_gradients
from fastml.linear_model.least_squares.problem import Fit, Problem

LEAST_COLUMNS, LEAST_COLUMNS_A_ROW = 1 << 15, 2  # narrower coefficients stay in cache
MOST_CONDITION = 1e8  # by a bound: the sum of all squares over the penalty
LEAST_TOL = 1e-14


def suits_dual(rows: Rows, problem: Problem) -> bool:
    features = rows.features
    if not features.is_sparse or problem.positive:
        return False
    if features.n_columns < max(LEAST_COLUMNS, LEAST_COLUMNS_A_ROW * features.n_rows):
        return False
    cells, weights = features.values.data, rows.alongside[1]
    squares = np.einsum("i,i", cells, cells, dtype=float) * (1 if weights is None else weights.max())
    return bool(0 < squares <= MOST_CONDITION * problem.alphas.min())


@one_blas_thread()
def fit_in_dual(rows: Rows, problem: Problem, tol: float, max_iter: int) -> Fit:
    """Solves (AAᵀ + α)u = b, where A and b are X and y, centred and times the roots of the weights."""
    X, (Y, weights) = rows.features.values, rows.alongside
    assert Y is not None
    roots = np.ones(len(Y)) if weights is None else np.sqrt(weights)
    unit = problem.intercept * roots / np.linalg.norm(roots)  # the direction that centring removes
    columns, table = _turn(X)
    turned = Rows(Features(table), (np.empty((len(columns), 0)), None), rows.threads)
    squares = roots**2 * passes.column_moments(turned)[1, 1:]

    def centre(u: np.ndarray) -> np.ndarray:
        return u - (unit @ u) * unit

    def times(alpha: float, u: np.ndarray) -> np.ndarray:
        slopes = passes.squared_gradient(turned, np.append(0, roots * centre(u))[None], [None]).slopes
        return centre(roots * slopes[0, 1:]) + alpha * u

    theta, most_steps = np.zeros((Y.shape[1], 1 + X.shape[1])), 1
    for row, y, alpha in zip(theta, Y.T, problem.alphas, strict=True):
        system = System(partial(times, alpha), 1 / (squares + alpha))
        u, steps = conjugate_gradients(system, centre(centre(roots * y)), max(tol, LEAST_TOL), max_iter)
        row[1:][columns] = _scores(turned, roots * centre(u))
        if problem.intercept:
            row[0] = np.average(y - _scores(rows, row[1:]), weights=weights)
        most_steps = max(most_steps, steps)
    return Fit(theta, "sparse_cg", most_steps, converged=most_steps < max_iter)


def _turn(X: Any) -> tuple[np.ndarray, Any]:
    """The columns that hold anything, and a copy of them as rows.

    They are ordered by length, so that the processor foresees where each of the many short ones ends.
    """
    lengths = np.bincount(X.indices, minlength=X.shape[1]).clip(max=255).astype(np.uint8)
    columns = np.argsort(lengths, kind="stable")[len(lengths) - np.count_nonzero(lengths) :]
    places = np.empty(X.shape[1], X.indices.dtype)
    places[columns] = np.arange(len(columns))
    return columns, sparse.csc_array(
        (X.data, places[X.indices], X.indptr), (len(columns), X.shape[0])
    ).tocsr()


def _scores(rows: Rows, coef: np.ndarray) -> np.ndarray:
    theta = blocks.prepare(coef, 0)
    return np.concatenate(rows.each(lambda X, *_: blocks.scores(X, theta)[0]))
