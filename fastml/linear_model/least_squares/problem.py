"""What a least-squares solver is asked, and what it answers."""

from typing import NamedTuple

import numpy as np

from fastml.linear_model.least_squares.sums import Sums


class Problem(NamedTuple):
    """Minimise Σ w(y − θᵀx)² + α‖coefficients‖² for each target."""

    alphas: np.ndarray  # one for each target
    intercept: bool
    positive: bool


class Fit(NamedTuple):
    theta: np.ndarray  # (targets, 1 + columns)
    solver: str
    iterations: int = 1
    converged: bool = True
    rank: int | None = None
    sums: Sums | None = None
    row_gram: np.ndarray | None = None  # XXᵀ of a wide X, centred and weighted
    loss_curve: list[float] | None = None
