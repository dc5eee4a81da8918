"""The textbook's batch gradient descent: from θ = 0, on the data as given, one pass an epoch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import passes, samples

ROUNDING = 1e-9  # of the first loss: a smaller rise is no sign of divergence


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
    gradient = partial(passes.squared_gradient, targets=range(n_scores)) if squared else passes.gradient
    theta = np.zeros((n_scores, 1 + rows.features.n_columns))
    curve: list[float] = []
    penalties, shares = np.full(theta.shape, float(alpha)), np.full(theta.shape, 1 / m)
    penalties[:, 0], shares[:, 0] = 0, intercept / m
    for _ in range(schedule.max_iter):
        loss, slopes = gradient(rows, theta)
        if not curve:
            passes.require_finite(np.append(slopes, loss), rows.features)
        if alpha:
            pulls = penalties * theta
            loss, slopes = loss + float((pulls * theta).sum()) / 2, slopes + pulls
        curve.append(loss / m)
        if schedule.watch:
            schedule.watch(curve[-1])
        slopes = slopes * shares
        theta = theta - schedule.rate * slopes
        # At a stable rate a squared loss falls in every epoch. A logistic one may rise and recover.
        has_risen = curve[-1] > min(curve[-2:]) + ROUNDING * curve[0]
        if (squared and has_risen) or not math.isfinite(curve[-1]):
            raise _diverged(schedule, curve)
        if converged := bool(schedule.tol and abs(slopes).max() < schedule.tol):
            break
    else:
        converged = schedule.tol == 0
    if curve and (curve[-1] > curve[0] * (1 + ROUNDING) or not np.isfinite(theta).all()):
        raise _diverged(schedule, curve)
    return Descent(theta, curve, converged)


def _diverged(schedule: Schedule, curve: list[float]) -> ValueError:
    return ValueError(
        f"Gradient descent diverged: with learning_rate={schedule.rate}, the loss was {curve[0]:.6g} at the "
        f"start and rose to {curve[-1]:.6g} in epoch {len(curve)}. Lower learning_rate, scale X, or leave "
        "solver at its default, which needs neither."
    )
