"""Passes that measure the curvature of the logistic loss at θ. Throughout, a = (1, x) − shift."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import blocks
from fastml.linear_model.grams import grams, unfold
from fastml.linear_model.passes import add_exactly, gram_effort, require_finite, score_effort
from fastml.linear_model.samples import GOLDEN_RATIO

CALL_CELLS = 2000  # setting up a kernel costs as much as a result of this size
CACHED_CELLS = 1 << 15


def _probabilities(X: Any, theta: blocks.Coefficients) -> np.ndarray:
    """Shaped (classes, rows). A row whose score overflows gets zeros, and so no curvature."""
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


def pair_grams(rows: AnyRows, theta: np.ndarray, shift: np.ndarray, exact: bool = False) -> np.ndarray:
    """Σ w·pₖ·pₗ·aaᵀ for each pair of classes l < k, shaped (1 or 2 parts that add up, pairs, terms, terms).

    The Hessian is made of these, and is free of cancellation that way.
    """
    prepared, n_classes, size = blocks.prepare_theta(theta), max(2, len(theta)), len(shift)
    n_pairs = n_classes * (n_classes - 1) // 2

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        roots, parts = np.sqrt(_probabilities(X, prepared)), []
        weighted = roots if weights is None else roots * np.sqrt(weights)
        for later, earlier in _pair_batches(n_classes, 1 if exact else 1 + CACHED_CELLS // X.shape[0]):
            parts.append(grams(X, None, roots[later] * weighted[earlier], shift, exact=exact))
        return np.stack(parts, axis=1) if exact else (np.concatenate(parts) if parts[1:] else parts[0])[None]

    merge = add_exactly if exact else operator.iadd
    sums = rows.total(run, n_pairs * gram_effort(rows.features), merge, n_pairs * (size**2 + CALL_CELLS))
    matrices = unfold(sums, size - 1, size)
    require_finite(matrices.diagonal(0, -2, -1), rows.features)
    return matrices


def class_grams(rows: AnyRows, theta: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """An estimate of Σ w·pₖ(1 − pₖ)·aaᵀ for each class k: the blocks on the Hessian's diagonal.

    Most rows are nearly sure of most classes, so one row of little curvature stands in for several.
    """
    prepared, size = blocks.prepare_theta(theta), len(shift)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        draws, parts = (1 + np.arange(X.shape[0])) * GOLDEN_RATIO % 1, []
        for curvatures in _curvatures(X, weights, prepared):
            little = curvatures.mean() / 2
            kept = np.flatnonzero(curvatures > draws * little)
            roots = np.sqrt(np.maximum(curvatures[kept], little))
            parts.append(grams(X[kept], None, roots[None], shift))
        return np.concatenate(parts)

    effort, result_cells = len(theta) * gram_effort(rows.features) / 2, len(theta) * (size**2 + CALL_CELLS)
    matrices = unfold(rows.total(run, effort, operator.iadd, result_cells), size - 1, size)
    require_finite(matrices, rows.features)
    return matrices


def curved_moments(rows: AnyRows, theta: np.ndarray) -> np.ndarray:
    """Σ c·(1, x) and Σ c·(1, x²) with c = w·p(1 − p), shaped (2, scores, terms)."""
    prepared = blocks.prepare_theta(theta)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return blocks.column_moments(X, _curvatures(X, weights, prepared))

    moments = rows.total(run, 2 * score_effort(rows.features, len(theta)), operator.iadd, 2 * theta.size)
    require_finite(moments, rows.features)
    return moments


def reach(rows: AnyRows, theta: np.ndarray, step: np.ndarray) -> float:
    """The most that `step` changes any log-odds which have curvature at θ."""
    at, along = blocks.prepare_theta(theta), blocks.prepare_theta(step)

    def run(X: Any, _: np.ndarray, weights: np.ndarray | None) -> float:
        chances, changes = _probabilities(X, at), blocks.scores(X, along)[0].T
        if changes.ndim == 1:
            curved = chances[0] * chances[1] > 0
        else:  # only a class's change relative to the others counts
            changes, curved = changes - np.einsum("kn,kn->n", chances, changes), chances > 0
        return np.abs(changes).max(initial=0, where=curved if weights is None else curved & (weights > 0))

    return rows.total(run, 2 * score_effort(rows.features, len(theta)), max)
