"""Full-batch training by SciPy's L-BFGS."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from fastml.backends.blas import one_blas_thread
from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.optimizers import Optimizer
from fastml.neural_network.stepper import Lap
from fastml.neural_network.trainer import Trainer
from fastml.progress import loss_bar

NO_DROPOUT = Dropout(keep=1.0, key=0)


def loss_and_gradient(
    trainer: Trainer, penalty: float, dropout: Dropout = NO_DROPOUT
) -> tuple[float, np.ndarray]:
    """The gradient is the velocity after one step from rest at a rate of −1. The step spoils the weights."""
    step = Optimizer(
        False, -1.0, momentum=0.0, looks_ahead=False, square_momentum=0.0, epsilon=0.0, penalty=penalty
    )
    trainer.moments.first[:] = 0
    return sum(trainer.run_epoch(Lap(step, 0, None, dropout))), trainer.moments.first


def minimize_loss(trainer: Trainer, settings: Any) -> OptimizeResult:
    """Leaves the best weights in the trainer, whose batch must be all the rows."""
    layout = trainer.layout
    real = np.flatnonzero(
        layout.pack(layout.unpack(np.ones(layout.n_cells, layout.dtype))) > 0
    )  # not padding

    def move_to(point: np.ndarray) -> None:
        trainer.network.weights.fill(0)
        trainer.network.weights[real] = point

    def loss_at(point: np.ndarray) -> float:
        move_to(point)
        return loss_and_gradient(trainer, float(settings.alpha))[0]

    def gradient_at(point: np.ndarray) -> np.ndarray:
        """SciPy asks for it right after the loss. It is slower to take both from one function."""
        return trainer.moments.first.take(real)

    options = {"gtol": settings.tol, "maxiter": settings.max_iter, "maxfun": settings.max_fun}
    with one_blas_thread(), loss_bar(settings.verbose, "step", settings.max_iter) as show:
        result = minimize(
            loss_at,
            trainer.network.weights.take(real).astype(float),
            method="L-BFGS-B",
            jac=gradient_at,
            options=options,
            callback=(lambda intermediate_result: show(intermediate_result.fun))
            if settings.verbose
            else None,
        )
    move_to(result.x)
    return result
