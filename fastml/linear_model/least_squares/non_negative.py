"""Least squares with no negative coefficient."""

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import lapack

from fastml.backends.background import interruptibly
from fastml.backends.blas import one_blas_thread
from fastml.linear_model.least_squares.normal_equations import Solution

MOST_UNBROKEN_WORK = 1e9  # for SciPy's solver, which does not answer Ctrl-C
MOST_STEPS_A_COLUMN = 100
ROUNDING = 1e-14
MOST_GUESSES, DAMPING = 12, 1e-12
LEAST_FIRST_PIVOT = 1e-7
BY_COLUMN = {"which": "col", "check_finite": False}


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
    return np.array([_solve_in_one_call(table, y, most_steps) for y in targets.T]) / norms


def _solve_in_one_call(table: np.ndarray, y: np.ndarray, most_steps: int) -> np.ndarray:
    """SciPy's answer is checked, since on a table with many zeros it is not always the best."""
    values = optimize.nnls(table, y, maxiter=most_steps)[0]
    pulls = (y - table @ values) @ table
    is_best = np.where(values > 0, abs(pulls), pulls).max() <= 1e-12 * (np.linalg.norm(y) + values.sum())
    return values if is_best else _grow_support(table, y, most_steps)


def _guess_support(table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Swap all the columns of the wrong sign at once. That is quick and usually right, but not sure."""
    if len(table) < table.shape[1]:
        return np.empty(0, int)
    gram, right = interruptibly(lambda: table.T @ table), y @ table
    used = right > 0
    for _ in range(MOST_GUESSES):
        values, inner = np.zeros(len(right)), gram[np.ix_(used, used)] + DAMPING * np.eye(used.sum())
        values[used] = np.linalg.solve(inner, right[used])
        wanted = np.where(used, values > 0, right - gram @ values > DAMPING * np.linalg.norm(y))
        if (wanted == used).all():
            break
        used = wanted
    return np.flatnonzero(values > 0)


class _Support:
    """Independent columns in use, their QR factors, and coefficients for them that are not negative."""

    def __init__(self, table: np.ndarray, y: np.ndarray, columns: np.ndarray) -> None:
        self.table, self.y, self.columns, self.values = table, y, columns, np.ones(len(columns))
        factors = interruptibly(lambda: linalg.qr(table[:, columns], check_finite=False))
        self.basis, self.upper = map(np.asfortranarray, factors)
        for place in np.flatnonzero(abs(self.upper.diagonal()) < LEAST_FIRST_PIVOT)[::-1]:
            self._drop(place)
        self._settle()

    def pulls(self) -> np.ndarray:
        """How fast each column would lower the residual."""
        unused = self.basis[:, len(self.columns) :]
        pulls = unused @ (self.y @ unused) @ self.table
        pulls[self.columns] = 0
        return pulls

    def add(self, column: int) -> bool:
        """False if the column proves to be of no use, its pull being only rounding."""
        last, cells = len(self.columns), self.table[:, column].copy()
        self.basis, self.upper = linalg.qr_insert(
            self.basis, self.upper, cells, last, overwrite_qru=True, **BY_COLUMN
        )
        self.columns, self.values = np.append(self.columns, column), np.append(self.values, 0)
        pivot = self.upper[last, last]
        is_useful = bool(abs(pivot) > ROUNDING and self.y @ self.basis[:, last] / pivot > 0)
        if is_useful:
            self._settle()
        else:
            self._drop(last)
        return is_useful

    def _drop(self, place: int) -> None:
        self.columns, self.values = np.delete(self.columns, place), np.delete(self.values, place)
        self.basis, self.upper = linalg.qr_delete(
            self.basis, self.upper, place, overwrite_qr=True, **BY_COLUMN
        )

    def _settle(self) -> None:
        """Go towards the best coefficients as far as signs allow, dropping each that reaches zero."""
        while size := len(self.columns):
            now, best = self.values, lapack.dtrtrs(self.upper, self.y @ self.basis[:, :size])[0]
            if (best > 0).all():
                self.values = best
                return
            lengths = np.divide(now, now - best, out=np.zeros(size), where=now > best)
            first = int(np.where(best > 0, np.inf, lengths).argmin())
            self.values = (now + lengths[first] * (best - now)).clip(0)
            self._drop(first)


def _grow_support(table: np.ndarray, y: np.ndarray, most_steps: int) -> np.ndarray:
    """Lawson and Hanson's method, on columns of unit norm."""
    support, is_useless = _Support(table, y, _guess_support(table, y)), np.zeros(table.shape[1], bool)
    for _ in range(most_steps):
        pulls = np.where(is_useless, 0, support.pulls())
        column = int(pulls.argmax())
        if pulls[column] <= ROUNDING * np.linalg.norm(y):
            return np.bincount(support.columns, support.values, len(pulls))
        if support.add(column):
            is_useless[:] = False
        else:
            is_useless[column] = True
    raise ValueError(
        "The non-negative solver did not settle. Add a small penalty, or leave out positive=True."
    )
