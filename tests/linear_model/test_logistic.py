import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning

from bench.data import words
from fastml.linear_model import LogisticRegression
from fastml.linear_model.likelihood import routes, short
from tests.linear_model.plain import (
    FORMS,
    classification,
    objective,
    optimality_error,
    peer_logistic,
    softmax_loss,
    theta_of,
)

every_form = pytest.mark.parametrize("form", FORMS)
two_or_more_classes = pytest.mark.parametrize("n_classes", [2, 4])


@pytest.fixture(params=["usual", "newton-cholesky", "lbfgs"])
def route(request, monkeypatch):
    """Runs a test again as if its rows were too many for a guess, and its columns then too for a Hessian."""
    if request.param != "usual":
        monkeypatch.setattr(short, "MOST_ROWS", 0)
    if request.param == "lbfgs":
        monkeypatch.setattr(routes, "MOST_NEWTON_PARAMETERS", 0)
    return request.param


def peer_optimum(X, y, weights=None, **parameters):
    return peer_logistic(**parameters).fit(X, y, weights)


def assert_as_good(model, best, X, y, weights=None, **penalty):
    assert objective(model, X, y, weights, **penalty) <= objective(best, X, y, weights, **penalty) * (
        1 + 1e-6
    )


@every_form
@two_or_more_classes
@pytest.mark.parametrize(
    "parameters",
    [{}, {"C": np.inf}, {"C": 0.01, "fit_intercept": False}, {"class_weight": "balanced"}],
    ids=str,
)
def test_matches_scikit_learns_optimum(form, n_classes, parameters, rng):
    (X, y), weights = classification(rng, 400, 6, n_classes), rng.random(400)
    ours, theirs = (
        LogisticRegression(tol=1e-10, **parameters).fit(FORMS[form](X), y, weights),
        peer_optimum(X, y, weights, **parameters),
    )
    assert_allclose(theta_of(ours), theta_of(theirs), atol=1e-6)
    for method in "decision_function", "predict", "predict_proba", "predict_log_proba":
        assert_allclose(
            getattr(ours, method)(FORMS[form](X)), getattr(theirs, method)(X), atol=1e-5, strict=True
        )


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize("form", ["C", "sparse"])
def test_raw_columns_with_a_huge_scale_and_a_huge_offset(load, form, route):
    X, y = load(return_X_y=True)
    scaled = X * np.append(1e6, np.ones(X.shape[1] - 1))
    best, offset = LogisticRegression(tol=1e-10).fit(scaled, y), np.eye(X.shape[1])[1] * 1e6
    model = LogisticRegression().fit(FORMS[form](scaled + offset), y)
    assert route in (model.solver_, "usual")
    assert objective(model, scaled + offset, y) == pytest.approx(objective(best, scaled, y), rel=1e-6)
    slopes = softmax_loss(theta_of(best), scaled, y)[1][:, 1:] + best.coef_
    assert abs(slopes / scaled.std(axis=0)).max() < 1e-3
    assert_as_good(LogisticRegression().fit(X, y), peer_optimum(X, y), X, y)


@given(
    st.integers(8, 60),
    st.integers(1, 12),
    st.integers(2, 4),
    st.floats(-3, 4),
    st.sampled_from([0, 0.5, 1]),
    st.integers(0, 99),
)
def test_any_small_problem_ends_at_its_optimum(n, d, n_classes, log_c, l1_ratio, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, d)) * 10 ** rng.uniform(-1, 2, d), np.arange(n) % n_classes
    penalty = {"C": 10**log_c, "l1_ratio": l1_ratio}
    best = LogisticRegression(tol=1e-12, **penalty).fit(X, y)
    assert optimality_error(best, X, y, **penalty) < 1e-7 * max(1, abs(X).max())
    assert_as_good(LogisticRegression(**penalty).fit(X, y), best, X, y, **penalty)


@two_or_more_classes
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
def test_l1_and_elastic_net(n_classes, l1_ratio, intercept, route, rng):
    (X, y), penalty = classification(rng, 300, 20, n_classes), {"C": 0.1, "l1_ratio": l1_ratio}
    model = LogisticRegression(fit_intercept=intercept, **penalty).fit(X, y)
    saga = peer_logistic(
        solver="saga", tol=1e-9, max_iter=9999, fit_intercept=intercept, random_state=0, **penalty
    )
    assert_as_good(model, saga.fit(X, y), X, y, **penalty)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.every_width
