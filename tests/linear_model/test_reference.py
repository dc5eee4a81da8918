import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.reference import linear
from tests.linear_model.plain import classification, nist, peer_logistic, theta_of


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_gradient_matches_finite_differences(name, rng):
    loss, gradient = getattr(linear, f"{name}_loss"), getattr(linear, f"{name}_gradient")
    (X, y), theta = classification(rng, 40, 3), rng.normal(size=4)
    slopes = [(loss(theta + h, X, y) - loss(theta - h, X, y)) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert_allclose(gradient(theta, X, y), slopes, rtol=1e-7)


def test_losses_and_one_step_worked_by_hand():
    X, y, zero = np.array([[1.0], [3.0]]), np.array([0, 1]), np.zeros(2)
    assert linear.linear_loss(zero, X, y) == 0.25
    assert linear.logistic_loss(zero, X, y) == pytest.approx(np.log(2))
    assert_allclose(linear.train_linear(X, y, 0.1, 1), [0.05, 0.15])
    assert_allclose(linear.train_logistic(X, y, 0.1, 1), [0, 0.05])


def test_linear_descent_reaches_certified_values(data_file):
    X, y, problem = nist(data_file, "Norris")
    theta = linear.train_linear(X / 500, y, 0.5, 500)
    assert_allclose(theta / [1, 500], problem["certified"], rtol=1e-9)


def test_logistic_descent_reaches_scikit_learns_optimum(rng):
    X, y = classification(rng, 200, 3)
    peer = peer_logistic(C=np.inf).fit(X, y)
    assert_allclose(linear.train_logistic(X, y, 2, 500), theta_of(peer)[0], rtol=1e-8)
