import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model as peer

from fastml import load, save
from fastml.linear_model import LinearRegression, LogisticRegression, Ridge
from fastml.linear_model.least_squares import non_negative, refinement, tall
from tests.linear_model.plain import (
    FORMS,
    NIST,
    least_squares,
    nist,
    regression,
    relative_error,
    theta_of,
    with_ones,
)

# Small, tall, with many columns, and wide: each is solved in its own way.
SHAPES = [(30, 4), (6000, 70), (400, 140), (12, 30), (40, 150)]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)
every_form = pytest.mark.parametrize("form", FORMS)


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("way", ["C", "Fortran", "sparse", "in chunks"])
def test_nist_certified_digits(name, way, data_file):
    X, y, problem = nist(data_file, name)
    model = LinearRegression(fit_intercept=problem["intercept"])
    if way in FORMS:
        model.fit(FORMS[way](X), y)
    else:
        for chunk in np.array_split(np.arange(len(y)), 4):
            model.partial_fit(X[chunk], y[chunk])
    assert model.rank_ == X.shape[1]
    found = theta_of(model)[0, 1 - problem["intercept"] :]
    assert_allclose(found, problem["certified"], rtol=1e-7 if name == "Filip" else 1e-13)


@pytest.mark.parametrize("name", ["Filip", "Wampler1", "Wampler5"])
def test_a_large_ill_conditioned_table_gets_a_second_pass(name, data_file):
    X, y, problem = nist(data_file, name)
    model = LinearRegression().fit(np.tile(X, (30_000, 1)), np.tile(y, 30_000))
    assert model.n_iter_ == 2
    assert_allclose(theta_of(model)[0], problem["certified"], rtol=1e-7 if name == "Filip" else 1e-13)


@every_shape
@every_form
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_targets_and_penalties(shape, form, intercept, rng):
    (X, Y), weights = regression(rng, *shape, n_targets=2), rng.random(shape[0])
    model = Ridge([0, 7.5], fit_intercept=intercept).fit(FORMS[form](X), Y, weights)
    expected = np.vstack(
        [least_squares(X, y, weights, alpha, intercept) for y, alpha in zip(Y.T, [0, 7.5], strict=True)]
    )
    assert_allclose(theta_of(model), expected, atol=1e-9)
    assert_allclose(model.predict(FORMS[form](X)), expected[:, 0] + X @ expected[:, 1:].T, atol=1e-8)
    assert model.n_iter_ == 1


