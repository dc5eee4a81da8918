import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import LinearRegression, LogisticRegression, gradient_descent
from fastml.reference import linear
from tests.linear_model.plain import FORMS, classification, softmax_loss, theta_of


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "model"), [("linear", LinearRegression()), ("logistic", LogisticRegression(C=np.inf))]
)
def test_follows_the_reference(form, name, model, rng):
    train, loss = getattr(linear, f"train_{name}"), getattr(linear, f"{name}_loss")
    X, y = classification(rng, 300, 11)
    model.set_params(solver="gd", learning_rate=0.2, max_iter=12, tol=0).fit(FORMS[form](X), y)
    assert_allclose(theta_of(model)[0], train(X, y, 0.2, 12), rtol=1e-12)
    assert_allclose(
        model.loss_curve_, [loss(train(X, y, 0.2, epoch), X, y) for epoch in range(12)], rtol=1e-13
    )
    assert (model.n_iter_, model.solver_) == (12, "gd")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_penalty_and_weights(n_classes, intercept, rng):
    (X, y), weights = classification(rng, 100, 3, n_classes), rng.random(100)
    model = LogisticRegression(solver="gd", C=0.1, max_iter=9, tol=0, fit_intercept=intercept).fit(
        X, y, weights
    )
    theta = np.zeros((len(model.coef_), 4))
    for _ in range(9):
        slopes = softmax_loss(theta, X, y, weights)[1] * [intercept, 1, 1, 1] + theta * [0, 1, 1, 1] / 0.1
        theta -= 0.1 * slopes / weights.sum()
    assert_allclose(theta_of(model), theta, rtol=1e-12)


@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_tol_stops_at_the_optimum_and_max_iter_warns(kind, rng):
    X, y = classification(rng, 100, 3)
    y = np.column_stack([y, X[:, 0] ** 2]) if kind is LinearRegression else y
    model = kind(solver="gd", learning_rate=0.5, tol=1e-9).fit(X, y)
    assert model.n_iter_ < 1000
    assert_allclose(theta_of(model), theta_of(kind().fit(X, y)), atol=1e-7)
    with pytest.warns(ConvergenceWarning, match="gd solver stopped after 3"):
        kind(solver="gd", max_iter=3).fit(X, y)


@pytest.mark.parametrize(
    ("kind", "rate"), [(LinearRegression, 2), (LinearRegression, 1e300), (LogisticRegression, 500)]
)
def test_divergence_is_an_error(kind, rate, rng):
    model = kind(solver="gd", learning_rate=rate, max_iter=20, tol=0)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        model.fit(*classification(rng, 100, 3))
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("order", "CF")
def test_threads_change_no_bit_and_one_call_equals_many(order, rng, monkeypatch):
    (X, y), weights = classification(rng, 90_000, 11), rng.random(90_000)
    X = np.asarray(X, order=order)

    def fit(n_jobs):
        return LogisticRegression(solver="gd", learning_rate=1, tol=0.01, n_jobs=n_jobs).fit(X, y, weights)

    alone = fit(1)
    monkeypatch.setattr(gradient_descent, "MOST_EPOCHS_A_CALL", 4)
    for shared in fit(2), fit(5):
        assert_array_equal(theta_of(shared), theta_of(alone))
        assert shared.loss_curve_ == alone.loss_curve_
    monkeypatch.setattr(gradient_descent, "CELLS_A_CALL", 0)
    assert len(alone.loss_curve_) > 4
    assert_allclose(fit(2).loss_curve_, alone.loss_curve_, rtol=1e-12)
