"""The passes that the linear solvers ask for. Alongside X run the targets and the weights, in that order."""

import operator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.kernels.vector import doubled
from fastml.linear_model import blocks
from fastml.linear_model.blocks import Gradient

GOLDEN_RATIO = (1 + 5**0.5) / 2
SAMPLED_RUN = 8  # adjacent rows share their cache lines in column-major order
CALL_CELLS = 2000  # setting up a kernel costs as much as a result of this size
CACHED_CELLS = 1 << 15
GLIMPSED_ROWS = 512
SMALLEST_SQUARE = 1e-270  # whose rounding error can still be held


def refuse_extreme_values(features: Features) -> NoReturn:
    """Explain a pass whose result was not finite, or vanished."""
    features.require_finite()
    raise ValueError(
        "The input holds values too large or too small to square in float64. Rescale X, y or the weights."
    )


def require_in_range(gram: np.ndarray, features: Features) -> None:
    """Check that no sum of squares is NaN, overflowed, or underflowed for a column that is not all zeros."""
    squares = gram.diagonal()
    if not squares.max() < np.inf or (
        squares.min() < SMALLEST_SQUARE and gram[squares < SMALLEST_SQUARE].any()
    ):
        refuse_extreme_values(features)


def score_effort(features: Features, n_scores: int) -> float:
    """What a cell costs in a pass that finds scores, in about nanoseconds of one core."""
    per_cell = (1.2 if features.is_sparse else 0.25) * (1 if n_scores == 1 else 1 + n_scores / 4)
    return per_cell + 2 * n_scores / features.cells_per_row


