"""Predictions against plain NumPy, alone and in tables, and after users have changed the weights."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import MLPClassifier, MLPRegressor
from tests.neural_network.problems import fit, problem


def plain_outputs(model, X):
    for coefs, intercepts in zip(model.coefs_, model.intercepts_, strict=True):
        scores = X @ coefs + intercepts
        X = np.tanh(scores) if model.activation == "tanh" else np.maximum(scores, 0)
    return scores


@pytest.mark.every_width
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("n_columns", "hidden"), [(1, ()), (64, (1, 7, 128)), (65, (129, 6, 33, 2, 9)), (3, (190, 180))]
)
def test_a_row_gets_the_same_bits_in_any_company_and_form(activation, n_columns, hidden):
    X, y = problem("numbers", 71, n_columns)
    X[X < 0] = X[5] = 0
    model = fit(
        MLPRegressor(hidden_layer_sizes=hidden, activation=activation, max_iter=1, random_state=0), X, y
    )
    expected = model.predict(X)
    assert_allclose(expected, plain_outputs(model, X), rtol=0, atol=1e-14)
    for form in [np.asarray, np.asfortranarray, sparse.csr_array]:
        for n_rows in [1, 2, 3, 4, 8, 9, 32, 33, 36, 66]:
            assert_array_equal(model.predict(form(X[5 : 5 + n_rows])), expected[5 : 5 + n_rows])
        assert_array_equal(model.predict(form(X)[::2]), expected[::2])


@pytest.mark.parametrize("kind", ["binary", "classes", "labels"])
def test_threads_share_a_model_for_single_rows(kind):
    X, y = problem(kind, 400)
    model = fit(MLPClassifier(max_iter=5, random_state=0), X, y)
    for method in (model.predict, model.predict_proba, model.predict_log_proba):
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(np.concatenate([*pool.map(method, X[:, None])]), method(X))
    with pytest.raises(ValueError, match="NaN, in column 4, row 0"):
        model.predict([[0, 0, 0, 0, np.nan]])


@pytest.mark.every_width
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_cell_is_found_behind_any_weights(value, form):
    X, y = problem("binary", 36)
    model, X[1, 2] = fit(MLPClassifier(3, max_iter=1), X, y), value
    for activation, weight, n_rows in product(["relu", "tanh"], [0, 1], [2, 36]):
        model.activation, model.coefs_[0][:] = activation, weight
        with pytest.raises(ValueError, match="column 2, row 1"):
            model.predict_log_proba(form(X[:n_rows]))


def test_a_float32_network_answers_float64_rows_in_float64():
    X, y = problem("numbers")
    model = fit(MLPRegressor(max_iter=1), X.astype(np.float32), y)
    for rows in (X[:1], X):
        assert_allclose(model.predict(rows), plain_outputs(model, rows), rtol=0, atol=1e-14)


def test_the_first_of_tied_classes_is_chosen():
    X, y = problem("classes")
    model = fit(MLPClassifier(max_iter=1), X, y)
    model.coefs_[-1][:], model.intercepts_[-1][:] = 0, [0, 1, 1, 0]
    assert_array_equal(model.predict(X), 1)


@pytest.mark.parametrize("n_rows", [1, 61])
def test_predictions_follow_edited_weights_and_refuse_misshapen_ones(n_rows):
    X, y = problem("numbers")
    model, X = fit(MLPRegressor(hidden_layer_sizes=(9, 8), max_iter=1, random_state=0), X, y), X[:n_rows]
    saved = pickle.dumps(model)
    model.predict(X)
    assert pickle.dumps(model) == saved

    def require_plain():
        assert_allclose(model.predict(X), plain_outputs(model, X), rtol=0, atol=1e-14)

    for new in [np.copy, np.asfortranarray, np.float32]:
        model.coefs_[1] = new(-model.coefs_[1])
        require_plain()
        model.coefs_[1] *= 2
        require_plain()
    model.activation = "tanh"
    require_plain()
    model.coefs_[1] = np.ones((2, 3))
    with pytest.raises(ValueError, match="have shapes"):
        model.predict(X)


@pytest.mark.parametrize("n_rows", [1, 61])
def test_rows_whose_scores_overflow_get_no_class(n_rows):
    X, y = problem("classes")
    X = X.astype(np.float32)
    model = fit(MLPClassifier(max_iter=1, random_state=0), X, y)
    model.coefs_[0] *= 10
    X[0] = np.finfo(np.float32).min  # a common mark for "no data"
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="scores are not finite"):
            method(X[:n_rows])


@pytest.mark.parametrize(
    ("name", "value"), [("activation", "gelu"), ("classes_", np.arange(9)), ("classes_", np.arange(2))]
)
def test_settings_that_do_not_suit_the_weights_are_refused_by_name(name, value):
    X, y = problem("classes")
    model = fit(MLPClassifier(max_iter=1), X, y)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.predict_proba(X)


def test_an_unpickled_model_sets_up_its_evaluator_once(monkeypatch):
    X, y = problem("numbers")
    model = pickle.loads(pickle.dumps(fit(MLPRegressor(max_iter=1), X, y)))
    expected = model.predict(X[:1])
    monkeypatch.delattr("fastml.neural_network.base.Evaluator")
    assert_array_equal(model.predict(X[:1]), expected)


def test_a_subclass_with_no_hash_predicts_and_its_weights_die_with_it():
    class Unhashable(MLPRegressor):
        __hash__ = None

    X, y = problem("numbers")
    model = fit(Unhashable(max_iter=1), X, y)
    assert_allclose(model.predict(X[:1]), plain_outputs(model, X[:1]), rtol=0, atol=1e-14)
    weights = weakref.ref(model.coefs_[0])
    del model
    gc.collect()
    assert weights() is None
