"""Full-batch training by L-BFGS.

It takes the steps of SciPy's L-BFGS-B with no bounds, which takes up to twice as long on a short table.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.blas import one_blas_thread
from fastml.backends.lbfgs_memory import Memory
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.optimizers import Optimizer
from fastml.neural_network.line_search import LONGEST_STEP, Probe, search_line
from fastml.neural_network.stepper import Lap
from fastml.neural_network.trainer import Trainer
from fastml.progress import loss_bar

NO_DROPOUT = Dropout(keep=1.0, key=0)
PAIRS_KEPT = 10
EPSILON = 2.0**-52
LEAST_RELATIVE_FALL = 1e7 * EPSILON


class Point(NamedTuple):
    weights: np.ndarray
    loss: float
    gradient: np.ndarray


class Outcome(NamedTuple):
    point: Point
    n_steps: int
    failure: str | None


def loss_and_gradient(
    trainer: Trainer, penalty: float, dropout: Dropout = NO_DROPOUT
) -> tuple[float, np.ndarray]:
    """The gradient is the velocity after one step from rest at a rate of −1. The step spoils the weights."""
    step = Optimizer(
        False, -1.0, momentum=0.0, looks_ahead=False, square_momentum=0.0, epsilon=0.0, penalty=penalty
    )
    trainer.moments.first.fill(0)
    return sum(trainer.run_epoch(Lap(step, 0, None, dropout))), trainer.moments.first


def minimize_loss(trainer: Trainer, settings: Any) -> Outcome:
    """Leaves the best weights in the trainer, whose batch must be all the rows."""
    layout = trainer.layout
    ones = layout.unpack(np.ones(layout.n_cells, layout.dtype))
    real = np.flatnonzero(layout.pack(ones, layout.blank([])) > 0)  # not padding

    def move_to(weights: np.ndarray) -> None:
        trainer.network.weights.fill(0)
        trainer.network.weights[real] = weights

    def evaluate(weights: np.ndarray) -> Point:
        move_to(weights)
        loss, gradient = loss_and_gradient(trainer, float(settings.alpha))
        return Point(weights, loss, gradient[real].astype(float, copy=False))

    with one_blas_thread(), loss_bar(settings.verbose, "step", settings.max_iter) as show:
        outcome = descend(evaluate, trainer.network.weights[real].astype(float), settings, show)
    move_to(outcome.point.weights)
    return outcome


@np.errstate(all="ignore")  # a step that overflows is shortened
def descend(
    evaluate: Callable[[np.ndarray], Point], start: np.ndarray, settings: Any, show: Callable
) -> Outcome:
    """Of the settings it reads `tol`, `max_iter` and `max_fun`."""
    point = trial = evaluate(start)
    memory, scale, n_steps, n_evaluations = Memory(PAIRS_KEPT), 1.0, 0, 1

    def probe(step: float) -> Probe:
        nonlocal trial, n_evaluations
        trial, n_evaluations = evaluate(point.weights + step * direction), n_evaluations + 1
        return Probe(step, trial.loss, float(trial.gradient @ direction))

    while math.isfinite(point.loss) and not np.abs(point.gradient).max() <= settings.tol:
        direction = memory.step(point.gradient, partial(np.multiply, scale))
        here = Probe(0, point.loss, float(point.gradient @ direction))
        step = 1.0 if n_steps else min(float(1 / np.linalg.norm(direction)), LONGEST_STEP)
        if not (here.slope < 0 and (there := search_line(probe, here, step))):
            if not memory.pairs:
                return Outcome(point, n_steps, "no step along the gradient lowers the loss enough")
            memory, scale = Memory(PAIRS_KEPT), 1.0
            continue

        before, point, n_steps = point, trial, n_steps + 1
        show(point.loss)
        if n_steps >= settings.max_iter or n_evaluations > settings.max_fun:
            limit = "max_iter" if n_steps >= settings.max_iter else "max_fun"
            return Outcome(point, n_steps, f"it reached {limit}")
        if before.loss - point.loss <= LEAST_RELATIVE_FALL * max(abs(before.loss), abs(point.loss), 1):
            break
        if there.slope - here.slope > EPSILON * -here.slope:
            change, curvature = point.gradient - before.gradient, there.step * (there.slope - here.slope)
            memory.pairs.append((point.weights - before.weights, change, curvature))
            scale = curvature / (change @ change)
    return Outcome(point, n_steps, None)
