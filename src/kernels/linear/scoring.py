"""Scores of a fitted model, and the probabilities and classes that follow from them."""

from typing import Any

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.elementary import sigmoid
from fastml.kernels.linear.losses import ClassSpace, exponentiate
from fastml.kernels.linear.products import find_class_scores, find_scores, rows_at_once
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import load, load_clipped, store, store_clipped, total, where, width, zeros


@kernel
def write_scores(
    X: Any, coef: np.ndarray, intercepts: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> bool:
    """out[k] = X·coef[k] + intercepts[k]. Returns whether all are finite. `scores` is scratch."""
    vector = check = zeros(np.float64)
    n_rows, depth = out.shape[1], rows_at_once(X, scores)
    for k in range(len(out)):
        for start in range(0, n_rows, depth):
            stop = min(start + depth, n_rows)
            find_scores(X, start, stop, coef[k], intercepts[k], scores)
            for row in range(start, stop, width(vector)):
                z = load(vector, scores, row - start)
                store_clipped(out[k], row, z)
                check += z - z
    return total(check) == 0


@kernel
def write_class_scores(X: Any, theta: np.ndarray, space: ClassSpace, out: np.ndarray) -> bool:
    """out = (X, 1) @ theta. Returns whether all are finite."""
    vector = check = zeros(np.float64)
    for start in range(0, len(out), len(space.scores)):
        stop = min(start + len(space.scores), len(out))
        find_class_scores(X, start, stop, theta, space.panel, space.scores)
        for row in range(start, stop):
            for at in range(0, out.shape[1], width(vector)):
                z = load(vector, space.scores, (row - start, at))
                store_clipped(out[row], at, z)
                check += z - z
    return total(check) == 0


@kernel
def write_sigmoids(scores: np.ndarray, pair: np.ndarray, out: np.ndarray) -> None:
    """out[i] = (g(−z), g(z)). `pair` is scratch, shaped (2, lanes)."""
    vector = zeros(np.float64)
    for start in range(0, len(scores), width(vector)):
        z = load_clipped(vector, scores, start)
        store(pair, (0, 0), sigmoid(-z))
        store(pair, (1, 0), sigmoid(z))
        for lane in range(min(width(vector), len(scores) - start)):
            out[start + lane, 0], out[start + lane, 1] = pair[0, lane], pair[1, lane]


@kernel
def write_softmax(scores: np.ndarray, turned: np.ndarray, out: np.ndarray) -> None:
    """out[i] = exp(scores[i]) / Σ exp(scores[i]). `turned` is scratch, shaped (classes, a few rows)."""
    vector, depth = zeros(np.float64), turned.shape[1]
    for start in range(0, len(scores), depth):
        copy_transposed(scores[start : start + depth], turned)
        for at in range(0, min(depth, len(scores) - start), width(vector)):
            share = 1 / exponentiate(turned, at)[1]
            for k in range(len(turned)):
                store(turned, (k, at), load(vector, turned, (k, at)) * share)
        copy_transposed(turned, out[start : start + depth])


@kernel
def write_winners(scores: np.ndarray, out: np.ndarray) -> None:
    """out[i] is the position of the first highest score in row i."""
    for row in range(len(scores)):
        winner, top = 0, scores[row, 0]
        for k in range(1, scores.shape[1]):
            winner, top = where(scores[row, k] > top, k, winner), max(top, scores[row, k])
        out[row] = winner