@pytest.mark.parametrize("shape", [(33, 3), (100, 10), (64, 150)], ids=str)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_short_table_is_solved_in_one_call(shape, l1_ratio, intercept, rng):
    X, weights = rng.normal(size=shape), rng.integers(0, 3, shape[0])
    y, penalty = X[:, 0] + rng.normal(size=len(X)) > 0.3, {"C": 0.5, "l1_ratio": l1_ratio}
    X[:, 1], X[:, 2] = X[:, 1] + 1e3 * intercept, 7 * intercept
    model, best = (
        LogisticRegression(fit_intercept=intercept, tol=tol, **penalty).fit(X, y, weights)
        for tol in (1e-6, 1e-12)
    )
    assert model.solver_ == "newton-cd" != best.solver_
    assert_allclose(model.coef_, best.coef_, atol=1e-4)
    assert_as_good(model, best, X, y.astype(int), weights, **penalty)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_sixty_thousand_sparse_columns(l1_ratio):
    (X, y), penalty = words(3000, 60_000, 30), {"C": 5, "l1_ratio": l1_ratio}
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    model, best = (LogisticRegression(tol=tol, **penalty).fit(X, y) for tol in (1e-6, 1e-11))
    assert model.solver_ == "lbfgs"
    assert optimality_error(best, X, y, **penalty) < 1e-4
    assert_as_good(model, best, X, y, **penalty)


@pytest.mark.parametrize(
    "trap", ["none", "sorted", "rare class", "rare flags", "heavy tails", "few heavy weights"]
)
@pytest.mark.parametrize("C", [1, 1e6])
def test_samples_only_steer(trap, C, rng):
    (X, y), weights = classification(rng, 60_000, 20), np.ones(60_000)
    if trap == "sorted":
        order = np.lexsort([X[:, 0], y])
        X, y = X[order], y[order]
    elif trap == "rare class":
        y = (X[:, 0] + rng.logistic(size=len(y)) > 8).astype(int)
    elif trap == "rare flags":
        X[:, :8] = 50 * (rng.random((len(y), 8)) < 3e-4)
    elif trap == "heavy tails":
        X[:, :3] = rng.standard_cauchy((len(y), 3))
    elif trap == "few heavy weights":
        weights[::3001] = 1e4
    assert_as_good(
        LogisticRegression(C=C).fit(X, y, weights), peer_optimum(X, y, weights, C=C), X, y, weights, C=C
    )


@every_form
@two_or_more_classes
def test_integer_weights_equal_repeated_rows(form, n_classes, route, rng):
    (X, y), weights = classification(rng, 200, 4, n_classes), rng.integers(0, 5, 200)
    X[0], weights[0] = 1e300, 0
    weighted = LogisticRegression(tol=1e-10).fit(FORMS[form](X), y, weights)
    assert_allclose(
        theta_of(weighted), theta_of(peer_optimum(X.repeat(weights, 0), y.repeat(weights))), atol=1e-5
    )


