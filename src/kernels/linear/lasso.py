"""Coordinate descent on a quadratic with an L1 penalty."""

import numpy as np

from fastml.kernels.compiling import kernel


@kernel
def sweep_coordinates(
    hessian: np.ndarray, l1: np.ndarray, sweeps: int, point: np.ndarray, slopes: np.ndarray
) -> None:
    """Minimise along each coordinate in turn, moving `point` and keeping the quadratic's `slopes` there."""
    for _ in range(sweeps):
        for j in range(len(point)):
            pull = hessian[j, j] * point[j] - slopes[j]
            best = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / hessian[j, j] if hessian[j, j] > 0 else 0.0
            change, point[j] = best - point[j], best
            if change != 0:
                for i in range(len(point)):
                    slopes[i] += change * hessian[j, i]