@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 20), st.booleans(), st.integers(0, 99))
@pytest.mark.every_width
def test_any_small_table_gets_its_shortest_solution_and_rank(n, d, rank, intercept, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(-3, 4, (n, rank)) @ rng.integers(-3, 4, (rank, d)), rng.normal(size=n)
    model = LinearRegression(fit_intercept=intercept).fit(np.asfortranarray(X), y)
    assert model.rank_ == np.linalg.matrix_rank(X - intercept * X[0])
    assert_allclose(theta_of(model), least_squares(X, y, intercept=intercept), atol=1e-9)


@every_shape
def test_attributes_match_scikit_learn(shape, rng):
    X, y = regression(rng, *shape)
    for target, name in [(y, "LinearRegression"), (y[:, None], "LinearRegression"), (y[:, None], "Ridge")]:
        ours, theirs = globals()[name]().fit(X, target), getattr(peer, name)().fit(X, target)
        for attribute in {"coef_", "intercept_", "rank_", "singular_"} & set(vars(theirs)):
            assert_allclose(
                getattr(ours, attribute), getattr(theirs, attribute), atol=1e-8, strict=attribute != "rank_"
            )
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [200, 150_000])
def test_celsius_beside_kelvin_and_a_full_one_hot_block(dtype, n, rng):
    celsius, group, other = rng.normal(15, 8, n), rng.integers(0, 4, n), rng.normal(size=(n, 34))
    X = np.column_stack([celsius + 273.15, other, celsius, np.eye(4)[group]])
    y = 2 * celsius + group + rng.normal(size=n)
    model = LinearRegression().fit(X.astype(dtype), y)
    assert model.rank_ == 38
    assert_allclose(
        theta_of(model), least_squares(X, y), rtol=2e-5, atol=2e-5 if dtype is np.float32 else 1e-10
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("flaw", [None, "slight departure", "close floats", "fractions"])
def test_relations_among_whole_numbers_need_no_exact_pass(intercept, flaw, rng, monkeypatch):
    n, (hour, minute) = 20_000, rng.integers(0, 24, (2, 20_000))
    flags = [np.eye(k)[rng.integers(0, k, n)] for k in (3, 70)]
    X = np.column_stack(
        [rng.normal(size=(n, 2)), *flags, hour, minute, 100 * hour + minute, np.full(n, 2013)]
    )
    if flaw == "slight departure":  # the same sum, and the same sum of squares to rounding
        X[np.flatnonzero(X[:, 2])[:2], 2] += [2.0**-30, -(2.0**-30)]
    elif flaw:
        X[:, 1] = X[:, 0] / 3 + (flaw == "close floats") * 1e-9 * X[:, 1]
    y = X[:, :60] @ rng.normal(size=60) + rng.normal(size=n)
    exact = LinearRegression(fit_intercept=intercept).partial_fit(X, y)
    if not flaw:
        monkeypatch.setattr(tall, "measure_exactly", None)
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    monkeypatch.undo()
    assert model.summary().blanked == exact.summary().blanked
    for _ in range(2):
        assert model.rank_ == exact.rank_
        assert relative_error(theta_of(model), theta_of(exact)) < 1e-9
        model.partial_fit(X[:99], y[:99]), exact.partial_fit(X[:99], y[:99])


def test_threads_share_an_elimination_and_change_no_bit(rng):
    X, y = regression(rng, 700, 510)
    X[:, 100] = X[:, 7] - X[:, 300]
    alone, *shared = (LinearRegression(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 3))
    assert alone.rank_ == 509
    assert_allclose(X.T @ (alone.predict(X) - y), 0, atol=1e-7)
    assert all(np.array_equal(theta_of(alone), theta_of(model)) for model in shared)


MIXED_FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.astype({"C": "Float32", "K": "float[pyarrow]"}),
    "float16": lambda frame: frame.astype({"C": "float16", "K": "float16"}),
    "Polars": pl.from_pandas,
    "Arrow": pa.table,
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("kind", MIXED_FRAMES)
def test_each_column_has_the_rounding_of_its_own_dtype(kind, rng, tmp_path):
    celsius, seconds = rng.normal(15, 8, 500), rng.integers(0, 9, 500)
    frame = pd.DataFrame({"C": celsius, "K": celsius + 273.15}, dtype="float32").assign(time=seconds + 10**9)
    X, y = MIXED_FRAMES[kind](frame), 2 * celsius + 3 * seconds + rng.normal(size=500)
    save(LinearRegression().fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(frame.astype(float)[:3], y[:3])
    assert model.rank_ == 2
    assert_allclose(model.coef_, [1, 1, 3], atol=0.1)
    summary = LogisticRegression(C=np.inf).fit(X, y + rng.normal(0, 20, 500) > 40).summary()
    assert summary.blanked[1:] == ["collinear", "collinear", ""]


@pytest.mark.parametrize("shape", [(500, 2), (60, 200)], ids=str)
def test_float16_has_its_own_rounding(shape, rng):
    X = np.outer(y := rng.normal(size=shape[0]), rng.uniform(1, 2, shape[1])).astype(np.float16)
    assert LinearRegression().fit(X, y).rank_ == 1


def test_float32_sums_do_not_hide_collinear_flags(rng):
    X = (rng.random((150_000, 40)) < 0.3).astype(np.float32)
    for factor in 3, 0.7, 11:
        X[:, -1] = factor * X[:, 0]
        assert LinearRegression().fit(X, X.sum(axis=1)).rank_ == 39


@pytest.mark.parametrize(("closeness", "n_passes"), [(1, 2), (1e-2, 3), (1e-5, 2)])
@pytest.mark.parametrize("alpha", [0, 50])
def test_float32_agrees_with_float64(closeness, n_passes, alpha, rng):
    X, y = regression(rng, 140_000, 40)
    X[:, 0] = X[:, 1] + closeness * X[:, 0]
    X = (X + 20).astype(np.float32)
    narrow, wide = (Ridge(alpha).fit(table[:-500], y[:-500]) for table in (X, X.astype(float)))
    assert narrow.coef_.dtype == narrow.predict(X).dtype == np.float32
    assert relative_error(narrow.coef_, wide.coef_) < 2e-6
    assert narrow.n_iter_ <= n_passes
    if not alpha:
        assert_allclose(narrow.summary().std_err, wide.summary().std_err, rtol=1e-3)
    assert relative_error(*(model.partial_fit(X[-500:], y[-500:]).coef_ for model in (narrow, wide))) < 1e-5


@pytest.mark.parametrize("n", [100, 700_000])
def test_nearly_equal_columns_leave_residuals_as_small_as_qr(n, rng):
    base, noise = rng.normal(size=(2, n))
    X, y = (
        np.column_stack([base, base + 1e-8 * noise, rng.normal(size=(n, 3))]),
        noise + rng.normal(size=n) / 10,
    )
    model, (basis, _) = LinearRegression().fit(X, y), np.linalg.qr(X - X.mean(axis=0))
    assert model.rank_ == 5
    assert np.std(y - model.predict(X)) == pytest.approx(np.std(y - basis @ (basis.T @ y)), rel=1e-7)


@every_form
@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_units_and_offsets_change_nothing(form, shape, rng):
    X, y = regression(rng, *shape)
    X, scales, offsets = np.round(X * 64) / 64, np.ones(shape[1]), np.zeros(shape[1])
    scales[:2], offsets[2] = (1e-9, 1e120), 1e12
    model = LinearRegression().fit(FORMS[form](X * scales + offsets), y)
    assert_allclose(model.coef_ * scales, least_squares(X, y)[0, 1:], rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wide_table_of_low_rank(dtype, rng):
    X, y = rng.normal(size=(60, 9)) @ rng.normal(size=(9, 200)) + 5, rng.normal(size=60)
    X[:, 0] = 1e-4 * rng.normal(size=60)
    model, expected = LinearRegression().fit(X.astype(dtype), y), least_squares(X, y)
    assert (model.rank_, model.solver_) == (10, "svd")
    assert_allclose(model.predict(X), with_ones(X) @ expected[0], atol=1e-4)
    assert dtype is np.float32 or relative_error(theta_of(model), expected) < 1e-8
    assert relative_error(theta_of(Ridge(1e-4).fit(X, y)), least_squares(X, y, alpha=1e-4)) < 1e-8


@every_shape
@every_form
def test_integer_weights_equal_repeated_rows(shape, form, rng):
    (X, y), weights = regression(rng, *shape), rng.integers(0, 5, shape[0])
    X[0], y[0], weights[0] = 1e200, -1e200, 0
    weighted = LinearRegression().fit(FORMS[form](X), y, weights)
    assert_allclose(theta_of(weighted), least_squares(X.repeat(weights, 0), y.repeat(weights)), atol=1e-9)


@pytest.mark.parametrize("shape", [*SHAPES, (900, 300)], ids=str)
@pytest.mark.parametrize("form", ["C", "sparse"])
@pytest.mark.parametrize("alpha", [0, 3])
def test_positive(shape, form, alpha, rng):
    X, y = regression(rng, *shape)
    model = Ridge(alpha, positive=True).fit(FORMS[form](X), y)
    table = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(shape[1])])
    best = optimize.nnls(table, np.pad(y - y.mean(), (0, shape[1])))[1] ** 2
    assert model.coef_.min() >= 0
    assert np.sum((model.predict(X) - y) ** 2) + alpha * model.coef_ @ model.coef_ == pytest.approx(
        best, rel=1e-9, abs=1e-9
    )


@every_form
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_chunks_give_the_model_of_one_fit(form, first, rng):
    (X, Y), weights = regression(rng, 7000, 70, n_targets=2), rng.random(7000)
    X[:, 0], X[:6500, 1], X[:, 2] = (
        np.arange(7000) + 1e9,
        0 if first == "partial_fit" else X[:6500, 1],
        X[:, 2] / 1e6,
    )
    model = Ridge(1e-3)
    cuts = [0, 6000, 6001, 7000] if first == "fit" else [0, 1, 3, 50, 6600, 7000]
    for position, chunk in enumerate(map(slice, cuts, cuts[1:])):
        getattr(model, "partial_fit" if position else first)(FORMS[form](X[chunk]), Y[chunk], weights[chunk])
    assert_allclose(theta_of(model), theta_of(Ridge(1e-3).fit(X, Y, weights)), rtol=1e-9)


def test_a_bad_chunk_is_refused_and_forgotten(rng):
    X, y = regression(rng, 40, 3)
    model = LinearRegression().partial_fit(X[:20], y[:20])
    for chunk, message in [
        ((X * np.nan, y), "NaN"),
        ((X, X), "number of targets"),
        ((X[:, :2], y), "2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
    assert_allclose(theta_of(model.partial_fit(X[20:], y[20:])), least_squares(X, y))
    with pytest.raises(ValueError, match="at most 4096 columns"):
        Ridge().partial_fit(sparse.eye_array(50_000), np.ones(50_000))


@every_shape
@pytest.mark.parametrize("size", [1e200, 1e-170])
def test_values_that_cannot_be_squared_are_refused(shape, size, rng):
    X, y = regression(rng, *shape)
    with pytest.raises(ValueError, match="too large or too small"):
        LinearRegression().fit(X * size, y)


def test_constant_columns_and_targets(rng):
    X = np.column_stack([np.full(300, 0.1), np.zeros(300), rng.normal(size=300)])
    model = LinearRegression().fit(X, np.full(300, 7.3), rng.random(300))
    assert model.rank_ == 1
    assert_array_equal(theta_of(model), [[7.3, 0, 0, 0]])


@pytest.mark.parametrize("n_distinct", [25, 40, 45, 55])
@pytest.mark.parametrize("constant", [1, 2024.1])
def test_a_constant_column_adds_no_rank_to_a_wide_table(n_distinct, constant, rng):
    X, y = rng.normal(size=(n_distinct, 300)).repeat(2, axis=0), rng.normal(size=2 * n_distinct)
    model = LinearRegression().fit(np.column_stack([X, np.full(len(X), constant)]), y)
    assert model.rank_ == n_distinct - 1
    assert_allclose(model.coef_, np.append(LinearRegression().fit(X, y).coef_, 0), atol=1e-12)


def test_chunks_of_no_weight_add_nothing(rng):
    X, y = regression(rng, 40, 3)
    model = LinearRegression().partial_fit(X * 1e9, y, np.zeros(40))
    assert not hasattr(model, "coef_")
    assert_allclose(theta_of(model.partial_fit(X, y).partial_fit(X, -y, np.zeros(40))), least_squares(X, y))
    with pytest.raises(ValueError, match="non-zero weight"):
        model.fit(X, y, np.zeros(40))


@pytest.mark.parametrize("shape", [*SHAPES, (140_000, 40)], ids=str)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_last_target_is_named(shape, value, word, rng):
    X, y = rng.random(shape, np.float32), np.append(np.ones(shape[0] - 1), value)
    for fit in Ridge().fit, Ridge().partial_fit, LinearRegression(solver="gd").fit:
        with pytest.raises(ValueError, match=f"Input y contains {word}"):
            fit(X, y)


@pytest.mark.parametrize("closeness", [1, 1e-2, 1e-6, 0])
def test_the_condition_of_many_columns_is_probed(closeness, rng):
    X, y = regression(rng, 900, 250)
    X[:, 0] = X[:, 9] + closeness * X[:, 0]
    model = LinearRegression().fit(X, y)
    assert (model.n_iter_, model.rank_) == (1 + (closeness < 1e-3), 250 - (closeness == 0))
    assert relative_error(theta_of(model), least_squares(X, y)) < 1e-8


@pytest.mark.parametrize("shape", [(60, 20), (20, 60), (30, 30), (1, 3)], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_the_stepwise_non_negative_solver_agrees_with_scipys(shape, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=shape) + seed * rng.normal(size=(shape[0], 1)), rng.normal(size=(shape[0], 2))
    X[:, 0], X[:, 1] = X[:, -1] + 1e-9 * seed * X[:, 0], 0
    best = non_negative.solve_non_negative(X, Y)
    monkeypatch.setattr(non_negative, "MOST_UNBROKEN_WORK", 0)
    found = non_negative.solve_non_negative(X, Y)
    assert found.min() >= 0
    assert_allclose(X @ found.T, X @ best.T, atol=1e-9)


@pytest.mark.parametrize("closeness", [3e-2, 1e-2, 3e-3, 1e-3])
def test_float32_sums_leave_standard_errors_three_digits(closeness, rng, monkeypatch):
    monkeypatch.setattr(refinement, "LEAST_WORK", 0)
    for X in rng.normal(size=(20_000, 40)), rng.integers(0, 5, (20_000, 40)) / 10 + 7:
        X[:, 0] = X[:, 1] + X[:, 2] + closeness * X[:, 0]
        X, y = X.astype(np.float32), X[:, 3] + rng.normal(size=len(X))
        narrow, wide = (LinearRegression().fit(table, y).summary() for table in (X, X.astype(float)))
        assert_allclose(narrow.std_err, wide.std_err, rtol=1e-3)


def test_positive_on_a_few_rows_with_many_zeros(rng):
    for _ in range(300):
        X, y = rng.normal(size=(3, 50)) * (rng.random((3, 50)) < 0.4), rng.normal(size=3)
        model = Ridge(positive=True).fit(X, y)
        slopes = (model.predict(X) - y) @ X + model.coef_
        assert_allclose(np.minimum(slopes, model.coef_), 0, atol=1e-9)