@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_without_weight_is_never_predicted(n_classes, rng):
    X, y = classification(rng, 300, 4, n_classes)
    model = LogisticRegression(class_weight={1: 0}).fit(X, y)
    nearly = LogisticRegression(class_weight={1: 1e-9}).fit(X, y)
    assert not model.predict_proba(X)[:, 1].any()
    assert_allclose(model.predict_proba(X), nearly.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(("n_classes", "size"), [(2, 1e7), (2, 1e120), (4, 1e7), (4, 1e10)])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("C", [1, np.inf])
def test_one_wild_cell(n_classes, size, sign, C, route, rng):
    """Such a row is either fitted perfectly for nothing, or stops its column from being used against it."""
    X, y = classification(rng, 200, 3, n_classes)
    tamed = X.copy()
    X[0, 0], tamed[0, 0] = sign * size, sign * 1e5
    model, best = LogisticRegression(C=C).fit(X, y), LogisticRegression(C=C, tol=1e-12).fit(tamed, y)
    assert objective(model, X, y, C=C) <= objective(best, tamed, y, C=C) * (1 + 1e-6)


def test_a_cell_too_wild_for_several_classes_is_named(route, rng):
    X, y = classification(rng, 200, 3, 4)
    X[7, 1] = 1e120
    with pytest.raises(ValueError, match="Column 1 of X holds a value over"):
        LogisticRegression().fit(X, y)


@two_or_more_classes
def test_far_queries_give_finite_probabilities(n_classes, rng):
    X, y = classification(rng, 100, 3, n_classes)
    model = LogisticRegression().fit(X, y)
    assert_allclose(model.predict_proba(X * 1e6).sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(X * 1e6)).all()
    with pytest.raises(ValueError, match="too large or too small"):
        model.fit(X * 1e200, y)


@two_or_more_classes
@pytest.mark.parametrize("kind", ["complete", "rare flag"])
def test_separation_is_named(n_classes, kind, route, rng):
    X, y = classification(rng, 300, 3, n_classes)
    if kind == "complete":
        y = np.digitize(X[:, 0], [0, 1, 2][: n_classes - 1])
    else:
        X[:, 0] = (y == 1) & (np.arange(300) < 20)
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert np.isfinite(theta_of(model)).all()
    assert model.score(X[X[:, 0] != 0], y[X[:, 0] != 0]) == 1
    LogisticRegression(C=1e4).fit(X, y)  # any penalty gives an optimum, and so no warning


@two_or_more_classes
def test_collinear_columns_without_a_penalty_get_the_shortest_coefficients(n_classes, rng):
    X, y = classification(rng, 300, 3, n_classes)
    X = np.column_stack([X, X[:, 0] + 273.15, np.eye(3)[np.arange(300) % 3]])
    limit = peer_optimum(X - X.mean(axis=0), y, C=1e6)
    for dtype in np.float64, np.float32:
        assert_allclose(LogisticRegression(C=np.inf).fit(X.astype(dtype), y).coef_, limit.coef_, atol=1e-4)


@two_or_more_classes
@pytest.mark.parametrize("C", [1, np.inf])
def test_warm_start(n_classes, C, rng):
    X, y = classification(rng, 300, 4, n_classes)
    X = np.column_stack([X + np.array([0, 0, 0, 100]), X[:, 0]])
    model = LogisticRegression(C=C, tol=1e-12, warm_start=True).fit(X, y)
    first = theta_of(model)
    assert_allclose(theta_of(model.fit(X, y)), first, atol=1e-5)
    assert model.n_iter_ == 1
    model.coef_ *= -1e6
    assert_allclose(theta_of(model.fit(X, y)), first, atol=1e-5)
    with pytest.raises(ValueError, match="as many columns"):
        model.fit(X[:, :2], y)


def test_too_few_iterations_warn(route, rng):
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        assert LogisticRegression(max_iter=1).fit(*classification(rng, 100, 3)).n_iter_ == 1


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"alpha": 4}, {"C": 0.25}),
        ({"alpha": 0}, {"C": np.inf}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3, "solver": "saga"}, {"l1_ratio": 0.3}),
        ({"solver": "liblinear", "dual": True, "fit_intercept": False}, {"fit_intercept": False}),
    ],
    ids=str,
)
def test_other_spellings(given, meant, rng):
    X, y = classification(rng, 100, 3)
    assert_array_equal(
        *(theta_of(LogisticRegression(**parameters).fit(X, y)) for parameters in (given, meant))
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 2, "alpha": 2}, "C or alpha"),
        ({"solver": "liblinear"}, "penalises the intercept"),
        ({"penalty": "l2", "l1_ratio": 0.5}, "contradicts"),
        ({"solver": "gd", "l1_ratio": 1}, "L1"),
    ],
    ids=str,
)
def test_refusals(parameters, message, rng):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**parameters).fit(*classification(rng, 30, 2))


def test_labels_come_back_as_given_and_edited_coefficients_are_used(rng):
    X, y = classification(rng, 100, 3)
    labels = np.array(["нет", "はい"], object)
    model = LogisticRegression().fit(X, labels[y])
    model.coef_, model.intercept_ = np.array([[1.0, 0, 0]]), np.zeros(1)
    assert_array_equal(model.sparsify().predict(X), labels[(X[:, 0] > 0).astype(int)])
    assert sparse.issparse(model.coef_)
    assert_allclose(model.densify().predict_proba(X)[:, 1], special.expit(X[:, 0]))


