"""Passes that all linear solvers ask for. Alongside X run the targets and the weights, in that order."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from fastml.backends.chunked_rows import AnyFeatures, AnyRows, in_task
from fastml.backends.rows import Rows
from fastml.backends.threads import run_each
from fastml.inputs import Features
from fastml.kernels.vector import doubled
from fastml.linear_model import blocks, grams
from fastml.linear_model.blocks import Gradient

Result = TypeVar("Result")

DEFAULT_MAX_ITER = 10_000  # for every solver that iterates
LEAST_BANDED_SIZE = 900  # from which threads share one Gram matrix, since one each would crowd the cache
SMALLEST_SQUARE = 1e-270  # whose rounding error can still be held


def refuse_extreme_values(features: AnyFeatures) -> NoReturn:
    """Explain a pass whose result was not finite, or vanished."""
    features.require_finite()
    raise ValueError(
        "The input holds values too large or too small to square in float64. Rescale X, y or the weights."
    )


def require_finite(result: np.ndarray, features: AnyFeatures) -> None:
    if not np.isfinite(result).all():
        refuse_extreme_values(features)


def require_in_range(gram: np.ndarray, features: AnyFeatures, penalty: float = 0) -> None:
    """Check that no sum of squares is NaN, overflowed, or underflowed for a column that is not all zeros.

    A penalty is added to the squares of X's columns, and so makes up for any that vanish.
    """
    squares = gram.diagonal().copy()
    squares[1 : 1 + features.n_columns] += penalty
    require_finite(squares, features)
    if squares.min() < SMALLEST_SQUARE and gram[squares < SMALLEST_SQUARE].any():
        refuse_extreme_values(features)


def score_effort(features: AnyFeatures, n_scores: int) -> float:
    """What a cell costs in a pass that finds scores. Efforts are measured, in nanoseconds of one core."""
    per_cell = (1.2 if features.is_sparse else 0.25) * (1 if n_scores == 1 else 1 + n_scores / 4)
    return per_cell + 2 * n_scores / features.cells_per_row


def gram_effort(features: AnyFeatures, n_targets: int = 0) -> float:
    """What a cell costs in a pass that sums a Gram matrix."""
    size, per_product = features.cells_per_row + 1 + n_targets, 0.5 if features.is_sparse else 0.01
    return (per_product * size**2 + size / 4 + 2) / features.cells_per_row


def own_threads(rows: AnyRows) -> int:
    """For a solver's work between passes. A table in chunks leaves the cores to its workers."""
    return rows.threads if isinstance(rows, Rows) else 1


def over_chunks(
    rows: AnyRows, task: Callable[[Rows], Result], merge: Callable[[Result, Result], Result]
) -> Result:
    """Merge the results of a task that takes a whole chunk. A table in memory is one chunk."""
    if isinstance(rows, Rows):
        return task(rows)
    return rows.chunks.total(lambda chunk: task(in_task(chunk)), merge)


def gradient(rows: AnyRows, theta: np.ndarray) -> Gradient:
    """The summed logistic or softmax loss at θ, and its slopes."""
    run = partial(blocks.gradient, theta=blocks.prepare_theta(theta))
    return rows.total(run, score_effort(rows.features, len(theta)), result_cells=theta.size)


def squared_gradient(rows: AnyRows, theta: np.ndarray, targets: Sequence[int | None]) -> Gradient:
    """Half the summed squared error, and its slopes. Each row of θ has a column of y; None is all zeros."""
    prepared = [blocks.prepare_theta(row[None]) for row in theta]

    def run(X: Any, Y: np.ndarray, weights: np.ndarray | None) -> Gradient:
        columns = (np.zeros(len(Y)) if k is None else np.ascontiguousarray(Y[:, k]) for k in targets)
        parts = [blocks.gradient(X, y, weights, row) for y, row in zip(columns, prepared, strict=True)]
        if len(parts) == 1:
            return parts[0]
        return Gradient(sum(part.loss for part in parts), np.vstack([part.slopes for part in parts]))

    return rows.total(run, len(theta) * score_effort(rows.features, 1), result_cells=theta.size)


def add_exactly(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Add two arrays that each stack a rounded value and what rounding left out."""
    return np.stack(doubled.add((total[0], total[1]), (part[0], part[1])))


def _roots(weights: np.ndarray | None) -> np.ndarray | None:
    return None if weights is None else np.sqrt(weights)[None]


def gram(rows: Rows, shift: np.ndarray, dtype: Any = np.float64, exact: bool = False) -> np.ndarray:
    """The weighted Gram matrix of (1, X, Y) − shift, as a stack of matrices that add up to it."""
    n_columns, size = rows.features.n_columns, len(shift)

    effort = (1 + exact) * gram_effort(rows.features, size - n_columns - 1)

    def run(X: Any, Y: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        return grams.grams(X, Y, _roots(weights), shift, dtype, exact)

    def run_in_bands(X: Any, Y: np.ndarray | None, weights: np.ndarray | None) -> None:
        add_band = partial(grams.add_grams, X, Y, _roots(weights), shift, dtype, exact, sums)
        run_each(add_band, grams.bands(size, rows.threads), rows.threads)

    if size >= LEAST_BANDED_SIZE and not rows.features.is_sparse:
        sums = grams.new_sums(1 + exact, size, dtype)
        replace(rows, threads=1).each(run_in_bands, effort)
    else:
        merge = add_exactly if exact else operator.iadd
        sums = rows.total(run, effort, merge, result_cells=(4 if exact else 1) * size**2)
    return grams.unfold(sums, n_columns, size)


def row_gram(table: np.ndarray, rows: Rows) -> np.ndarray:
    """table @ table.T, for a dense copy that was made from `rows`."""
    turned = Rows(Features(table.T), (None, None), rows.threads)
    (matrix,) = gram(turned, np.zeros(1 + len(table)))
    require_in_range(matrix, rows.features)
    return matrix[1:, 1:]


def column_moments(rows: AnyRows) -> np.ndarray:
    """Σ w·a and Σ w·a² for a = (1, x), stacked."""

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return blocks.column_moments(X, np.ones((1, X.shape[0])) if weights is None else weights[None])

    features = rows.features
    moments = rows.total(run, 2 * score_effort(features, 1), operator.iadd, 2 * features.n_columns)
    require_finite(moments, features)
    return moments[:, 0]
