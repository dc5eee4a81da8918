"""L-BFGS for the logistic loss where columns are many, steered by part of the Hessian.

Under an L1 penalty each step keeps to one orthant, in which the objective is smooth.
"""

from collections.abc import Callable

import numpy as np

from fastml.linear_model.likelihood.curvature import ClassBlocks, Diagonal
from fastml.linear_model.likelihood.objective import Objective, Point
from fastml.linear_model.likelihood.steps import History, search_line
from fastml.linear_model.likelihood.stopping import (
    TRUSTED_REACH,
    Ending,
    Outcome,
    gap_bound,
    has_vanished,
    negligible,
    shows_separation,
)

LEAST_TOL = 1e-12
# Curvature is measured again at this iteration, and then whenever the count has grown by these factors.
FIRST_REFRESH, DIAGONAL_GAP, BLOCKS_GAP = 4, 4, 2.5
MOST_BLOCK_CELLS = 1 << 24
LEAST_WINDOW = 10  # steps over which progress is judged
# Of tol: progress over the window that counts as none. Under L1, changing signs make for false lulls.
STALL, L1_STALL = 1e-3, 1e-5


def _movable(point: Point, slopes: np.ndarray) -> np.ndarray:
    return (point.theta != 0) | (slopes != 0)


def _take_step(
    objective: Objective, start: Point, slopes: np.ndarray, solve: Callable, history: History
) -> Point:
    mask, orthant, size = None, None, 1.0
    if objective.l1:
        mask, orthant = _movable(start, slopes), np.where(start.theta == 0, -slopes, start.theta)
        orthant[:, 0] = 0
    if history.pairs:
        _, change, curvature = history.pairs[-1]
        size = curvature / np.vdot(change, solve(change.reshape(slopes.shape), mask))
    step = history.step(slopes, lambda rest: size * solve(rest, mask))
    point, _ = search_line(objective, start, step if mask is None else step * mask, orthant)
    history.record(start, point, None if mask is None else point.theta != start.theta)
    return point


def _judge_stall(
    objective: Objective, point: Point, slopes: np.ndarray, diagonal: Diagonal, tol: float
) -> Ending:
    """Whether a step by fresh curvature, too, would gain nothing and go nowhere."""
    step = diagonal.solve(-slopes, _movable(point, slopes))
    if -np.vdot(slopes, step) > negligible(objective, point, max(tol, LEAST_TOL)):
        return Ending.UNFINISHED
    if objective.reach(point.theta, step) <= TRUSTED_REACH:
        return Ending.CONVERGED
    return Ending.SEPARATED if shows_separation(objective, point.theta, step) else Ending.UNFINISHED


def _first_blocks(objective: Objective) -> float:
    """The iteration by which as much time has gone as a block of the Hessian for each class would take."""
    n_scores, n_terms = objective.shape
    suited = n_scores > 1 and not objective.l1 and n_scores * n_terms**2 <= MOST_BLOCK_CELLS
    return max(FIRST_REFRESH, objective.blocks_cost() / objective.pass_cost()) if suited else np.inf


def is_proved(objective: Objective, point: Point, slopes: np.ndarray, diagonal: Diagonal, tol: float) -> bool:
    intercepts_gain = slopes[:, 0] ** 2 @ diagonal.inverses[:, 0]
    gap = intercepts_gain + gap_bound(objective, point, diagonal.centre(slopes)[:, 1:])
    return gap <= negligible(objective, point, tol / 2)


def _has_stalled(values: list[float], least_progress: float) -> bool:
    window = max(LEAST_WINDOW, len(values) // 10)
    return len(values) > window and values[-1 - window] - values[-1] <= least_progress


def quasi_newton(objective: Objective, point: Point, tol: float, max_iter: int, certain: bool) -> Outcome:
    """If `certain`, only a penalty's bound proves convergence; else a lasting stall does too."""
    history, values, ending, iteration = History(objective), [point.value], Ending.UNFINISHED, 0
    diagonal, next_diagonal = Diagonal(objective, point.theta), FIRST_REFRESH
    blocks, next_blocks = None, _first_blocks(objective)
    for iteration in range(1, max_iter + 1):
        slopes = objective.steepest_slopes(point)
        if is_proved(objective, point, slopes, diagonal, tol):
            ending = Ending.CONVERGED
            break
        if has_vanished(objective, point.value):
            ending = Ending.SEPARATED
            break
        stalled = _has_stalled(
            values, negligible(objective, point, (L1_STALL if objective.l1 else STALL) * tol)
        )

        solve: Callable
        if stalled and not certain:
            diagonal, history = Diagonal(objective, point.theta), History(objective)
            if (ending := _judge_stall(objective, point, slopes, diagonal, tol)) is not Ending.UNFINISHED:
                break
            solve = diagonal.solve
        else:
            if iteration >= next_blocks:
                blocks, next_blocks = ClassBlocks(objective, point.theta), BLOCKS_GAP * iteration
                history = History(objective)
            elif iteration >= next_diagonal and not blocks:
                diagonal, next_diagonal = Diagonal(objective, point.theta), DIAGONAL_GAP * iteration
            solve = (blocks or diagonal).solve

        start, point = point, _take_step(objective, point, slopes, solve, history)
        if point is start:
            if stalled or certain:
                break
            history = History(objective)
        values.append(point.value)
        objective.report(point)
    return Outcome(point.theta, point.value, iteration, ending, "lbfgs")
