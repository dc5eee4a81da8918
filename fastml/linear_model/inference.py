"""Standard errors and measures of fit, and which coefficients the data leave undetermined."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from fastml.backends.blas import one_blas_thread
from fastml.linear_model import least_squares
from fastml.linear_model.curvature import Factor
from fastml.linear_model.newton import Quadratic
from fastml.linear_model.normal_equations import Solution, Sums
from fastml.linear_model.objective import Objective
from fastml.linear_model.steps import Ending, Outcome
from fastml.linear_model.summary import COLLINEAR, NO_FREEDOM, SEPARATED, Estimates, Summary

# A further Newton step multiplies the variance of a separated coefficient by about e, and leaves others be.
RUNAWAY_VARIANCE = 1.5


class Evidence(NamedTuple):
    """What a logistic fit keeps for its summary. Arrays have a row for each class but the first."""

    variances: np.ndarray
    separated: np.ndarray
    collinear: np.ndarray  # one row for all
    log_likelihood: float
    null_log_likelihood: float
    n_rows: int
    n_parameters: int


def _collinear_terms(sums: Sums, solution: Solution) -> np.ndarray:
    """The terms that some change within the null space moves by more than noise."""
    null_space = solution.null_space
    collinear = (null_space != 0).any(axis=0)
    explicable = (abs(null_space) * sums.noise()[: sums.n_terms]).sum(axis=1)
    collinear[0] = (abs(null_space[:, 0]) * solution.triangle[0, 0] > explicable).any()
    return collinear


@one_blas_thread()
def summarise_least_squares(sums: Sums, target: int, names: list[str], level: float) -> Summary:
    solution = least_squares.solve(sums, 0)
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
    reasons = np.where(_collinear_terms(sums, solution), COLLINEAR, "" if freedom else NO_FREEDOM)
    shown = slice(0 if sums.intercept else 1, None)
    estimates = Estimates(names[shown], solution.theta[target, shown], errors[shown], reasons[shown].tolist())
    return Summary("Least squares", estimates, statistics, level, freedom)


def _variances(objective: Objective, factor: Factor | None) -> np.ndarray:
    """Of each class's terms less the first class's, for the columns as given."""
    assert factor
    roots = linalg.lapack.dtrtri(factor.lower, lower=True)[0] * factor.scales
    roots = roots.reshape(len(roots), objective.shape[0], -1)
    if roots.shape[1] > 1:
        roots = roots[:, 1:] - roots[:, :1]
    roots[:, :, 0] -= roots @ objective.shift[objective.free]
    variances = np.zeros((roots.shape[1], len(objective.free)))
    variances[:, objective.free] = np.square(roots).sum(axis=0)
    return variances


def weigh_evidence(objective: Objective, outcome: Outcome, sums: Sums, columns: Solution) -> Evidence:
    variances = _variances(objective, outcome.factor)
    separated = np.zeros(variances.shape, bool)
    if outcome.ending is Ending.SEPARATED:
        step = Quadratic(objective, outcome.theta).newton_step(objective.evaluate(outcome.theta))
        further = Quadratic(objective, outcome.theta + step)
        separated = _variances(objective, further.factor) > RUNAWAY_VARIANCE * variances
    likelihoods = -float(outcome.value), -float(objective.null_model[1])
    n_parameters = len(variances) * int(objective.free.sum())
    return Evidence(
        variances, separated, _collinear_terms(sums, columns), *likelihoods, sums.n_rows, n_parameters
    )


def summarise_logistic(
    evidence: Evidence, theta: np.ndarray, intercept: bool, classes: list, names: list[str], level: float
) -> Summary:
    """Each class is set against the first."""
    shown, title = slice(0 if intercept else 1, None), f"Logistic regression: log-odds of {classes[1]}"
    names = names[shown]
    if len(theta) > 1:
        theta, title = theta[1:] - theta[0], "Logistic regression: log-odds of each class"
        names = [f"{label}: {name}" for label in classes[1:] for name in names]
    reasons = np.where(evidence.collinear, COLLINEAR, np.where(evidence.separated, SEPARATED, ""))
    coef, variances, reasons = (table[:, shown].ravel() for table in (theta, evidence.variances, reasons))

    gain = evidence.log_likelihood - evidence.null_log_likelihood
    n_coefficients = evidence.n_parameters - intercept * len(theta)
    statistics = {
        "rows": evidence.n_rows,
        "log-likelihood": evidence.log_likelihood,
        "null log-likelihood": evidence.null_log_likelihood,
        "pseudo-R²": -gain / evidence.null_log_likelihood,
        "p-value of the likelihood ratio": special.chdtrc(n_coefficients, 2 * gain),
        "AIC": 2 * (evidence.n_parameters - evidence.log_likelihood),
    }
    estimates = Estimates(names, coef, np.sqrt(variances), reasons.tolist())
    return Summary(f"{title} against {classes[0]}", estimates, statistics, level)