@two_or_more_classes
@pytest.mark.parametrize("C", [np.inf, 1e22])
def test_a_signal_in_the_tiny_difference_of_two_columns(n_classes, C, rng):
    X, y = classification(rng, 500, 3, n_classes)
    close = np.column_stack([X[:, :2], X[:, 1] + 1e-8 * X[:, 2]])
    model, best = LogisticRegression(C=C).fit(close, y), peer_optimum(X, y, C=np.inf)
    assert objective(model, close, y, C=np.inf) == pytest.approx(objective(best, X, y, C=np.inf), rel=1e-6)


@two_or_more_classes
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_huge_constant_column_changes_nothing(n_classes, l1_ratio, route, rng):
    X, y = classification(rng, 300, 3, n_classes)
    stamped = np.column_stack([X, np.full(300, 1.7e18)])
    model, plain = (LogisticRegression(l1_ratio=l1_ratio, tol=1e-10).fit(table, y) for table in (stamped, X))
    assert not model.coef_[:, -1].any()
    assert_allclose(model.predict_proba(stamped), plain.predict_proba(X), atol=1e-4)


@two_or_more_classes
@pytest.mark.parametrize("label", [0, 1])
def test_weight_on_one_class_predicts_that_class(n_classes, label, rng):
    X, y = classification(rng, 60, 2, n_classes)
    model = LogisticRegression().fit(X, y, sample_weight=1.0 * (y == label))
    assert_array_equal(model.predict_proba(X)[:, label], 1)


def test_intercepts_sum_to_zero_under_l1(rng):
    X, y = classification(rng, 300, 3, 3)
    assert abs(LogisticRegression(l1_ratio=1).fit(X + 2000, y).intercept_.sum()) < 1e-8


@pytest.mark.parametrize(("seed", "tol"), [(114, 1e-6), (23, 1e-12), (14, 0)])
def test_separation_is_named_where_rounding_ends_the_search(seed, tol):
    rng = np.random.default_rng(seed)
    n_rows, n_flags, n_classes = rng.integers(10, 120), rng.integers(1, 7), rng.integers(2, 5)
    X = np.column_stack([rng.normal(size=(n_rows, 2)), rng.random((n_rows, n_flags)) < 0.15])
    X = X * 10.0 ** rng.integers(-2, 4, n_flags + 2) + rng.choice([0, 0, 2000], n_flags + 2)
    y = rng.integers(0, n_classes, n_rows)
    y[:2] = 0, 1
    with pytest.warns(ConvergenceWarning, match="separation"):
        LogisticRegression(C=np.inf, tol=tol).fit(X, y)


@pytest.mark.parametrize("parameters", [{}, {"solver": "gd", "max_iter": 5, "tol": 0}], ids=str)
def test_verbose_shows_the_mean_loss(parameters, route, rng, capsys):
    X, y = classification(rng, 100, 3)
    LogisticRegression(**parameters).fit(X, y)
    assert capsys.readouterr().err == ""
    model = LogisticRegression(verbose=1, **parameters).fit(X, y)
    shown = float(capsys.readouterr().err.rpartition("loss=")[2].strip("]\n"))
    assert shown == pytest.approx(model.loss_curve_[-1] if parameters else objective(model, X, y) / 100, 1e-5)


@every_form
def test_a_nearly_constant_column_is_used(form, rng):
    X, y = classification(rng, 20_000, 2)
    X = np.column_stack([X, np.arange(20_000) < 19_998])
    best = peer_optimum(X, y)
    assert best.coef_[0, -1]
    assert_allclose(theta_of(LogisticRegression(tol=1e-10).fit(FORMS[form](X), y)), theta_of(best), atol=1e-6)


@pytest.mark.parametrize("size", [1e12, 1e38, 1e100])
@pytest.mark.parametrize("seed", range(6))
def test_a_wild_cell_that_its_column_explains_costs_nothing(seed, size, route):
    random = np.random.default_rng(seed)
    X = random.normal(size=(50, 80))
    y = X[:, 0] + random.logistic(size=50) > 0
    without = LogisticRegression().fit(X[1:], y[1:]).coef_
    X[0, 2] = size * np.sign(without[0, 2]) * (1 if y[0] else -1)
    np.testing.assert_allclose(LogisticRegression().fit(X, y).coef_, without, atol=3e-3)