def gram_effort(features: Features, n_targets: int = 0) -> float:
    size = features.cells_per_row + 1 + n_targets
    return (size * size * (0.5 if features.is_sparse else 0.01) + size / 4 + 2) / features.cells_per_row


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
    n_columns = rows.features.n_columns

    def run(X: Any, Y: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        return blocks.grams(X, Y, None if weights is None else np.sqrt(weights)[None], shift, dtype, exact)

    effort = gram_effort(rows.features, len(shift) - n_columns - 1) * (1 + exact)
    sums = rows.total(
        run, effort, add_exactly if exact else operator.iadd, len(shift) ** 2 * (4 if exact else 1)
    )
    return blocks.unfold(sums, n_columns, len(shift))


def _probabilities(X: Any, theta: blocks.Coefficients) -> np.ndarray:
    """Shaped (classes, rows). A row whose score overflows counts as certain of nothing."""
    z, finite = blocks.scores(X, theta)
    chances = blocks.write_probabilities(z, np.empty((len(z), max(2, theta.n_scores)))).T.copy()
    return chances if finite else np.nan_to_num(chances)


def _curvatures(X: Any, weights: np.ndarray | None, theta: blocks.Coefficients) -> np.ndarray:
    """w·p(1 − p), shaped (scores, rows)."""
    chances = _probabilities(X, theta)
    curvatures = chances[:1] * chances[1:] if theta.n_scores == 1 else chances * (1 - chances)
    return curvatures if weights is None else curvatures * weights


@lru_cache(maxsize=4)
def _pair_batches(n_classes: int, batch_size: int) -> list[np.ndarray]:
    """The pairs of classes, so few at a time that their rows' weights stay in cache."""
    pairs = np.array(np.tril_indices(n_classes, -1))
    return [pairs[:, start : start + batch_size] for start in range(0, pairs.shape[1], batch_size)]


def pair_grams(rows: Rows, theta: np.ndarray, shift: np.ndarray, exact: bool = False) -> np.ndarray:
    """Σ w·pₖ·pₗ·aaᵀ with a = (1, x) − shift, for each pair of classes l < k in turn, as a stack like `gram`'s.

    The Hessian is made of these, and is free of cancellation that way.
    """
    prepared, n_classes, size = blocks.prepare_theta(theta), max(2, len(theta)), len(shift)
    n_pairs = n_classes * (n_classes - 1) // 2

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        roots = np.sqrt(_probabilities(X, prepared))
        weighted = roots if weights is None else roots * np.sqrt(weights)
        batches = _pair_batches(n_classes, 1 if exact else 1 + CACHED_CELLS // X.shape[0])
        parts = [blocks.grams(X, None, roots[later] * weighted[earlier], shift, exact=exact) for later, earlier in batches]
        return np.stack(parts, axis=1) if exact else np.concatenate(parts)[None]

    merge = add_exactly if exact else operator.iadd
    sums = rows.total(run, n_pairs * gram_effort(rows.features), merge, n_pairs * (size**2 + CALL_CELLS))
    return blocks.unfold(sums, size - 1, size)


def class_grams(rows: Rows, theta: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """An estimate of Σ w·pₖ(1 − pₖ)·aaᵀ for each class k: the blocks on the Hessian's diagonal.

    Most rows are nearly sure of most classes, so a row of little curvature stands in for several such.
    """
    prepared, size = blocks.prepare_theta(theta), len(shift)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        draws, parts = (1 + np.arange(X.shape[0])) * GOLDEN_RATIO % 1, []
        for curvatures in _curvatures(X, weights, prepared):
            least = curvatures.mean() / 2
            kept = np.flatnonzero(curvatures > draws * least)
            parts.append(
                blocks.grams(X[kept], None, np.sqrt(np.maximum(curvatures[kept], least))[None], shift)
            )
        return np.concatenate(parts)

    sums = rows.total(
        run, len(theta) * gram_effort(rows.features) / 2, operator.iadd, len(theta) * (size**2 + CALL_CELLS)
    )
    return blocks.unfold(sums, size - 1, size)


def column_moments(rows: Rows, theta: np.ndarray | None) -> np.ndarray:
    """Σ c·a and Σ c·a² for a = (1, x), shaped (2, scores, 1 + columns).

    c is the row's weight, times p(1 − p) for each score where there is a θ.
    """
    prepared = None if theta is None else blocks.prepare_theta(theta)
    n_scores = 1 if theta is None else len(theta)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if prepared is not None:
            return blocks.column_moments(X, _curvatures(X, weights, prepared))
        return blocks.column_moments(X, np.ones((1, X.shape[0])) if weights is None else weights[None])

    return rows.total(
        run, 2 * score_effort(rows.features, n_scores), operator.iadd, 2 * n_scores * rows.features.n_columns
    )


def reach(rows: Rows, theta: np.ndarray, step: np.ndarray) -> float:
    """The most that `step` changes any log-odds which have curvature at θ."""
    at, along = blocks.prepare_theta(theta), blocks.prepare_theta(step)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> float:
        chances, changes = _probabilities(X, at), blocks.scores(X, along)[0].T
        if changes.ndim == 1:
            curved = chances[0] * chances[1] > 0
        else:
            changes, curved = changes - np.einsum("kn,kn->n", chances, changes), chances > 0
        return np.abs(changes).max(initial=0, where=curved if weights is None else curved & (weights > 0))

    return rows.total(run, 2 * score_effort(rows.features, len(theta)), max)


def sample(rows: Rows, count: float) -> Rows:
    """About `count` rows of non-zero weight, spread over every block in a pattern with no period."""
    share = count / rows.features.n_rows

    def run(X: Any, y: np.ndarray | None, weights: np.ndarray | None) -> tuple:
        picked = np.arange(X.shape[0]) if share >= 1 else _spread_runs(X.shape[0], share)
        picked = picked if weights is None else picked[weights[picked] > 0]
        return tuple(None if part is None else part[picked] for part in (X, y, weights))

    tables, *alongside = zip(*rows.each(run, min(1, 4 * share)), strict=True)
    values = sparse.vstack(tables, "csr") if rows.features.is_sparse else np.concatenate(tables)
    joined = tuple(None if parts[0] is None else np.concatenate(parts) for parts in alongside)
    return replace(rows, features=Features(values, rows.features.names), alongside=joined)


def glimpse(rows: Rows) -> Rows:
    """Enough rows to tell where each column lies and how far it spreads."""
    whole = rows.features.n_rows <= GLIMPSED_ROWS and rows.alongside[1] is None
    return replace(rows, features=Features(rows.features.block())) if whole else sample(rows, GLIMPSED_ROWS)


@lru_cache(maxsize=4)  # blocks are nearly all of one size
def _spread_runs(n_rows: int, share: float) -> np.ndarray:
    strata = np.arange(max(1, round(n_rows * share / SAMPLED_RUN)))
    starts = (strata + strata * GOLDEN_RATIO % 1 * (1 - share)) * (n_rows / len(strata))
    picked = (starts.astype(np.intp)[:, None] + np.arange(SAMPLED_RUN)).ravel()
    return picked[picked < n_rows]


def exact_shift(values: Any) -> np.ndarray:
    """A value to subtract from each column, so that an offset costs no digits: its middle where the
    column stays within a factor of two, which makes the subtraction exact, and else zero.
    """
    if not values.shape[0]:
        return np.zeros(values.shape[1])
    low, high = values.min(axis=0), values.max(axis=0)
    if sparse.issparse(values):
        low, high = low.toarray(), high.toarray()
    middle = 0.5 * low + 0.5 * high
    return np.where(0.75 * high - 0.75 * low < 0.5 * abs(middle), middle, 0.0)
