"""A whole penalised fit of two classes in one call: Newton's method, each step found by coordinate descent.

`lines` has a line for each term, with a cell for each row, and zeros to a whole step. So has `Space`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.elementary import logistic_loss, sigmoid
from fastml.kernels.linear.lasso import best_coordinate
from fastml.kernels.vector import Array, Block, fma, formula, load, repeat, span, store, total, width, zeros

VECTORS = 4  # in a step along a line, so that each sum waits on fewer
SETTLED = 1e-3  # a sweep's share of a step's gain, under which the step is taken
MOST_HALVINGS, ROUNDING = 10, 1e-13


class Space(NamedTuple):
    y: Any
    weights: Any
    curvatures: Any  # w·h(1 − h)
    errors: Any  # w(h − y), which follow a step as the quadratic model has it
    scores: Any


class Terms(NamedTuple):
    l1: Any
    l2: Any
    theta: Any
    before: Any  # θ at the start of the step
    bends: Any  # the Hessian's diagonal


@formula
def _dot(line: Array, other: Array, squared: bool = False) -> Block:
    vector = zeros(np.float64, 1, VECTORS)

    def add(k: Block, sums: Block) -> Block:
        cells = load(vector, line, k * width(vector))
        return fma(cells * cells if squared else cells, load(vector, other, k * width(vector)), sums)

    return total(repeat(line.shape[0] // width(vector), add, vector))


@formula
def _add_line(line: Array, factor: Block, weights: Array | None, out: Array) -> None:
    vector = zeros(np.float64, 1, VECTORS)
    for at in span(0, line.shape[0], width(vector)):
        cells = load(vector, line, at) * (1 if weights is None else load(vector, weights, at))
        store(out, at, fma(cells, factor, load(vector, out, at)))


@formula
def _measure_rows(space: Space) -> Block:
    """Sets the errors and curvatures from the scores, and returns the summed loss."""
    vector = zeros(np.float64, 1, VECTORS)

    def add(k: Block, losses: Block) -> Block:
        at = k * width(vector)
        z, y, weight = (load(vector, line, at) for line in (space.scores, space.y, space.weights))
        store(space.errors, at, weight * (sigmoid(z) - y))
        store(space.curvatures, at, weight * sigmoid(z) * sigmoid(-z))
        return fma(weight, logistic_loss(z, y), losses)

    return total(repeat(space.y.shape[0] // width(vector), add, vector))


@kernel
def descend_coordinates(
    lines: np.ndarray, space: Space, terms: Terms, goal: float, most_steps: int, most_visits: int
) -> int:
    """Moves θ until a step gains under `goal` of the objective, or fails. Returns the steps taken."""
    l1, l2, theta, before, bends = terms.l1, terms.l2, terms.theta, terms.before, terms.bends
    last_value, halvings, steps, gained = np.inf, 0, 0, np.inf
    while halvings < MOST_HALVINGS:
        value = 0.0
        for row in range(len(space.scores)):
            space.scores[row] = 0
        for j in range(len(theta)):
            if theta[j] != 0:
                value += l1[j] * abs(theta[j]) + l2[j] * theta[j] * theta[j] / 2
                _add_line(lines[j], theta[j], None, space.scores)
        value += _measure_rows(space)
        if not value <= last_value * (1 + ROUNDING):
            for j in range(len(theta)):
                theta[j] = (theta[j] + before[j]) / 2
            halvings += 1
            continue
        if gained <= goal * value or steps == most_steps or most_visits <= 0:
            break

        for j in range(len(theta)):
            before[j], bends[j] = theta[j], -1
        last_value, halvings, steps, gained, gain = value, 0, steps + 1, 0.0, np.inf
        while gain > SETTLED * gained and most_visits > 0:
            gain = 0.0
            for j in range(len(theta)):
                if bends[j] == 0:
                    continue
                most_visits -= 1
                slope = _dot(lines[j], space.errors) + l2[j] * theta[j]
                if bends[j] < 0:  # the first visit. A term that L1 holds at zero is left for this step
                    is_held = theta[j] == 0 and abs(slope) <= l1[j]
                    bends[j] = 0 if is_held else _dot(lines[j], space.curvatures, True) + l2[j]
                best = best_coordinate(theta[j], slope, bends[j], l1[j])
                change = best - theta[j]
                if change != 0:
                    theta[j], gain = best, gain + bends[j] * change * change / 2
                    _add_line(lines[j], change, space.curvatures, space.errors)
            gained += gain
    return steps
