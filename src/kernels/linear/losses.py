"""A weighted loss and its gradient in one pass: each few rows are read from memory once, and used twice.

`weights` is empty where all are 1. A row of weight 0 counts for nothing, however wild its score.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.elementary import exp, log, log1p, sigmoid
from fastml.kernels.linear.products import (
    add_class_slopes,
    add_slopes,
    find_class_scores,
    find_scores,
    rows_at_once,
)
from fastml.kernels.linear.tables import row_weights
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    formula,
    full,
    load,
    load_clipped,
    maximum,
    repeat,
    span,
    store,
    total,
    where,
    width,
    zeros,
)

Tally = tuple[Block, Block]  # (a, b) stands for the loss a + log(1 + b)
MOST_FACTORS = 256  # each is at most 2, so their product cannot overflow


class ClassSpace(NamedTuple):
    """Scratch for a few rows of a model with several scores. Last axes are padded to whole vectors."""

    panel: Any  # (rows, columns); no columns if X is sparse
    scores: Any  # (rows, classes)
    turned: Any  # (classes, rows)


@formula
def _weigh(weight: Block, value: Block) -> Block:
    return where(weight > 0, weight * value, 0)


def _squared(z: Block, y: Block, weight: Block, tally: Tally, is_weighted: Block) -> tuple[Block, Tally]:
    error = z - y
    return error, (tally[0] + _weigh(weight, 0.5 * error * error), tally[1])


def _logistic(z: Block, y: Block, weight: Block, tally: Tally, is_weighted: Block) -> tuple[Block, Tally]:
    """Worked from the wrong class's score, so that a confident row's tiny error keeps its digits.

    The loss is max(0, score) + log(1 + odds). Equal rows multiply their (1 + odds), to share one logarithm.
    """
    (losses, excess), wrong = tally, where(y > 0, -z, z)
    chance, odds, linear_part = sigmoid(wrong), exp(-abs(wrong)), maximum(0, wrong)
    loss = branch(~is_weighted, lambda: linear_part, lambda: linear_part + log1p(odds))
    shared = branch(~is_weighted, lambda: _weigh(weight, odds), lambda: full(odds, 0))
    return where(y > 0, -chance, chance), (
        losses + _weigh(weight, loss),
        fma(excess, shared, excess + shared),
    )


@formula
def _tally_rows(
    z: Block, targets: Array, weights: Array, row: Block, stop: Block, tally: Tally
) -> tuple[Block, Tally]:
    """Returns w(h − y) for the rows from `row` on, and the tally with their losses added."""
    weight, rule = row_weights(z, weights, row, stop), _squared if targets.dtype.kind == "f" else _logistic
    error, tally = rule(z, load_clipped(z, targets, row), weight, tally, weights.shape[0] > 0)
    return _weigh(weight, error), tally


@formula
def _settle(tally: Tally) -> Tally:
    losses, excess = tally
    return losses + where(excess < 1, log1p(excess), log(1 + excess)), full(excess, 0)


@kernel
def add_gradient(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    coef: np.ndarray,
    intercept: float,
    scores: np.ndarray,
    slopes: np.ndarray,
) -> tuple[float, float]:
    """slopes += Σ w(h − y)x. Returns Σ w·loss and Σ w(h − y). `scores` is scratch for a few rows.

    For float y the loss is half the squared error; for integer y, of 0 or 1, it is the logistic loss.
    """
    vector = errors = zeros(np.float64, 1, 2)  # two at once, to overlap their long chains of steps
    tally, unsettled = (vector, vector), 0
    depth = rows_at_once(X, scores)
    for start in range(0, len(y), depth):
        stop = min(start + depth, len(y))
        find_scores(X, start, stop, coef, intercept, scores, True)
        for row in range(start, stop, width(vector)):
            error, tally = _tally_rows(load(vector, scores, row - start), y, weights, row, stop, tally)
            store(scores, row - start, error)
            errors, unsettled = errors + error, unsettled + 1
            if unsettled == MOST_FACTORS:
                tally, unsettled = _settle(tally), 0
        add_slopes(X, start, stop, scores, slopes)
    return total(_settle(tally)[0]), total(errors)


@formula
def exponentiate(turned: Array, at: Block) -> tuple[Block, Block]:
    """For one vector of rows, replace each class's score z by exp(z − top). Returns top and their sum."""
    vector, n_classes = zeros(turned), turned.shape[0]
    top = repeat(n_classes, lambda k, top: maximum(top, load(vector, turned, (k, at))), vector - np.inf)

    def add_class(k: Block, odds_sum: Block) -> Block:
        odds = exp(load(vector, turned, (k, at)) - top)
        store(turned, (k, at), odds)
        return odds_sum + odds

    return top, repeat(n_classes, add_class, vector)


@formula
def _softmax_errors(turned: Array, at: Block, y: Block, weight: Block, error_sums: Array) -> Block:
    """Replace one vector of rows' scores by w(p − y), and return their weighted losses."""
    vector, n_classes = zeros(turned), turned.shape[0]

    def cells(k: Block) -> Block:
        return load(vector, turned, (k, at))

    own_score = repeat(n_classes, lambda k, own: where(y == k, cells(k), own), vector)
    top, odds_sum = exponentiate(turned, at)
    # The others' sum, rather than 1 − p, keeps the digits of a confident row's error.
    others = repeat(n_classes, lambda k, others: others + where(y == k, 0, cells(k)), vector)
    share = 1 / odds_sum
    for k in span(0, n_classes):
        error = _weigh(weight, where(y == k, -others, cells(k)) * share)
        store(turned, (k, at), error)
        store(error_sums, (k, 0), load(vector, error_sums, (k, 0)) + error)

    confident = (own_score == top) & (others < 1)
    return _weigh(weight, where(confident, log1p(others), top - own_score + log(odds_sum)))


@kernel
def add_softmax_gradient(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    theta: np.ndarray,
    space: ClassSpace,
    slopes: np.ndarray,
    error_sums: np.ndarray,
) -> float:
    """slopes += Σ w·x(p − y)ᵀ, and each row of `error_sums` gains its class's Σ w(p − y), lane by lane.

    Returns Σ w·loss. `theta` has a column for each class, and the intercepts in its last row.
    """
    vector = losses = zeros(np.float64)
    for start in range(0, len(y), len(space.scores)):
        stop = min(start + len(space.scores), len(y))
        find_class_scores(X, start, stop, theta, space.panel, space.scores)
        copy_transposed(space.scores, space.turned)
        for row in range(start, stop, width(vector)):
            labels, weight = load_clipped(vector, y, row), row_weights(vector, weights, row, stop)
            losses += _softmax_errors(space.turned, row - start, labels, weight, error_sums)
        copy_transposed(space.turned, space.scores)
        add_class_slopes(X, start, stop, space.scores, space.panel, slopes)
    return total(losses)
