"""The textbook's batch gradient descent: from θ = 0, on the data as given, one pass an epoch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.backends.rows import Rows, split_rows
from fastml.backends.threads import run_each
from fastml.kernels.linear.descent import Crew, Rule, run_epochs, take_step
from fastml.kernels.team import new_team
from fastml.linear_model import blocks, passes, samples

ROUNDING = 1e-9  # of the first loss: a smaller rise is no sign of divergence
CELLS_A_CALL, MOST_EPOCHS_A_CALL = 1 << 28, 1000


class Schedule(NamedTuple):
    rate: float
    max_iter: int
    tol: float  # stop once no slope of the mean loss is steeper
    watch: Callable[[float], None] | None = None  # is told each epoch's loss


class Descent(NamedTuple):
    theta: np.ndarray
    loss_curve: list[float]  # the objective at the start of each epoch
    converged: bool


def descend(
    rows: AnyRows, squared: bool, n_scores: int, alpha: float, intercept: bool, schedule: Schedule
) -> Descent:
    """θ ← θ − (rate/m)·(Σ w(h − y)x + αθ), where m = Σ w and the intercept has no penalty."""
    m = float(samples.total_weight(rows))
    theta = np.zeros((n_scores, 1 + rows.features.n_columns))
    penalties, shares = np.full(theta.shape, float(alpha)), np.full(theta.shape, 1 / m)
    penalties[:, 0], shares[:, 0] = 0, intercept / m
    rule = Rule(penalties.ravel(), shares.ravel(), float(schedule.rate), float(schedule.tol))
    curve: list[float] = []
    steepest = math.inf
    while len(curve) < schedule.max_iter and not steepest < schedule.tol:
        if n_scores == 1 and isinstance(rows, Rows) and _suits_one_call(rows):
            records = _several_epochs(rows, rule, theta[0], schedule.max_iter - len(curve))
        else:
            records = _one_epoch(rows, squared, rule, theta)
        if not curve:
            passes.require_finite(records[0], rows.features)
        steepest = records[-1, 1]
        for loss in (records[:, 0] / m).tolist():
            curve.append(loss)
            if schedule.watch:
                schedule.watch(loss)
            # At a stable rate a squared loss falls in every epoch. A logistic one may rise and recover.
            has_risen = loss > min(curve[-2:]) + ROUNDING * curve[0]
            if (squared and has_risen) or not math.isfinite(loss):
                raise _diverged(schedule, curve)
    if curve and (curve[-1] > curve[0] * (1 + ROUNDING) or not np.isfinite(theta).all()):
        raise _diverged(schedule, curve)
    return Descent(theta, curve, bool(schedule.tol == 0 or steepest < schedule.tol))


def _one_epoch(rows: AnyRows, squared: bool, rule: Rule, theta: np.ndarray) -> np.ndarray:
    """Moves θ. Returns a row that holds the summed objective and the steepest slope, both before the move."""
    loss, slopes = (
        passes.squared_gradient(rows, theta, range(len(theta))) if squared else passes.gradient(rows, theta)
    )
    records = np.empty((1, 2))
    take_step(rule, np.append(loss, slopes)[None], theta.ravel(), records[0])
    return records


def _suits_one_call(rows: Rows) -> bool:
    """Whether a kernel can read all of X in place, and soon enough for Ctrl-C."""
    features = rows.features
    is_short = not features.is_sparse and features.n_cells <= CELLS_A_CALL
    return is_short and np.may_share_memory(features.block(slice(1)), features.values)


def _several_epochs(rows: Rows, rule: Rule, theta: np.ndarray, most: int) -> np.ndarray:
    """Like `_one_epoch`, without the return to Python and the waking of threads that outlast a short pass."""
    X, (y, weights) = rows.features.block(), rows.alongside
    assert y is not None
    pieces = split_rows(*X.shape)
    parts = blocks.new_panel(len(pieces), 1 + len(theta) + blocks.LANES)
    edges = np.array([0, *(piece.stop for piece in pieces)])
    crew = Crew(edges, parts, new_team(len(pieces)), new_team(1))
    records = np.empty((min(most, MOST_EPOCHS_A_CALL, CELLS_A_CALL // X.size), 2))
    weights = blocks.EQUAL_WEIGHTS if weights is None else weights
    run, size = (
        partial(run_epochs, X, y.ravel(), weights, rule, theta, records, crew),
        min(rows.threads, len(pieces)),
    )

    def join(member: int) -> int:
        return run(np.zeros(blocks.scratch_cells(X)), member * len(pieces) // size)

    return records[: run_each(join, range(size), size)[0]]


def _diverged(schedule: Schedule, curve: list[float]) -> ValueError:
    return ValueError(
        f"Gradient descent diverged: with learning_rate={schedule.rate}, the loss was {curve[0]:.6g} at the "
        f"start and rose to {curve[-1]:.6g} in epoch {len(curve)}. Lower learning_rate, scale X, or leave "
        "solver at its default, which needs neither."
    )
