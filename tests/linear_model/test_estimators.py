"""What all the linear estimators promise."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.linear_model import LinearRegression, LogisticRegression, Ridge
from tests.linear_model.plain import FORMS, classification, theta_of

MODELS = [LinearRegression(), Ridge(), LogisticRegression()]
every_model = pytest.mark.parametrize(
    "model", [*MODELS, LogisticRegression(solver="gd", max_iter=3, tol=0)], ids=str
)


@parametrize_with_checks(MODELS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_model
@pytest.mark.parametrize(("form", "n_classes"), [("C", 2), ("Fortran", 3), ("sparse", 2)])
def test_the_same_bits_on_any_number_of_threads(model, form, n_classes, rng):
    X, y = classification(rng, 40_000, 25, n_classes)
    X = FORMS[form](X * (X > 0))
    first, *others = (clone(model).set_params(n_jobs=threads).fit(X, y) for threads in (1, 2, 3))
    for other in others:
        assert_array_equal(theta_of(other), theta_of(first))
        assert_array_equal(other.predict(X), first.predict(X))


@every_model
def test_data_as_people_hold_it(model, rng, tmp_path):
    X, y = classification(rng, 200, 3)
    X, names = np.round(3 * X), ["a", "b", "c"]
    expected = theta_of(clone(model).fit(X, y))
    np.save(tmp_path / "X.npy", X)
    for held in [
        X.astype(np.int8),
        X.astype(">f8"),
        X.tolist(),
        X.repeat(2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X, columns=names).astype({"a": "Int64"}),
        pl.DataFrame(X, names),
    ]:
        assert_allclose(theta_of(clone(model).fit(held, y)), expected, rtol=1e-12)


@every_model
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(30, 3), (40_000, 25), (20, 300)], ids=str)
@pytest.mark.parametrize(("cell", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_last_cell_is_named_even_at_weight_zero(model, form, shape, cell, word, rng):
    X, y = classification(rng, *shape)
    model = clone(model).fit(X, y)
    before, X[-1, -1] = theta_of(model), cell
    X, message = FORMS[form](X), f"{word}.*column {shape[1] - 1}, row {shape[0] - 1}"
    for call in (
        lambda: model.fit(X, y),
        lambda: model.fit(X, y, np.arange(len(y))[::-1]),
        lambda: model.predict(X),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(theta_of(model), before)


@every_model
@pytest.mark.parametrize("shape", [(30, 3), (20, 300)], ids=str)
def test_inputs_are_left_alone(model, shape, rng):
    arguments = *classification(rng, *shape), rng.random(shape[0])
    copies = [array.copy() for array in arguments]
    clone(model).fit(*arguments)
    for array, copy in zip(arguments, copies, strict=True):
        assert_array_equal(array, copy)


@pytest.mark.parametrize("size", [1e-80, 1e80])
@pytest.mark.parametrize("model", [LinearRegression(), LogisticRegression(C=np.inf)], ids=str)
def test_only_the_ratios_of_weights_count_without_a_penalty(model, size, rng):
    (X, y), weights = classification(rng, 130_000, 40), rng.random(130_000)
    usual, extreme = (clone(model).fit(X.astype(np.float32), y, weights * unit) for unit in (1, size))
    assert_allclose(theta_of(extreme), theta_of(usual), rtol=1e-5, atol=1e-7)


@every_model
def test_coefficients_edited_to_another_width_are_refused(model, rng):
    X, y = classification(rng, 30, 3)
    model = clone(model).fit(X, y)
    model.coef_ = model.coef_[..., :1]
    with pytest.raises(ValueError, match="coef_ has 1 columns"):
        model.predict(X)


@pytest.mark.parametrize("n_rows", [200, 40_000])
def test_a_penalty_makes_up_for_columns_whose_squares_vanish(n_rows):
    x = np.linspace(0, 10, n_rows)
    X, y = np.exp(-((x[:, None] - np.arange(31)) ** 2)), np.sin(x)
    assert_allclose(Ridge(np.array(1.0)).fit(X, y).coef_, linear_model.Ridge().fit(X, y).coef_, atol=1e-9)
    exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y > 0)
    assert_allclose(LogisticRegression(tol=1e-12).fit(X, y > 0).coef_, exact.coef_, atol=1e-6)


def test_coefficients_set_by_hand_predict():
    line, odds = LinearRegression(), LogisticRegression()
    line.coef_, line.intercept_ = np.array([1.0, 2.0]), 3.0
    odds.coef_, odds.intercept_, odds.classes_ = np.array([[1.0, 2.0]]), np.zeros(1), ["no", "yes"]
    assert_array_equal(line.predict([[1, 1]]), [6])
    assert_array_equal(odds.predict([[1, 1], [1, -1]]), ["yes", "no"])


def test_a_tolerance_of_zero_ends_where_rounding_does(rng):
    X = rng.standard_normal((300, 4))
    assert LogisticRegression(tol=0).fit(X, X[:, 0] + rng.standard_normal(300) > 0).n_iter_ < 30


@pytest.mark.parametrize("n_rows", [1, 5, 200_000])
@pytest.mark.parametrize("n_targets", [1, 3])
def test_sparse_queries_need_not_be_canonical_but_must_be_sound(n_rows, n_targets, rng):
    model = LinearRegression().fit(rng.normal(size=(20, 4)), rng.normal(size=(20, n_targets)))
    cells, places, starts = (
        rng.normal(size=3 * n_rows),
        rng.integers(0, 4, 3 * n_rows),
        3 * np.arange(n_rows + 1),
    )
    X = sparse.csr_matrix((cells, places, starts), (n_rows, 4))
    assert_allclose(model.predict(X), model.predict(X.toarray()), atol=1e-14)
    for name, value in [("indices", 4), ("indices", -1), ("indptr", 10**9), ("indptr", -1)]:
        broken = X.copy()
        getattr(broken, name)[-2] = value
        with pytest.raises(ValueError, match=r"ind(ices|ptr|ex)"):
            model.predict(broken)
