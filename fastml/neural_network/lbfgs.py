"""Full-batch training by L-BFGS.

It takes the steps of SciPy's L-BFGS-B with no bounds, whose own arithmetic would outlast the gradients.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.blas import one_blas_thread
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


class Curvature:
    """The last few steps s and changes of gradient y, in Byrd, Nocedal and Schnabel's compact form.

    Each pair has a slot, and the newest replaces the oldest. An empty slot is all zeros.
    """

    def __init__(self, n_weights: int) -> None:
        self.pairs = np.zeros((2 * PAIRS_KEPT, n_weights))  # s and y in turn
        self.inverse = np.zeros((PAIRS_KEPT, PAIRS_KEPT))  # of R, which has sᵢ·yⱼ where i is no newer than j
        self.squares = np.zeros((PAIRS_KEPT, PAIRS_KEPT))  # yᵢ·yⱼ
        self.diagonal = np.zeros(PAIRS_KEPT)  # D, of R
        self.scale, self.count = 1.0, 0

    def learn(self, before: Point, after: Point, bend: float) -> None:
        """`bend` is s·y."""
        slot = self.count % PAIRS_KEPT
        np.subtract(after.weights, before.weights, self.pairs[2 * slot])
        products = self.pairs @ np.subtract(after.gradient, before.gradient, self.pairs[2 * slot + 1])
        self.inverse[slot] = 0
        self.inverse[:, slot] = self.inverse @ products[::2] / -bend
        self.inverse[slot, slot], self.diagonal[slot] = 1 / bend, bend
        self.squares[slot] = self.squares[:, slot] = products[1::2]
        self.scale, self.count = bend / self.squares[slot, slot], self.count + 1

    def descent(self, gradient: np.ndarray) -> np.ndarray:
        """−Hg = c(Yq − g) + SR⁻ᵀ(cYᵀ(g − Yq) − Dq), where q = R⁻¹Sᵀg and c is the scale."""
        terms = self.pairs @ gradient
        q = self.inverse @ terms[::2]
        terms[::2] = (self.scale * (terms[1::2] - self.squares @ q) - self.diagonal * q) @ self.inverse
        terms[1::2] = self.scale * q
        return terms @ self.pairs - self.scale * gradient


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
    curvature, n_steps, n_evaluations = Curvature(len(start)), 0, 1

    def probe(step: float) -> Probe:
        nonlocal trial, n_evaluations
        trial, n_evaluations = evaluate(point.weights + step * direction), n_evaluations + 1
        return Probe(step, trial.loss, float(trial.gradient @ direction))

    while math.isfinite(point.loss) and not np.abs(point.gradient).max() <= settings.tol:
        direction = curvature.descent(point.gradient)
        here = Probe(0, point.loss, float(point.gradient @ direction))
        step = 1.0 if n_steps else min(float(1 / np.linalg.norm(direction)), LONGEST_STEP)
        if not (here.slope < 0 and (there := search_line(probe, here, step))):
            if not curvature.count:
                return Outcome(point, n_steps, "no step along the gradient lowers the loss enough")
            curvature = Curvature(len(start))
            continue

        before, point, n_steps = point, trial, n_steps + 1
        show(point.loss)
        if n_steps >= settings.max_iter or n_evaluations > settings.max_fun:
            limit = "max_iter" if n_steps >= settings.max_iter else "max_fun"
            return Outcome(point, n_steps, f"it reached {limit}")
        if before.loss - point.loss <= LEAST_RELATIVE_FALL * max(abs(before.loss), abs(point.loss), 1):
            break
        if there.slope - here.slope > EPSILON * -here.slope:
            curvature.learn(before, point, there.step * (there.slope - here.slope))
    return Outcome(point, n_steps, None)
