"""The memory of past steps that L-BFGS keeps, for linear models and networks."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy, ddot


class Memory:
    """The last few steps and the changes of slope along them, which correct an approximate Hessian."""

    def __init__(self, length: int) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=length)  # s, y and s·y

    def step(self, slopes: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The two-loop recursion, around `solve`."""
        rest, shares = -slopes.ravel(), []
        for move, change, curvature in reversed(self.pairs):
            shares.append(ddot(move, rest) / curvature)
            rest = daxpy(change, rest, a=-shares[-1])
        step = solve(rest.reshape(slopes.shape)).ravel()
        for (move, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            step = daxpy(move, step, a=share - ddot(change, step) / curvature)
        return step.reshape(slopes.shape)
