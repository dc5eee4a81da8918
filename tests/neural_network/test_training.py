"""Repeatability, resuming, validation and the options beyond scikit-learn's."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network as theirs
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import fastml
from fastml import MLPClassifier, MLPRegressor
from fastml.kernels.network.randomness import shuffle
from fastml.kernels.vector.bfloat16 import HAS_BFLOAT16
from fastml.neural_network import feed, stepper
from fastml.neural_network.reading import read_source
from fastml.neural_network.request import Given
from fastml.neural_network.tasks import Classes, Numbers
from fastml.neural_network.validation import hold_out
from tests.neural_network.problems import fit, flat, problem

needs_bfloat16 = pytest.mark.skipif(not HAS_BFLOAT16, reason="the processor has no bfloat16 products")


REGRESSIONS = ["california_housing", "flights"]
CLASSIFICATIONS = [
    "adult",
    "covertype_sample",
    "credit_g",
    "letter",
    "magic",
    "mushroom",
    "nursery",
    "penguins",
    "soybean",
    "vote",
]


@pytest.fixture(params=REGRESSIONS + CLASSIFICATIONS)
def real_table(request, data_file):
    """A few thousand rows, encoded and scaled, and the estimator that suits them."""
    table = pd.read_parquet(data_file(f"{request.param}.parquet")).sample(frac=1, random_state=0)[:3000]
    y = table.pop("target")
    usable = [
        name for name in table if pd.api.types.is_numeric_dtype(table[name]) or table[name].nunique() < 50
    ]
    X = np.nan_to_num(scale(pd.get_dummies(table[usable]).to_numpy(float))).astype(np.float32)
    if request.param in REGRESSIONS:
        return X, scale(y.to_numpy(float)), "MLPRegressor"
    return X, y.to_numpy(str), "MLPClassifier"


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(stepper, "TRIAL_WORK", 0)
    monkeypatch.setattr(stepper, "LEAST_SHARE_WORK", 1000)
    monkeypatch.setattr(stepper, "USUAL_SHARE_WORK", 1000)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(feed, "WINDOW_CELLS", 1000)
    monkeypatch.setattr(feed, "LEAST_RUNS", 50)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(
    ("form", "settings"),
    [
        (np.asarray, {"hidden_layer_sizes": 9}),
        (np.asarray, {"hidden_layer_sizes": (150, 90), "dropout": 0.2}),
        (np.asarray, {"hidden_layer_sizes": (150, 90), "batch_size": 700}),
        (np.asarray, {"solver": "lbfgs"}),
        (sparse.csr_array, {}),
        pytest.param(
            np.float32, {"precision": "bfloat16", "hidden_layer_sizes": (150, 90)}, marks=needs_bfloat16
        ),
    ],
)
def test_same_bits_on_any_threads_even_with_callers_at_once(form, settings):
    X, y = problem("classes", n_rows=803, n_columns=20)
    models = [MLPClassifier(max_iter=3, random_state=0, n_jobs=n_jobs, **settings) for n_jobs in (1, 2, 3, 7)]
    with pytest.warns(UserWarning, match="converge"), ThreadPoolExecutor(2) as pool:
        alone, *others = pool.map(lambda model: model.fit(form(X), y), models)
    for other in others:
        assert_array_equal(flat(other), flat(alone))
        assert other.loss_ == alone.loss_


@pytest.mark.parametrize("settings", [{"dropout": 0.3}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_resumes_from_a_pickle_bit_for_bit(settings):
    X, y = problem("classes", n_rows=450)
    whole = fit(MLPClassifier(max_iter=5, random_state=0, **settings), X, y)
    part = fit(clone(whole).set_params(max_iter=2, warm_start=True), X, y)
    part = fit(pickle.loads(pickle.dumps(part)), X, y)
    part = pickle.loads(pickle.dumps(part)).partial_fit(X, y)
    assert_array_equal(flat(part), flat(whole))
    assert part.loss_curve_ == whole.loss_curve_


def test_partial_fits_spare_the_state_of_a_shallow_copy_and_of_a_failed_call():
    X, y = problem("number")
    model = MLPRegressor(random_state=0).partial_fit(X, y).partial_fit(X, y).partial_fit(X, y)
    twin, expected = copy.copy(model), flat(copy.deepcopy(model).partial_fit(X, y))
    for _ in range(3):
        model.partial_fit(X, -y)
        with pytest.raises(ValueError, match="diverged"):
            twin.partial_fit(X, 1e300 * y)
    assert_array_equal(flat(twin.partial_fit(X, y)), expected)


@pytest.mark.parametrize("windows", [None, "small_windows"])
def test_layout_and_dtype_change_no_bit(windows, request, rng):
    if windows:
        request.getfixturevalue(windows)
    X, y = problem("classes", n_rows=703)
    X, weights = np.rint(3 * X), rng.integers(0, 3, len(X))
    frozen = X.copy()
    frozen.flags.writeable = False
    model = MLPClassifier(8, max_iter=3, early_stopping=True, random_state=0)
    expected = fit(clone(model), X, y, weights)
    for form in [
        np.asfortranarray(X),
        X.astype(np.int8),
        np.repeat(X, 2, axis=1)[:, ::2],
        frozen,
        pd.DataFrame(X),
    ]:
        assert_array_equal(flat(fit(model, form, y, weights)), flat(expected))
        assert_array_equal(model.predict_proba(form), expected.predict_proba(X))


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("order", "CF")
def test_windows_visit_every_row_once(order):
    X, y = problem("number", n_rows=703)
    model = MLPRegressor(hidden_layer_sizes=4, solver="sgd", batch_size=703, max_iter=3, random_state=0)
    expected = fit(clone(model).set_params(shuffle=False), sparse.csr_array(X), y)
    assert_allclose(flat(fit(model, np.asarray(X, order=order), y)), flat(expected), rtol=0, atol=1e-14)


def test_shuffle_is_uniform():
    counts = np.zeros((4, 4))
    for key in range(8000):
        items = np.arange(4)
        shuffle(items, key)
        counts[np.arange(4), items] += 1
    assert_allclose(counts / 8000, 0.25, atol=4 * np.sqrt(0.25 * 0.75 / 8000))


def test_dropout_zeroes_its_share_and_scales_the_rest():
    """Each of 50 hidden units gives 1/50 to the output, whose variance is then p / (50·(1 − p))."""
    start = {"coefs_init": [np.zeros((1, 50)), np.full((50, 1), 0.02)], "intercepts_init": [np.ones(50), [0]]}
    model = MLPRegressor(hidden_layer_sizes=50, dropout=0.3, alpha=0, max_iter=1, learning_rate_init=1e-12)
    fit(model.set_params(random_state=0), np.zeros((40_000, 1)), np.ones(40_000), **start)
    assert_allclose(2 * model.loss_, 0.3 / (50 * 0.7), rtol=0.03)
    assert_allclose(model.predict([[0]]), 1)


def test_weights_equal_repeated_rows_and_class_weights(rng):
    X, y = problem("classes")
    model = MLPClassifier(7, batch_size=1000, max_iter=9, random_state=0)
    X[y == 0] = 1e300
    expected = flat(fit(model, np.repeat(X, y, axis=0), np.repeat(y, y) - 1))
    assert_allclose(flat(fit(model, X, np.maximum(y, 1) - 1, y)), expected, rtol=0, atol=1e-12)
    model.set_params(class_weight={1: 2, 2: 3})
    assert_allclose(flat(fit(model, X[y > 0], y[y > 0] - 1)), expected, rtol=0, atol=1e-12)


def test_own_validation_set_is_watched_and_the_best_weights_kept(rng):
    X, y = problem("classes", n_rows=200)
    y[::3] = rng.integers(0, 4, len(y[::3]))
    watched = {"X_val": sparse.csr_array(X[100:]), "y_val": y[100:], "sample_weight_val": rng.random(100)}
    model = MLPClassifier(learning_rate_init=0.02, early_stopping=True, random_state=0).fit(
        X[:100], y[:100], **watched
    )
    best, weights = np.argmax(model.validation_scores_), watched["sample_weight_val"]
    assert model.n_iter_ == best + 12 == len(model.validation_loss_curve_)
    assert model.t_ == 100 * model.n_iter_
    assert_allclose(model.score(X[100:], y[100:], weights), model.best_validation_score_)
    loss = log_loss(y[100:], model.predict_proba(X[100:]), sample_weight=weights)
    assert_allclose(model.validation_loss_curve_[best], loss)


def test_regressor_is_validated_by_r2():
    X, y = problem("numbers", n_rows=100)
    model = fit(MLPRegressor(max_iter=9, random_state=0), X[:50], y[:50], X_val=X[50:], y_val=y[50:])
    assert_allclose(model.validation_scores_[-1], model.score(X[50:], y[50:]))


def test_warm_start_on_new_rows_forgets_the_old_best_score():
    X, y = problem("binary", n_rows=600)
    model = MLPClassifier(early_stopping=True, warm_start=True, learning_rate_init=0.02, random_state=0)
    assert model.fit(X, y).fit(X, ~y).score(X, ~y) > 0.9


@pytest.mark.parametrize("first_epochs", [30, 2000], ids=["unfinished", "converged"])
def test_warm_start_on_new_rows_is_not_stopped_by_the_old_fit(first_epochs):
    X, y = problem("number", n_rows=300)
    schedule = {
        "solver": "sgd",
        "learning_rate": "adaptive" if first_epochs > 30 else "constant",
        "learning_rate_init": 0.01,
    }
    model = fit(MLPRegressor(max_iter=first_epochs, warm_start=True, random_state=0, **schedule), X, y)
    assert fit(model.set_params(n_iter_no_change=11, max_iter=100), X, -y).score(X, -y) > 0.98


def test_no_class_is_held_out_whole():
    y = np.repeat([0, 1, 2], [145, 1, 154])
    task, source = Classes(np.arange(3), "softmax", 3), read_source(Given(y[:, None], y, None), "labels", 1)
    courses = hold_out(source.course(task, np.dtype(float), None), task, 0.1, seed=0)
    (kept,), (held,) = (course.lessons for course in courses)
    assert np.bincount(y[held.chosen]).tolist() == [14, 0, 15]
    assert (kept.chosen != held.chosen).all()


def test_learns_each_real_table_as_well_as_scikit_learn(real_table):
    X, y, name = real_table
    found, wanted = (
        [
            fit(getattr(library, name)(max_iter=10, random_state=seed), X[::2], y[::2]).score(
                X[1::2], y[1::2]
            )
            for seed in range(4)
        ]
        for library in (fastml, theirs)
    )
    assert np.mean(found) >= np.mean(wanted) - 2 * np.std(wanted)


@pytest.mark.parametrize("precision", ["full", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_learns_digits_as_well_as_scikit_learn(precision):
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32)

    def scores(kind, **settings):
        models = (kind((33, 70), max_iter=30, random_state=seed, **settings) for seed in range(5))
        return [fit(model, X[::2], y[::2]).score(X[1::2], y[1::2]) for model in models]

    wanted = scores(theirs.MLPClassifier)
    assert np.mean(scores(MLPClassifier, precision=precision)) > np.mean(wanted) - np.std(wanted)


@needs_bfloat16
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "hidden"), [(1, 1, (1, 1)), (7, 300, (5, 131)), (301, 2, (600, 3))]
)
def test_bfloat16_step_is_within_its_rounding(n_rows, n_columns, hidden, form):
    X, y = problem("numbers", n_rows, n_columns)
    model = MLPRegressor(
        hidden_layer_sizes=hidden, activation="tanh", solver="sgd", max_iter=1, random_state=0
    )
    start = flat(fit(clone(model).set_params(learning_rate_init=1e-30), X, y))
    exact = flat(fit(model.set_params(learning_rate_init=0.01), X, y)) - start
    rounded = flat(fit(model.set_params(precision="bfloat16"), form(X), y)) - start
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 2**-6


@pytest.mark.parametrize("n_classes", [25, 5000])
def test_windows_of_sorted_rows_hold_every_class(n_classes, monkeypatch):
    monkeypatch.setattr(feed, "WINDOW_ROWS", 100_000)
    y = np.arange(500_000) * n_classes // 500_000
    source = read_source(Given(y[:, None], y, None), "numbers", 1)
    (lesson,) = source.course(Numbers(1, "identity"), np.dtype(float), None).lessons
    stretches = feed.Feed(lesson, 1, n_classes, 1).stretches(key=5)
    windows = [examples.targets[order, 0].astype(int) for examples, order in stretches]
    assert_allclose(
        [np.bincount(window) for window in windows], np.full((5, n_classes), 1e5 / n_classes), 0.2
    )


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("layers", [(8,), (8, 8, 8), (8, 40)])
def test_layers_changed_by_hand_start_the_optimiser_afresh(layers, is_pickled, rng):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    model = MLPRegressor(hidden_layer_sizes=(8, 8), shuffle=False).partial_fit(X, y)
    model = pickle.loads(pickle.dumps(model)) if is_pickled else model
    other = MLPRegressor(hidden_layer_sizes=layers, shuffle=False, max_iter=1).partial_fit(X, y)
    model.coefs_, model.intercepts_, model.hidden_layer_sizes = other.coefs_, other.intercepts_, layers
    with pytest.warns(ConvergenceWarning):
        other.fit(X, y, coefs_init=model.coefs_, intercepts_init=model.intercepts_)
    assert_array_equal(model.partial_fit(X, y).predict(X), other.predict(X))
