"""Standard errors and measures of fit for least squares, and which terms the data leave undetermined."""

import numpy as np
from scipy import linalg, special

from fastml.backends.blas import one_blas_thread
from fastml.linear_model.least_squares.normal_equations import Solution, solve
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.summary import COLLINEAR, NO_FREEDOM, Estimates, Summary


def collinear_terms(sums: Sums, solution: Solution) -> np.ndarray:
    """The terms that some change within the null space moves by more than noise."""
    null_space = solution.null_space
    collinear = (null_space != 0).any(axis=0)
    explicable = (abs(null_space) * sums.noise()[: sums.n_terms]).sum(axis=1)
    collinear[0] = (abs(null_space[:, 0]) * solution.triangle[0, 0] > explicable).any()
    return collinear


@one_blas_thread()
def summarise_least_squares(sums: Sums, target: int, names: list[str], level: float) -> Summary:
    solution = solve(sums, 0)
    kept = np.flatnonzero(solution.triangle.diagonal())
    inverse = linalg.solve_triangular(solution.triangle[np.ix_(kept, kept)], np.eye(len(kept)))
    n_rows, freedom = sums.n_rows, sums.n_rows - len(kept)
    residual = solution.residual_squares[target]
    explained = np.square(solution.triangle[1:, sums.n_terms + target]).sum()

    with np.errstate(all="ignore"):  # a perfect fit has no error, and a saturated one no freedom
        variance = residual / freedom if freedom else np.float64("nan")
        errors = np.zeros(sums.n_terms)
        errors[kept] = np.sqrt(variance) * np.linalg.norm(inverse, axis=1)
        f_statistic = explained / solution.rank / variance
        statistics = {
            "rows": n_rows,
            "residual degrees of freedom": freedom,
            "residual standard deviation": np.sqrt(variance),
            "R²": explained / (explained + residual),
            "adjusted R²": 1 - variance * (n_rows - sums.intercept) / (explained + residual),
            "F statistic": f_statistic,
            "p-value of F": special.fdtrc(solution.rank, freedom, f_statistic),
        }
    reasons = np.where(collinear_terms(sums, solution), COLLINEAR, "" if freedom else NO_FREEDOM)
    shown = slice(0 if sums.intercept else 1, None)
    estimates = Estimates(names[shown], solution.theta[target, shown], errors[shown], reasons[shown].tolist())
    return Summary("Least squares", estimates, statistics, level, freedom)
