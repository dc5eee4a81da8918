"""Ways to divide slopes by curvature: by a whole matrix, by its diagonal, or by a block for each class."""

import numpy as np
from scipy.linalg import lapack
from scipy.linalg.blas import dtrsv

from fastml.linear_model.least_squares.normal_equations import diagonals, triangularise
from fastml.linear_model.likelihood import curvature_passes
from fastml.linear_model.likelihood.objective import Objective

LEAST_DAMPING = 1e-14  # just above the rounding error of a sum of squares
TINY = np.finfo(float).tiny
LEAST_PIVOT = 100 * LEAST_DAMPING
EXACT_RESOLUTION = 1e-11  # of columns, beyond which float64 scores and slopes are mostly rounding


class Factor:
    """The Cholesky factor of an equilibrated matrix, damped just enough to exist if it is singular."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal()
        self.scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        damping, failed = LEAST_DAMPING, True
        while failed:
            scaled = matrix * self.scales
            scaled *= self.scales[:, None]
            scaled.flat[:: len(scaled) + 1] = 1 + damping
            self.lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
            damping *= 30

    def is_nearly_singular(self) -> bool:
        """Whether rounding or damping may hide some direction's true curvature."""
        return self.lower.diagonal().min() ** 2 < LEAST_PIVOT

    def refactor(self, stack: np.ndarray) -> None:
        """Factor the same matrix, given to about 30 digits. A direction with no curvature gets plenty."""
        noise = EXACT_RESOLUTION / self.scales
        self.lower = (triangularise(stack, np.zeros(len(noise)), noise, len(noise)) * self.scales).T
        np.fill_diagonal(self.lower, np.where(self.lower.diagonal() > 0, self.lower.diagonal(), 1))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        halfway = dtrsv(self.lower, self.scales * vector, lower=True)
        return self.scales * dtrsv(self.lower, halfway, lower=True, trans=True)


class Diagonal:
    """The Hessian as it would be if the columns, once centred, were uncorrelated."""

    def __init__(self, objective: Objective, theta: np.ndarray) -> None:
        sums, squares = objective.scale * curvature_passes.curved_moments(
            objective.rows, objective.unshift(theta)
        )
        self.objective, self.totals = objective, np.where(sums[:, 0] > 0, sums[:, 0], np.inf)
        means = sums / self.totals[:, None]
        means[:, 0] = 0
        curvatures = np.maximum(squares - means * sums, LEAST_DAMPING * squares)
        curvatures[:, 1:] += objective.l2
        self.means = np.ascontiguousarray(means - objective.shift)
        self.inverses = np.ascontiguousarray(objective.free / np.where(curvatures > 0, curvatures, np.inf))

    def centre(self, slopes: np.ndarray) -> np.ndarray:
        """The slopes of the coefficients if the intercepts follow them."""
        return slopes - self.means * slopes[:, :1]

    def solve(self, slopes: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """`mask` marks the terms that may move."""
        inverses = self.inverses if mask is None else self.inverses * mask
        step = self.centre(slopes) * inverses
        mean_changes = np.vecdot(step, self.means)
        if self.objective.free[0]:
            step[:, 0] -= mean_changes
        else:  # nothing absorbs the means, so they add a matrix of rank one: Sherman and Morrison's formula
            spread = self.means * inverses
            shares = mean_changes / (1 / self.totals + np.vecdot(spread, self.means) + TINY)
            step -= shares[:, None] * spread
        return self.objective.balance(step)


def null_curvatures(objective: Objective) -> np.ndarray:
    """The curvature of each term when no row is more certain than any other."""
    inverses = Diagonal(objective, objective.null_model[0]).inverses
    return 1 / np.where(inverses > 0, inverses, np.inf)


class ClassBlocks:
    """The Hessian as it would be if the classes were independent."""

    def __init__(self, objective: Objective, theta: np.ndarray) -> None:
        grams = objective.scale * curvature_passes.class_grams(
            objective.rows, objective.unshift(theta), objective.shift
        )
        diagonals(grams)[:, 1:] += objective.l2
        free = objective.free
        self.objective = objective
        self.factors = [Factor(gram if free.all() else gram[np.ix_(free, free)]) for gram in grams]

    def solve(self, slopes: np.ndarray, _: None = None) -> np.ndarray:
        rows = self.objective.pick_free(slopes).reshape(len(slopes), -1)
        return self.objective.place_free(np.array(list(map(Factor.solve, self.factors, rows))))
