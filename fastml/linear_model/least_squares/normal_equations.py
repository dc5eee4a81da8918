"""Least squares from a Gram matrix: quickly where that is safe, and to about 30 digits where it is not."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml.backends.blas import one_blas_thread
from fastml.backends.threads import run_each
from fastml.kernels.linear.elimination import Elimination, eliminate
from fastml.kernels.team import new_team
from fastml.kernels.tile import round_up
from fastml.kernels.vector import doubled
from fastml.linear_model.blocks import LANES, buffer, new_panel
from fastml.linear_model.least_squares.cholesky import MOST_AMPLIFICATION, factor
from fastml.linear_model.least_squares.sums import Sums, widen

LEAST_RESIDUAL = 1e-11  # of a target's sum of squares
SMALL_SIZE = 128  # up to this many columns, exact elimination takes under a millisecond
CELLS_ELIMINATED_AT_ONCE = 1 << 26
ROWS_A_THREAD = 250


class Solution(NamedTuple):
    theta: np.ndarray  # (targets, terms)
    triangle: np.ndarray  # R in (1, X, Y) = QR, down to the last term; a redundant term's row is zero
    residual_squares: np.ndarray
    null_space: np.ndarray  # a row for each redundant column: a change to θ that changes no prediction

    @property
    def rank(self) -> int:
        """Of X, centred if there is an intercept."""
        return len(self.triangle) - 1 - len(self.null_space)


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view of each matrix's diagonal, which can be written to."""
    return np.einsum("...ii->...i", matrices)


def solve(sums: Sums, alpha: float, threads: int = 1) -> Solution:
    quick = solve_quickly(sums, alpha) if sums.n_terms > SMALL_SIZE else None
    return quick if quick and keeps_residuals(sums, quick) else solve_exactly(sums, alpha, threads)


def keeps_residuals(sums: Sums, quick: Solution) -> bool:
    """They are a difference of sums, so a very close fit leaves them, and standard errors, no digits."""
    return bool((quick.residual_squares >= LEAST_RESIDUAL * sums.gram[0].diagonal()[sums.n_terms :]).all())


@one_blas_thread()
def solve_quickly(sums: Sums, alpha: float) -> Solution | None:
    """By Cholesky's method in float64. None where a column may be redundant, or too few digits are left."""
    gram, size = sums.gram[0], sums.n_terms
    terms = slice(0 if sums.intercept else 1, size)
    matrix = gram[terms, terms].copy()
    diagonals(matrix)[1 - size :] += alpha
    norms = np.sqrt(matrix.diagonal())
    cholesky = factor(matrix)
    # This bounds the test of `eliminate`, for all columns at once.
    if cholesky is None or sums.noise()[terms] @ np.sqrt(cholesky.variances) >= 1:
        return None

    triangle, theta = np.zeros((size, len(gram))), np.zeros((len(gram) - size, size))
    triangle[terms, terms] = cholesky.upper
    if sums.n_targets:
        triangle[terms, size:] = cholesky.solve_transposed(gram[terms, size:])
        theta[:, terms] = cholesky.solve(triangle[terms, size:]).T
    # Errors are even across equilibrated columns, so they can swamp a small column's small coefficient.
    equilibrated_norms = np.linalg.norm(theta[:, terms] * norms, axis=1)
    errors = np.sqrt(cholesky.condition * cholesky.variances[1 - size :].sum()) * equilibrated_norms
    if (errors > MOST_AMPLIFICATION * np.linalg.norm(theta[:, 1:], axis=1)).any():
        return None

    residual_squares = gram.diagonal()[size:] - np.square(triangle[:, size:]).sum(axis=0)
    theta[:, 0] += sums.shift[size:] - theta @ sums.shift[:size]
    triangle[0] += triangle[0, 0] * sums.shift
    return Solution(theta, triangle, residual_squares.clip(0), np.empty((0, size)))


def triangularise(
    stack: np.ndarray, shift: np.ndarray, noise: np.ndarray, n_pivots: int, threads: int = 1
) -> np.ndarray:
    """Run `eliminate` on the stack, in slices short enough for Ctrl-C. Returns the Cholesky factor's rows."""
    size, sums = len(shift), stack
    if size > SMALL_SIZE:  # then it pays to start each row on a cache line
        sums = new_panel(2 * size, size).reshape(2, size, -1)[:, :, :size]
        sums[:] = stack
    work = Elimination(sums, shift, noise, np.zeros((n_pivots, size)), buffer((2, round_up(size, LANES))))
    step, threads = max(1, CELLS_ELIMINATED_AT_ONCE // size**2), min(threads, 1 + size // ROWS_A_THREAD)
    for start in range(0, n_pivots, step):
        join = partial(eliminate, work, start, min(start + step, n_pivots), new_team(threads + 1))
        run_each(join, range(threads), threads)
    stack[:] = sums
    return work.triangle


def solve_exactly(sums: Sums, alpha: float, threads: int = 1) -> Solution:
    """By elimination in doubled precision. Of several solutions, the one with the shortest coefficients."""
    size, noise, work = sums.n_terms, sums.noise(), widen(sums.gram)
    if alpha:
        diagonal = diagonals(work)[:, 1:size]
        diagonal[:] = doubled.add((diagonal[0], diagonal[1]), (alpha, 0.0))
    if not sums.intercept:
        work[:, 0, 0] = 0
    triangle = triangularise(work, sums.shift, noise, size, threads)

    theta, residual_squares = work[0, :size, size:].T.copy(), np.maximum(work[0].diagonal()[size:], 0)
    if triangle.diagonal()[1:].all():
        return Solution(theta, triangle, residual_squares, np.empty((0, size)))
    null_space = _null_space(np.triu(work[0, :size, :size], 1), triangle, noise)
    return Solution(shorten(theta, null_space), triangle, residual_squares, null_space)


def _null_space(coefficients: np.ndarray, triangle: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each redundant column less the earlier ones that explain it, without the terms that only fit noise."""
    redundant = 1 + np.flatnonzero(triangle.diagonal()[1:] == 0)
    null_space = -coefficients[:, redundant].T
    explicable = (abs(null_space) * noise).sum(axis=1) + noise[redundant]
    spreads = np.linalg.norm(triangle[1:, : len(noise)], axis=0)
    spurious = abs(null_space) * spreads <= explicable[:, None] / np.sqrt(len(noise))
    spurious[:, 0] = False
    if triangle[0, 0]:  # the intercept takes over the means of those terms
        null_space[:, 0] += (null_space * spurious * triangle[0, : len(noise)]).sum(axis=1) / triangle[0, 0]
    null_space[spurious] = 0
    null_space[np.arange(len(redundant)), redundant] = 1
    return null_space


def shorten(theta: np.ndarray, null_space: np.ndarray) -> np.ndarray:
    """Move each row of θ within the null space until its coefficients, intercept aside, are shortest."""
    if not len(null_space):
        return theta
    with one_blas_thread():
        basis, upper = linalg.qr(null_space[:, 1:].T, mode="economic")
        return theta - linalg.solve_triangular(upper, (theta[:, 1:] @ basis).T).T @ null_space
