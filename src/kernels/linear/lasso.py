"""Coordinate descent on a quadratic with an L1 penalty."""

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    formula,
    load,
    span,
    store,
    where,
    zeros,
)


@formula
def best_coordinate(now: Block, slope: Block, curvature: Block, l1: Block) -> Block:
    """Where a parabola plus l1·|θ| is least, given its slope at `now`."""
    pull = curvature * now - slope
    return where((abs(pull) > l1) & (curvature > 0), (pull - where(pull < 0, -l1, l1)) / curvature, 0)


@formula
def _add_multiple(line: Array, factor: Block, slopes: Array) -> None:
    vector = zeros(np.float64)
    whole = slopes.shape[0] & -vector.lanes
    for at in span(0, whole, vector.lanes):
        store(slopes, at, fma(load(vector, line, at), factor, load(vector, slopes, at)))
    for at in span(whole, slopes.shape[0]):
        slopes[at] = fma(line[at], factor, slopes[at])


@kernel
def sweep_coordinates(
    hessian: np.ndarray,
    l1: np.ndarray,
    most_sweeps: int,
    settled: float,
    point: np.ndarray,
    slopes: np.ndarray,
) -> tuple[float, bool]:
    """Minimise along each coordinate in turn, moving `point` and keeping the quadratic's `slopes` there.

    Returns at least how much was gained, and whether the last sweep's share of that was under `settled`.
    """
    total_gain = 0.0
    for _ in range(most_sweeps):
        gain = 0.0
        for j in range(len(point)):
            curvature = hessian[j, j]
            best = best_coordinate(point[j], slopes[j], curvature, l1[j])
            change = best - point[j]
            if change != 0:
                point[j] = best
                gain += curvature * change * change / 2
                _add_multiple(hessian[j], change, slopes)
        total_gain += gain
        if gain <= settled * total_gain:
            return total_gain, True
    return total_gain, False
