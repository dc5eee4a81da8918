"""The method of conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, dnrm2, dscal


class System(NamedTuple):
    """A symmetric matrix with no negative eigenvalue."""

    times: Callable[[np.ndarray], np.ndarray]
    preconditioner: np.ndarray | float  # roughly the inverse of its diagonal
    scales: np.ndarray | float = 1  # in which residuals are measured


def conjugate_gradients(
    system: System, right: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """Solve until the residual has shrunk by `tol`. Also counts the steps; `max_iter` of them is failure."""
    solution, direction, residual = np.zeros(len(right)), np.zeros(len(right)), right.copy()
    goal, last_length = tol * dnrm2(right * system.scales), np.inf
    for steps in range(max_iter):
        if dnrm2(residual * system.scales) <= goal:
            return solution, steps
        length = residual @ (steered := system.preconditioner * residual)
        direction, last_length = daxpy(steered, dscal(length / last_length, direction)), length
        bent = system.times(direction)
        distance = length / (direction @ bent)
        if not np.isfinite(distance):
            return solution * np.nan, max_iter
        solution, residual = daxpy(direction, solution, a=distance), daxpy(bent, residual, a=-distance)
    return solution, max_iter
