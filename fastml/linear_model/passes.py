"""Passes that all linear solvers ask for. Alongside X run the targets and the weights, in that order."""

import operator
from typing import Any, NoReturn

import numpy as np

from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.kernels.vector import doubled
from fastml.linear_model import blocks, grams
from fastml.linear_model.blocks import Gradient

DEFAULT_MAX_ITER = 10_000  # for every solver that iterates
SMALLEST_SQUARE = 1e-270  # whose rounding error can still be held


def refuse_extreme_values(features: Features) -> NoReturn:
    """Explain a pass whose result was not finite, or vanished."""
    features.require_finite()
    raise ValueError(
        "The input holds values too large or too small to square in float64. Rescale X, y or the weights."
    )


def require_finite(result: np.ndarray, features: Features) -> None:
    if not np.isfinite(result).all():
        refuse_extreme_values(features)


def require_in_range(gram: np.ndarray, features: Features, penalty: float = 0) -> None:
    """Check that no sum of squares is NaN, overflowed, or underflowed for a column that is not all zeros.

    A penalty is added to the squares of X's columns, and so makes up for any that vanish.
    """
    squares = gram.diagonal().copy()
    squares[1 : 1 + features.n_columns] += penalty
    require_finite(squares, features)
    if squares.min() < SMALLEST_SQUARE and gram[squares < SMALLEST_SQUARE].any():
        refuse_extreme_values(features)


def score_effort(features: Features, n_scores: int) -> float:
    """What a cell costs in a pass that finds scores. Efforts are measured, in nanoseconds of one core."""
    per_cell = (1.2 if features.is_sparse else 0.25) * (1 if n_scores == 1 else 1 + n_scores / 4)
    return per_cell + 2 * n_scores / features.cells_per_row


def gram_effort(features: Features, n_targets: int = 0) -> float:
    """What a cell costs in a pass that sums a Gram matrix."""
    size, per_product = features.cells_per_row + 1 + n_targets, 0.5 if features.is_sparse else 0.01
    return (per_product * size**2 + size / 4 + 2) / features.cells_per_row


def gradient(rows: Rows, theta: np.ndarray, target: int | None = 0) -> Gradient:
    """The summed loss at θ and its slopes. For numbers y, against the column `target`; None is all zeros."""
    prepared = blocks.prepare_theta(theta)

    def run(X: Any, y: np.ndarray, weights: np.ndarray | None) -> Gradient:
        if y.ndim == 2:
            y = np.zeros(len(y)) if target is None else np.ascontiguousarray(y[:, target])
        return blocks.gradient(X, y, weights, prepared)

    return rows.total(run, score_effort(rows.features, len(theta)), result_cells=theta.size)


def add_exactly(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Add two arrays that each stack a rounded value and what rounding left out."""
    return np.stack(doubled.add((total[0], total[1]), (part[0], part[1])))


def gram(rows: Rows, shift: np.ndarray, dtype: Any = np.float64, exact: bool = False) -> np.ndarray:
    """The weighted Gram matrix of (1, X, Y) − shift, as a stack of matrices that add up to it."""
    n_columns, size = rows.features.n_columns, len(shift)

    def run(X: Any, Y: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        return grams.grams(X, Y, None if weights is None else np.sqrt(weights)[None], shift, dtype, exact)

    effort = gram_effort(rows.features, size - n_columns - 1)
    if exact:
        sums = rows.total(run, 2 * effort, add_exactly, result_cells=4 * size**2)
    else:
        sums = rows.total(run, effort, operator.iadd, result_cells=size**2)
    return grams.unfold(sums, n_columns, size)


def row_gram(table: np.ndarray, rows: Rows) -> np.ndarray:
    """table @ table.T, for a dense copy that was made from `rows`."""
    turned = Rows(Features(table.T), (None, None), rows.threads)
    (matrix,) = gram(turned, np.zeros(1 + len(table)))
    require_in_range(matrix, rows.features)
    return matrix[1:, 1:]


def column_moments(rows: Rows) -> np.ndarray:
    """Σ w·a and Σ w·a² for a = (1, x), stacked."""

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return blocks.column_moments(X, np.ones((1, X.shape[0])) if weights is None else weights[None])

    features = rows.features
    moments = rows.total(run, 2 * score_effort(features, 1), operator.iadd, 2 * features.n_columns)
    require_finite(moments, features)
    return moments[:, 0]
