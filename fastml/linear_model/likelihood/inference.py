"""Standard errors and measures of fit for logistic regression, and which terms are separated."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from fastml.linear_model.least_squares.inference import collinear_terms, has_constant
from fastml.linear_model.least_squares.normal_equations import Solution
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.likelihood.curvature import Factor, null_curvatures
from fastml.linear_model.likelihood.objective import Objective
from fastml.linear_model.likelihood.quadratic import Quadratic
from fastml.linear_model.likelihood.stopping import Ending, Outcome, has_vanished
from fastml.linear_model.summary import COLLINEAR, SEPARATED, Estimates, Summary

SLIGHT_RESTRAINT = 1e-13
RUNAWAY_VARIANCE = 1.5


class Evidence(NamedTuple):
    """What a fit keeps for its summary. Tables have a row for each class but the first, set against it."""

    theta: np.ndarray
    variances: np.ndarray
    separated: np.ndarray
    collinear: np.ndarray  # one row for all
    log_likelihood: float
    null_log_likelihood: float
    n_rows: int
    n_parameters: int
    intercept: bool
    own_constant: bool = False  # whether X's columns stand in for an intercept


def _variances(objective: Objective, factor: Factor | None) -> np.ndarray:
    """Of each class's terms less the first class's, for the columns as given."""
    assert factor
    roots = lapack.dtrtri(factor.lower, lower=True)[0] * factor.scales
    roots = roots.reshape(len(roots), objective.shape[0], -1)
    if roots.shape[1] > 1:
        roots = roots[:, 1:] - roots[:, :1]
    roots[:, :, 0] -= roots @ objective.shift[objective.free]
    variances = np.zeros((roots.shape[1], len(objective.free)))
    variances[:, objective.free] = np.square(roots).sum(axis=0)
    return variances


def _variances_despite_separation(objective: Objective, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, and which of them run away.

    A further Newton step multiplies a separated term's variance by about e, and leaves the others be.
    Where its curvature has already vanished, easing a slight restraint does the same.
    """
    restraints = SLIGHT_RESTRAINT * null_curvatures(objective)
    model = Quadratic(objective, theta, 10 * restraints)
    point = objective.evaluate(theta)
    further = Quadratic(objective, theta + model.newton_step(point), restraints)
    before, after = _variances(objective, model.factor), _variances(objective, further.factor)
    return after, (after > RUNAWAY_VARIANCE * before) | has_vanished(objective, point.value)


def weigh_evidence(
    objective: Objective, outcome: Outcome, theta: np.ndarray, sums: Sums, columns: Solution
) -> Evidence:
    """`theta` is the outcome's as it will be reported. `sums` and `columns` describe X alone."""
    if outcome.ending is Ending.SEPARATED:
        variances, separated = _variances_despite_separation(objective, outcome.theta)
    else:
        variances = _variances(objective, outcome.factor)
        separated = np.zeros(variances.shape, bool)
    totals, own_constant = objective.class_totals, not sums.intercept and has_constant(sums)
    null_loss = (
        -special.xlogy(totals, totals / totals.sum()).sum() if own_constant else objective.null_model[1]
    )
    return Evidence(
        theta if len(theta) == 1 else theta[1:] - theta[0],
        variances,
        separated,
        collinear_terms(sums, columns),
        log_likelihood=-float(outcome.value),
        null_log_likelihood=-float(null_loss),
        n_rows=sums.n_rows,
        n_parameters=len(variances) * int(objective.free.sum()),
        intercept=sums.intercept,
        own_constant=own_constant,
    )


def summarise_logistic(evidence: Evidence, classes: list, names: list[str], level: float) -> Summary:
    shown, subject = slice(0 if evidence.intercept else 1, None), classes[1]
    names = names[shown]
    if len(classes) > 2:
        subject, names = "each class", [f"{label}: {name}" for label in classes[1:] for name in names]
    reasons = np.where(evidence.collinear, COLLINEAR, np.where(evidence.separated, SEPARATED, ""))
    tables = evidence.theta, evidence.variances, reasons
    coef, variances, reasons = (table[:, shown].ravel() for table in tables)

    gain = evidence.log_likelihood - evidence.null_log_likelihood
    n_coefficients = evidence.n_parameters - (evidence.intercept or evidence.own_constant) * len(
        evidence.theta
    )
    statistics = {
        "rows": evidence.n_rows,
        "log-likelihood": evidence.log_likelihood,
        "null log-likelihood": evidence.null_log_likelihood,
        "pseudo-R²": -gain / evidence.null_log_likelihood,
        "p-value of the likelihood ratio": special.chdtrc(n_coefficients, 2 * gain),
        "AIC": 2 * (evidence.n_parameters - evidence.log_likelihood),
    }
    estimates = Estimates(names, coef, np.sqrt(variances), reasons.tolist())
    return Summary(
        f"Logistic regression: log-odds of {subject} against {classes[0]}", estimates, statistics, level
    )
