"""Least squares without a Gram matrix, for sparse tables with many columns. Each step is one pass."""

from functools import partial

import numpy as np
from scipy import optimize

from fastml.backends.blas import one_blas_thread
from fastml.backends.chunked_rows import AnyRows
from fastml.backends.rows import Rows, add_results
from fastml.linear_model import columns, passes
from fastml.linear_model.least_squares.conjugate import System, conjugate_gradients
from fastml.linear_model.least_squares.problem import Fit, Problem

ROUNDING = 1e-14  # of a long sum, relatively
SLIGHT_PENALTY = 1e-4  # of a usual column's sum of squares
UNEVEN_SQUARES = 8  # the largest column's over a usual one's, beyond which preconditioning is worth a proof
LEAST_TRIAL_STEPS = 40
MOST_STRAY = 1e-6  # the share of the coefficients that may lie outside the span of the rows


class _Centred:
    """The problem over coefficients alone, with the intercept always at its best."""

    def __init__(self, rows: AnyRows, intercept: bool) -> None:
        sums, squares = passes.column_moments(rows)
        self.rows, self.inverse_weight = rows, intercept / sums[0]
        self.means = sums[1:] * self.inverse_weight
        self.squares = np.maximum(squares[1:] - self.means * sums[1:], ROUNDING * squares[1:])
        # Beside an intercept, a constant column's slope is only rounding, which steps would chase.
        self.varies = ~columns.constant_columns(rows, columns.glimpse_ranges(rows)) if intercept else True

    def gradient(self, coef: np.ndarray, level: float, target: int | None) -> tuple[float, np.ndarray]:
        """The loss and slopes of the model that predicts `level` at the columns' means."""
        loss, (slopes,) = passes.squared_gradient(
            self.rows, np.append(level - self.means @ coef, coef)[None], [target]
        )
        return loss, (slopes[1:] - self.means * slopes[0]) * self.varies

    def best_levels(self) -> np.ndarray:
        """The second round makes a constant target's exact; steps would chase its rounding."""

        def add_gaps(levels: np.ndarray | float, chunk: Rows) -> np.ndarray:
            Y, weights = chunk.alongside
            assert Y is not None
            return (Y - levels).sum(axis=0) if weights is None else weights @ (Y - levels)

        rough = passes.over_chunks(self.rows, partial(add_gaps, 0.0), add_results) * self.inverse_weight
        return (
            rough + passes.over_chunks(self.rows, partial(add_gaps, rough), add_results) * self.inverse_weight
        )

    def scales(self, alpha: float) -> np.ndarray:
        """Factors that give each column, with its penalty, unit norm."""
        squares = self.squares + alpha
        return 1 / np.sqrt(np.where(squares > 0, squares, np.inf))


@one_blas_thread()
def fit_iteratively(rows: AnyRows, problem: Problem, tol: float, max_iter: int) -> Fit:
    centred = _Centred(rows, problem.intercept)
    solve, name = (_bounded, "lbfgs") if problem.positive else (_unbounded, "sparse_cg")
    theta, most_steps = np.empty((len(problem.alphas), 1 + rows.features.n_columns)), 0
    for target, (alpha, level) in enumerate(zip(problem.alphas, centred.best_levels(), strict=True)):
        coef, steps = solve(centred, target, level, alpha, tol, max_iter)
        theta[target] = np.append(level - centred.means @ coef, coef)
        most_steps = max(most_steps, steps)
    return Fit(theta, name, max(1, most_steps), converged=most_steps < max_iter)


def _unbounded(
    centred: _Centred, target: int, level: float, alpha: float, tol: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """Stops when the slopes of the equilibrated columns have shrunk by `tol`.

    Preconditioned steps leave the span of the rows, and only a penalty brings them back to the shortest
    solution. Where it is too slight for that, they count only if they prove to have stayed in that span.
    """

    def times(direction: np.ndarray) -> np.ndarray:
        return centred.gradient(direction, 0, None)[1] + alpha * direction

    scales, squares, tol = centred.scales(alpha), centred.squares[centred.squares > 0], max(tol, ROUNDING)
    system, right = (
        System(times, scales**2, scales),
        -centred.gradient(np.zeros(len(scales)), level, target)[1],
    )
    n_loose = np.count_nonzero(alpha <= SLIGHT_PENALTY * squares)  # columns that hardly feel the penalty
    if not n_loose or 2 * n_loose < min(len(squares), centred.rows.features.n_rows):
        return conjugate_gradients(system, right, tol, max_iter)
    is_tall, trial = len(squares) < centred.rows.features.n_rows, None
    if is_tall and squares.max() > UNEVEN_SQUARES * np.median(squares):
        # Plain steps would be slower by about the ratio of the columns' norms.
        budget = int(min(max_iter, max(LEAST_TRIAL_STEPS, np.sqrt(squares.max() / squares.min()))))
        coef, steps = conjugate_gradients(system, right, tol, budget)
        if steps < budget and _is_in_span(centred, trial := coef, scales, 2 * steps):
            return coef, steps
    coef, steps = conjugate_gradients(system._replace(preconditioner=1), right, tol, max_iter)
    return trial if steps == max_iter and trial is not None else coef, steps  # at least the trial fits best


def _is_in_span(centred: _Centred, coef: np.ndarray, scales: np.ndarray, max_iter: int) -> bool:
    """Whether XᵀXz = coef has a solution."""
    system = System(lambda direction: centred.gradient(direction, 0, None)[1], scales**2)
    return conjugate_gradients(system, coef, MOST_STRAY, max_iter)[1] < max_iter


def _bounded(
    centred: _Centred, target: int, level: float, alpha: float, tol: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """L-BFGS-B on equilibrated columns and target, with no coefficient below zero."""
    unit = centred.gradient(np.zeros(len(centred.means)), level, target)[0] or 1
    scales = centred.scales(alpha) * np.sqrt(unit)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        coef = scaled * scales
        loss, slopes = centred.gradient(coef, level, target)
        return (loss + alpha / 2 * coef @ coef) / unit, (slopes + alpha * coef) * scales / unit

    options = {"ftol": 0, "gtol": tol, "maxiter": max_iter, "maxfun": 20 * max_iter}
    result = optimize.minimize(
        objective,
        np.zeros(len(scales)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(0),
        options=options,
    )
    return result.x * scales, result.nit
