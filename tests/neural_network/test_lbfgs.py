"""L-BFGS and its line search against SciPy's."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from fastml.neural_network.lbfgs import Point, descend


def ripples(mixing, height, x):
    """A bowl with many small hollows, which take the search through each of its cases."""
    z = mixing @ x
    root = np.sqrt(1 + z * z)
    return float(np.sum(root + height * np.sin(2 * z))), (z / root + 2 * height * np.cos(2 * z)) @ mixing


def noting(points, objective):
    return lambda x: points.append(x) or objective(x)


@pytest.mark.parametrize("limits", [{}, {"max_fun": 6}, {"tol": 0.1}])
def test_evaluates_the_points_that_scipy_does(limits, rng):
    settings = SimpleNamespace(**{"tol": 1e-5, "max_iter": 14, "max_fun": 999, **limits})
    options = {"gtol": settings.tol, "maxiter": settings.max_iter, "maxfun": settings.max_fun}
    run_scipy = partial(minimize, method="L-BFGS-B", jac=True, options=options)
    for unit in 10 ** rng.uniform(-2, 2, 60):
        objective = partial(ripples, rng.standard_normal((9, 6)) / unit, rng.uniform(0, 2))
        start, ours, theirs, nudged = 3 * unit * rng.standard_normal(6), [], [], []
        outcome = descend(noting(ours, lambda x, f=objective: Point(x, *f(x))), start, settings, float)
        result = run_scipy(noting(theirs, objective), start)
        assert (outcome.n_steps, outcome.failure is None) == (result.nit, result.success)

        run_scipy(noting(nudged, objective), start * (1 + 1e-12))  # shows how far rounding can carry
        assert_allclose(ours, theirs, rtol=0, atol=10 * np.abs(np.subtract(nudged, theirs)).max())


def test_a_step_that_overflows_is_shortened():
    def evaluate(x):
        return Point(x, float(np.sum(np.exp(2000 * x) - 4000 * x)), 2000 * np.exp(2000 * x) - 4000)

    outcome = descend(evaluate, np.zeros(1), SimpleNamespace(tol=1e-6, max_iter=99, max_fun=999), float)
    assert outcome.failure is None
    assert_allclose(outcome.point.weights, np.log(2) / 2000, rtol=1e-5)


def test_a_wrong_gradient_ends_the_search_where_it_began():
    settings = SimpleNamespace(tol=0, max_iter=9, max_fun=999)
    outcome = descend(lambda x: Point(x, float(x[0]), -np.ones(1)), np.zeros(1), settings, float)
    assert (outcome.n_steps, outcome.point.loss) == (0, 0)
    assert "no step" in outcome.failure
