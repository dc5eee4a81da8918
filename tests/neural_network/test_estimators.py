"""scikit-learn's checks, bad input, and the ways in which networks have gone wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import MLPClassifier, MLPRegressor
from fastml.kernels.vector.machine import IS_X86
from fastml.neural_network import request
from tests.neural_network.problems import fit, flat, problem


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1e9), (1e9, 1e4), (1e9, 1), (1e5, 10)])
def test_sgd_on_huge_targets_beats_the_mean_or_says_it_diverged(dtype, activation, offset, scale):
    X, y = problem("number", n_rows=500)
    y = offset + scale * y
    try:
        model = fit(MLPRegressor(solver="sgd", activation=activation, random_state=0), X.astype(dtype), y)
        outcome = r2_score(y, model.predict(X)) > 0
    except ValueError as error:
        outcome = "diverged" in str(error)
    assert outcome


def test_sgd_on_its_way_to_large_weights_is_left_alone():
    X, y = problem("number", n_rows=300)
    y = 1e5 + 1e4 * y
    in_parts, warm = (
        MLPRegressor(hidden_layer_sizes=(), solver="sgd", max_iter=10, warm_start=True, random_state=0)
        for _ in "ab"
    )
    for _ in range(400):
        in_parts.partial_fit(X, y)
    for _ in range(40):
        fit(warm, X, y)
    assert min(in_parts.score(X, y), warm.score(X, y)) > 0.99
    assert_allclose(
        fit(warm.set_params(warm_start=False, max_iter=900), X, np.full(300, 500)).predict(X), 500, rtol=1e-3
    )


def test_values_beyond_float32_are_named_and_tiny_weights_taken():
    X, y = problem("number", n_rows=300)
    model = MLPRegressor(max_iter=1, alpha=0, batch_size=10, shuffle=False, warm_start=True, random_state=0)
    assert np.isfinite(fit(model, X.astype(np.float32), y, np.exp(-0.4 * np.arange(300))).loss_)
    for name, arguments in [("X", (X * 1e39, y)), ("y", (X, y * 1e39))]:
        with pytest.raises(ValueError, match=f"{name} contains a value too large for float32"):
            model.fit(*arguments)


def test_early_stopping_on_a_frame_with_word_labels_is_silent():
    X, y = problem("classes", n_rows=400)
    X, words = pd.DataFrame(X, columns=list("abcde")), pd.Series(np.array(["北", "south", "öst", "west"])[y])
    model = MLPClassifier(early_stopping=True, learning_rate_init=0.02, random_state=0).fit(X, words)
    assert np.mean(model.predict(X) == words) > 0.9


@pytest.mark.skipif(not IS_X86, reason="other processors lose no time on subnormals")
def test_training_makes_no_subnormals_and_restores_the_mode():
    X, y = problem("binary", n_rows=64)
    X = np.hstack([X, np.zeros((64, 30))]).astype(np.float32)
    model = MLPClassifier(8, batch_size=4, alpha=0.1, max_iter=500, n_iter_no_change=np.inf, random_state=0)
    squares, tiny = fit(model, X, y)._progress.moments[1].coefs[0], np.finfo(np.float32).tiny
    state = np.abs([model.coefs_[0], model._progress.moments[0].coefs[0], squares])
    assert state.min() < 1e-30
    assert ((state == 0) | (state >= tiny)).all()
    assert tiny / np.float32(4) > 0


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("settings", [{"activation": "tanh"}, {"solver": "lbfgs"}, {"early_stopping": True}])
def test_a_bad_last_cell_is_named_and_the_fit_is_kept(value, form, settings):
    X, y = problem("classes")
    model = fit(MLPClassifier(max_iter=2, random_state=0, **settings), X, y)
    before = flat(model)
    X[-1, -1] = value
    for call in (lambda: model.fit(form(X), y), lambda: model.predict(form(X))):
        with pytest.raises(ValueError, match="column 4, row 60"):
            call()
    assert_array_equal(flat(model), before)


@pytest.mark.parametrize("kind", ["binary", "classes", "labels"])
def test_probabilities_far_from_the_data_are_finite(kind):
    X, y = problem(kind)
    model = fit(MLPClassifier(max_iter=5, random_state=0), X, y)
    assert np.isfinite(model.predict_log_proba(X * 1e6)).all()
    for rows in (X, X * 1e6):
        assert_allclose(np.exp(model.predict_log_proba(rows)), model.predict_proba(rows), atol=1e-15)


def test_partial_fit_takes_chunks_of_one_class():
    X, y = problem("classes")
    model = MLPClassifier(random_state=0, learning_rate_init=0.01)
    for label in list(range(4)) * 40:
        model.partial_fit(X[y == label], y[y == label], classes=[3, 2, 1, 0])
    assert model.score(X, y) > 0.95
    with pytest.raises(ValueError, match=r"\[9\] are not in"):
        model.partial_fit(X[:1], [9])


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ({"hidden_layer_sizes": (3, 0)}, {}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": iter([3])}, {}, "hidden_layer_sizes"),
        ({"solver": "lbfgs", "dropout": 0.5}, {}, "dropout needs solver"),
        ({"early_stopping": True, "validation_fraction": 0.01}, {}, "too small"),
        ({}, {"X_val": np.ones((2, 5))}, "X_val and y_val together"),
        ({}, {"X_val": np.ones((2, 4)), "y_val": [0, 1]}, "validation set.*columns"),
        ({}, {"X_val": np.ones((2, 5)), "y_val": [0, 9]}, "validation set.*classes"),
        ({}, {"coefs_init": [np.ones((5, 4))]}, "together"),
        ({}, {"coefs_init": [np.ones((5, 4))], "intercepts_init": [np.ones(4)]}, "have shapes"),
        *(
            (
                {"hidden_layer_sizes": (), "solver": solver},
                {"coefs_init": [np.ones((5, 4))], "intercepts_init": [[0, 0, 0, -np.inf]]},
                "starts from contain NaN",
            )
            for solver in ("adam", "lbfgs")
        ),
    ],
)
def test_refusals_name_their_cause(settings, keywords, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**settings).fit(*problem("classes"), **keywords)


def test_bfloat16_is_refused_where_the_processor_lacks_it(monkeypatch):
    monkeypatch.setattr(request, "HAS_BFLOAT16", False)
    with pytest.raises(ValueError, match="precision='bfloat16' needs a processor"):
        MLPClassifier(precision="bfloat16").fit(*problem("binary"))
