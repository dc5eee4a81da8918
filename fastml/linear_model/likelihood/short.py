"""Guesses for two classes and few rows, where the other solvers' steps would cost mostly Python.

A guess is usually the optimum itself. Nothing rests on that: it is judged like any other point.
"""

import numpy as np
from scipy.linalg.blas import dtrsv

from fastml.backends.rows import Rows
from fastml.kernels.linear.coordinates import VECTORS, Space, Terms, descend_coordinates
from fastml.kernels.tile import round_up
from fastml.linear_model import blocks
from fastml.linear_model.likelihood.curvature import Factor
from fastml.linear_model.likelihood.objective import Objective

NAME = "newton-cd"
MOST_ROWS, MOST_CELLS, MOST_DENSIFIED_CELLS = 400, 1 << 20, 1 << 16
MOST_STEPS, MOST_SWEEPS = 30, 300
# A step's gain over the objective, after which slopes are small enough for each penalty to prove the optimum.
L2_GOAL, L1_GOAL = 1e-11, 1e-15


def suits_guess(objective: Objective) -> bool:
    features = objective.rows.features
    if objective.shape[0] > 1 or not objective.is_penalised or not isinstance(objective.rows, Rows):
        return False
    most_cells = MOST_DENSIFIED_CELLS if features.is_sparse else MOST_CELLS
    return features.n_rows <= min(MOST_ROWS, most_cells / features.n_columns)


def guess_optimum(objective: Objective, max_iter: int) -> tuple[np.ndarray, int]:
    """θ, and the steps that it took."""
    assert isinstance(objective.rows, Rows)
    X, weights = objective.rows.features.block(), objective.rows.alongside[1]
    X = X if isinstance(X, np.ndarray) else X.toarray()
    weights = np.ones(len(X)) if weights is None else weights
    means = weights @ X * (objective.free[0] / objective.class_totals.sum())
    centred = X - means
    if not objective.is_all_free:
        centred[:, ~objective.free[1:]] = 0
    if objective.l1 or X.shape[1] < len(X):
        theta, steps = _descend(objective, centred, weights, max_iter)
    else:  # any L with LLᵀ = XXᵀ may stand in for X, as in `solve_in_row_space`
        if not np.isfinite((row_gram := centred @ centred.T).trace()):
            return objective.null_model[0], 0
        factor = Factor(row_gram)
        theta, steps = _descend(objective, factor.lower / factor.scales[:, None], weights, max_iter)
        multipliers = factor.scales * dtrsv(factor.lower, theta[1:], lower=True, trans=True)
        theta = np.append(theta[0], multipliers @ centred)
    theta[0] += theta[1:] @ (objective.shift[1:] - means)
    return theta[None], steps


def _descend(
    objective: Objective, X: np.ndarray, weights: np.ndarray, max_iter: int
) -> tuple[np.ndarray, int]:
    assert isinstance(objective.rows, Rows)
    n_rows, n_terms = len(X), 1 + X.shape[1]
    table = blocks.buffer((n_terms + len(Space._fields), round_up(n_rows, VECTORS * blocks.LANES)))
    lines, space, terms = (
        table[:n_terms],
        Space(*table[n_terms:]),
        Terms(*np.zeros((len(Terms._fields), n_terms))),
    )
    lines[0, :n_rows], lines[1:, :n_rows] = objective.free[0], X.T
    space.y[:n_rows], space.weights[:n_rows] = objective.rows.alongside[0], weights
    terms.l1[1:], terms.l2[1:], terms.theta[0] = objective.l1, objective.l2, objective.null_model[0][0, 0]
    goal, most_steps = L2_GOAL if objective.l2 else L1_GOAL, min(max_iter, MOST_STEPS)
    return terms.theta, descend_coordinates(lines, space, terms, goal, most_steps, MOST_SWEEPS * n_terms)
