"""The step of Newton's method under an L1 penalty."""

import numpy as np

from fastml.kernels.linear.lasso import sweep_coordinates
from fastml.linear_model.likelihood.curvature import Factor

FIRST_SWEEPS, SWEEPS_A_ROUND, MOST_ROUNDS = 50, 8, 100
# A sweep's share of the gain so far, under which a step is good enough to take, and to end on.
ROUGHLY_SETTLED, SETTLED = 1e-4, 1e-14
SLOPE_SLACK = 1e-7  # by which rounding may push a slope past the penalty


def minimise_lasso(
    hessian: np.ndarray, l1: np.ndarray, start: np.ndarray, start_slopes: np.ndarray, negligible: float
) -> np.ndarray:
    """Minimise the quadratic plus Σ l1·|θ|.

    Coordinate descent finds the signs. With those fixed the problem is smooth, and one solve does what
    thousands of sweeps would on correlated columns. A step that gains more than is `negligible` is not the
    last, and so need not be exact.
    """
    hessian, point, slopes = np.ascontiguousarray(hessian), start.copy(), start_slopes.copy()
    gain, has_settled = sweep_coordinates(hessian, l1, FIRST_SWEEPS, ROUGHLY_SETTLED, point, slopes)
    if has_settled and gain > negligible:
        return point
    if has_settled and sweep_coordinates(hessian, l1, FIRST_SWEEPS, SETTLED, point, slopes)[1]:
        return point
    for _ in range(MOST_ROUNDS):
        while not _solve_on_support(hessian, l1, point, slopes):
            pass
        held_at_zero = (point == 0) & (l1 > 0)
        if (abs(slopes) <= l1 * (1 + SLOPE_SLACK))[held_at_zero].all():
            break
        sweep_coordinates(hessian, l1, SWEEPS_A_ROUND, SETTLED, point, slopes)
    return point


def _solve_on_support(hessian: np.ndarray, l1: np.ndarray, point: np.ndarray, slopes: np.ndarray) -> bool:
    """Move towards the minimum under the present signs. False if some coefficient hit zero on the way."""
    support = np.flatnonzero((point != 0) | (l1 == 0))
    if not len(support):
        return True
    inner, now = hessian[np.ix_(support, support)], point[support]
    pull = slopes[support] + l1[support] * np.sign(now)
    step = -Factor(inner).solve(pull)
    zero_at = np.where((now * step < 0) & (l1[support] > 0), -now / step, np.inf)
    crossings = np.sort(zero_at[zero_at < 1])

    # Stopping at the first zero is sure to gain. Going on, with the zeros held, often gains more.
    counts = 2 ** np.arange(len(crossings).bit_length())  # of the zeros reached
    lengths = np.append(crossings[counts - 1], 1)[:, None]
    moves = np.where(zero_at <= lengths, -now, lengths * step)
    changes = np.einsum("ij,ij->i", moves, pull + moves @ inner / 2)
    best = moves[changes.argmin()]
    point[support] += best
    slopes += best @ hessian[support]
    return not len(crossings) or not (point[support] == 0).any()
