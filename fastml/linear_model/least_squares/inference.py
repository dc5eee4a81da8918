"""Standard errors and measures of fit for least squares, and which terms the data leave undetermined."""

import numpy as np
from scipy import linalg, special

from fastml.backends.blas import one_blas_thread
from fastml.linear_model.least_squares.normal_equations import Solution, solve
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.summary import COLLINEAR, NO_FREEDOM, Estimates, Summary

SUMS_ERROR, NARROW_SUMS_ERROR = 1e-13, 1e-7  # at most, relatively, in float64 and in float32
MOST_UNEXPLAINED = 1e-5  # of a column of ones, however much rounding could account for


def collinear_terms(sums: Sums, solution: Solution) -> np.ndarray:
    """The terms that some change within the null space moves by more than noise."""
    null_space = solution.null_space
    collinear = (null_space != 0).any(axis=0)
    explicable = (abs(null_space) * sums.noise()).sum(axis=1)
    collinear[0] = (abs(null_space[:, 0]) * solution.triangle[0, 0] > explicable).any()
    return collinear


def has_constant(sums: Sums) -> bool:
    """Whether there is an intercept, or some columns stand in for one, as a full one-hot block does."""
    if sums.intercept:
        return True
    ones = solve(sums.select(np.arange(1, sums.n_terms), np.array([0])), 0)
    sizes = abs(ones.theta[0])
    explicable = (sizes @ sums.noise()) ** 2
    if len(sums.gram) == 1:  # they were not summed to 30 digits
        error = min(np.max(sums.rounding), NARROW_SUMS_ERROR) + SUMS_ERROR
        explicable += error * (sizes @ sums.norms()[: sums.n_terms]) ** 2
    return bool(ones.residual_squares[0] <= min(explicable, MOST_UNEXPLAINED * sums.gram[0, 0, 0]))


@one_blas_thread()
def summarise_least_squares(sums: Sums, target: int, names: list[str], level: float) -> Summary:
    solution = solve(sums, 0)
    kept = np.flatnonzero(solution.triangle.diagonal())
    inverse = linalg.solve_triangular(solution.triangle[np.ix_(kept, kept)], np.eye(len(kept)))
    n_rows, freedom = sums.n_rows, sums.n_rows - len(kept)
    residual = solution.residual_squares[target]
    explained = np.square(solution.triangle[1:, sums.n_terms + target]).sum()
    is_centred, n_slopes = has_constant(sums), solution.rank
    if is_centred and not sums.intercept:
        spread = solve(sums.select(np.arange(0))._replace(intercept=True), 0).residual_squares[target]
        explained, n_slopes = max(spread - residual, 0), n_slopes - 1

    with np.errstate(all="ignore"):  # a perfect fit has no error, and a saturated one no freedom
        variance = residual / freedom if freedom else np.float64("nan")
        errors = np.zeros(sums.n_terms)
        errors[kept] = np.sqrt(variance) * np.linalg.norm(inverse, axis=1)
        f_statistic = explained / np.float64(n_slopes) / variance
        statistics = {
            "rows": n_rows,
            "residual degrees of freedom": freedom,
            "residual standard deviation": np.sqrt(variance),
            "R²": explained / (explained + residual),
            "adjusted R²": 1 - variance * (n_rows - is_centred) / (explained + residual),
            "F statistic": f_statistic,
            "p-value of F": special.fdtrc(n_slopes, freedom, f_statistic),
        }
    reasons = np.where(collinear_terms(sums, solution), COLLINEAR, "" if freedom else NO_FREEDOM)
    shown = slice(0 if sums.intercept else 1, None)
    estimates = Estimates(names[shown], solution.theta[target, shown], errors[shown], reasons[shown].tolist())
    return Summary("Least squares", estimates, statistics, level, freedom)
