"""The logistic solvers on problems that send them down their rarer routes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.backends.rows import Rows
from fastml.inputs import read_features
from fastml.linear_model import LogisticRegression
from fastml.linear_model.likelihood import routes
from fastml.linear_model.likelihood.objective import Objective
from tests.linear_model.plain import FORMS, classification, objective, optimality_error


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("exact", [False, True])
def test_hessian_matches_finite_differences(n_classes, intercept, exact, rng):
    X, y = classification(rng, 80, 3, n_classes)
    rows, free = Rows(read_features(X), (y.astype(np.int32), None)), np.array([intercept, True, False, True])
    problem = Objective(rows, np.array([0, 1, 0, 0]) * intercept, free, np.bincount(y), l2=2, l1=0)
    theta, step = (problem.balance(rng.normal(size=problem.shape) * free) for _ in range(2))
    ahead, behind = (problem.evaluate(theta + length * step) for length in (1e-6, -1e-6))
    assert (ahead.value - behind.value) / 2e-6 == pytest.approx(np.vdot(problem.evaluate(theta).slopes, step))
    bent = problem.hessian(theta, exact).sum(axis=0) @ problem.pick_free(step)
    assert_allclose(bent, problem.pick_free(ahead.slopes - behind.slopes) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(("form", "l1_ratio"), [("C", 0), ("Fortran", 1), ("sparse", 0.5)])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_wide_table_with_a_few_strong_factors(form, l1_ratio, n_classes, intercept, rng):
    X, y = classification(rng, 40, 1500, n_classes)
    X += rng.normal(size=(40, 12)) * np.geomspace(1, 300, 12) @ rng.normal(size=(12, 1500)) + 50
    model = LogisticRegression(l1_ratio=l1_ratio, fit_intercept=intercept, max_iter=1000).fit(
        FORMS[form](X), y
    )
    assert model.solver_ == "newton-cholesky"
    assert optimality_error(model, X, y, l1_ratio=l1_ratio) < 1e-3


def test_separable_classes_under_a_slight_penalty(rng):
    """Like a hard-margin machine: nearly every row is too certain to show its curvature."""
    X, y = classification(rng, 120, 60, 6)
    X *= 10 ** rng.uniform(-4, 5, 60)
    model, best = (LogisticRegression(tol=tol, max_iter=400).fit(X, y) for tol in (1e-6, 1e-11))
    assert optimality_error(best, X, y) < 1e-3
    assert objective(model, X, y) == pytest.approx(objective(best, X, y), rel=1e-6)


def test_many_classes_converge_in_few_steps_on_correlated_columns(rng):
    X, y = classification(rng, 1500, 150, 30)
    X = X.cumsum(axis=1)
    model = LogisticRegression(max_iter=200).fit(X, y)
    assert model.solver_ == "lbfgs"
    assert optimality_error(model, X, y) < 0.1


def test_l1_by_lbfgs_does_not_end_on_a_lull(monkeypatch):
    rng = np.random.default_rng(44)
    n, d, n_classes = rng.integers(30, 300), rng.integers(3, 40), rng.integers(2, 5)
    X, y = classification(rng, n, d, n_classes)
    X = (X + rng.normal(size=(n, 1)) * 10 ** rng.uniform(-1, 1.5)) * 10 ** rng.uniform(-1, 2, d)
    X += rng.normal(size=d) * rng.choice([0, 30])
    penalty = {"C": 10 ** rng.uniform(-2, 3), "l1_ratio": rng.choice([1, 1, 0.7])}
    best = objective(LogisticRegression(tol=1e-11, **penalty).fit(X, y), X, y, **penalty)
    monkeypatch.setattr(routes, "MOST_NEWTON_PARAMETERS", 0)
    assert objective(LogisticRegression(**penalty).fit(X, y), X, y, **penalty) == pytest.approx(
        best, rel=1e-7
    )
