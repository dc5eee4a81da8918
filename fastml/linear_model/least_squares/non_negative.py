"""Least squares with no negative coefficient."""

import numpy as np
from scipy import linalg, optimize

from fastml.backends.blas import one_blas_thread
from fastml.linear_model.least_squares.normal_equations import Solution

MOST_UNBROKEN_WORK = 1e9  # for SciPy's solver, which does not answer Ctrl-C
MOST_STEPS_A_COLUMN = 100
ROUNDING = 1e-14


def keep_positive(solution: Solution) -> Solution:
    """The best solution with no negative coefficient."""
    triangle, size = solution.triangle, len(solution.triangle)
    theta = np.zeros_like(solution.theta)
    theta[:, 1:] = solve_non_negative(triangle[1:, 1:size], triangle[1:, size:])
    if triangle[0, 0]:
        theta[:, 0] = (triangle[0, size:] - (theta * triangle[0, :size]).sum(axis=1)) / triangle[0, 0]
    return solution._replace(theta=theta)


@one_blas_thread()
def solve_non_negative(table: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients ≥ 0 that bring `table` nearest to each column of `targets`."""
    norms = np.linalg.norm(table, axis=0)
    norms[norms == 0] = 1
    table, most_steps = table / norms, MOST_STEPS_A_COLUMN * len(norms)
    if table.size * min(table.shape) > MOST_UNBROKEN_WORK:
        return np.array([_grow_support(table, y, most_steps) for y in targets.T]) / norms
    return np.array([optimize.nnls(table, y, maxiter=most_steps)[0] for y in targets.T]) / norms


def _grow_support(table: np.ndarray, y: np.ndarray, most_steps: int) -> np.ndarray:
    """Lawson and Hanson's method on columns of unit norm. QR holds the columns in use, in their order."""
    n_rows, n_columns = table.shape
    basis, upper = np.eye(n_rows, order="F"), np.empty((n_rows, 0), order="F")
    support, values, is_tried = np.empty(0, int), np.empty(0), np.zeros(n_columns, bool)
    in_place = {"which": "col", "check_finite": False}

    def best_values() -> np.ndarray:
        size = len(support)
        return linalg.solve_triangular(upper[:size], y @ basis[:, :size], check_finite=False)

    for _ in range(most_steps):
        unused = basis[:, len(support) :]
        pulls = np.where(is_tried, 0, unused @ (y @ unused) @ table)
        pulls[support] = 0
        column, size = pulls.argmax(), len(support)
        if pulls[column] <= ROUNDING * np.linalg.norm(y):
            return np.bincount(support, values, n_columns)
        basis, upper = linalg.qr_insert(
            basis, upper, table[:, column].copy(), size, overwrite_qru=True, **in_place
        )
        support, values = np.append(support, column), np.append(values, 0)
        is_useful = abs(upper[size, size]) > ROUNDING and y @ basis[:, size] / upper[size, size] > 0
        is_tried[:], is_tried[column] = is_tried & (not is_useful), not is_useful
        best = best_values() if is_useful else values
        while (best <= 0).any():  # go as far towards the best as signs allow, and drop what reaches zero
            lengths = np.divide(values, values - best, out=np.zeros(len(best)), where=values > best)
            first = np.where(best <= 0, lengths, np.inf).argmin()
            values = np.delete(values + lengths[first] * (best - values), first).clip(0)
            support = np.delete(support, first)
            basis, upper = linalg.qr_delete(basis, upper, first, overwrite_qr=True, **in_place)
            best = best_values()
        values = best
    raise ValueError(
        "The non-negative solver did not settle. Add a small penalty, or leave out positive=True."
    )
