"""Least squares on sparse tables with many columns, which is solved by iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import LinearRegression, Ridge
from fastml.linear_model.least_squares import conjugate, dual, routes
from tests.linear_model.plain import dense, least_squares, relative_error, theta_of


@pytest.mark.parametrize("shape", [(2000, 300), (150, 400)], ids=str)
@pytest.mark.parametrize("alpha", [0, 2])
def test_wide_sparse_tables_are_solved_by_iteration(shape, alpha, rng):
    X, weights = (
        sparse.random_array(shape, density=0.05, format="csr", rng=rng),
        rng.uniform(0.5, 2, shape[0]),
    )
    X, Y = sparse.hstack([X, X[:, :2] * 3]), rng.normal(size=(shape[0], 2)) + 5
    model = Ridge(alpha, max_iter=1000).fit(X, Y, weights)
    assert model.solver_ == "sparse_cg"
    assert relative_error(theta_of(model), least_squares(X, Y, weights, alpha)) < 1e-6
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        Ridge(alpha, max_iter=2).fit(X, Y)


def test_slow_iteration_gives_way_to_the_gram_matrix(rng):
    X = sparse.random_array((2000, 300), density=0.05, format="csr", rng=rng) * np.geomspace(1e-4, 1e4, 300)
    X = sparse.hstack([X, X[:, [150]] * 2])
    model = LinearRegression().fit(X, y := rng.normal(size=2000))
    assert model.solver_ == "cholesky"
    assert_allclose(theta_of(model), least_squares(dense(X), y), rtol=1e-5)


def test_a_hundred_thousand_sparse_columns(rng):
    X, y = sparse.random_array((400, 100_000), density=2e-4, format="csr", rng=rng), rng.normal(size=400)
    model = Ridge(0.5).fit(X, y)
    assert_allclose(X.T @ (y - model.predict(X)), 0.5 * model.coef_, atol=1e-7)


@pytest.mark.parametrize("constant", [20240101, 1.7e9 + 0.1, 1.7e18])
def test_a_constant_among_many_sparse_columns_gets_no_coefficient(constant, rng):
    X = np.eye(300)[rng.integers(0, 300, 3000)]
    y = X @ rng.normal(size=300) + rng.normal(size=3000)
    model = LinearRegression().fit(sparse.csr_array(np.column_stack([X, np.full(3000, constant)])), y)
    assert_allclose(model.coef_, np.append(LinearRegression().fit(X, y).coef_, 0), atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("most_cached", [0, 1000])
@pytest.mark.parametrize("trap", [None, "equal rows", "huge column"])
def test_a_very_wide_sparse_table_is_solved_in_the_dual_if_it_can_be(
    intercept, dtype, trap, most_cached, rng, monkeypatch
):
    X = sparse.random_array((150, 700), density=0.02, format="lil", dtype=dtype, rng=rng)
    X[:, 3] = 1e7 * rng.random((150, 1)) if trap == "huge column" else 0.5
    if trap == "equal rows":
        X[5], X[7:20] = 0, X[[7] * 13]
    Y, weights = rng.normal(size=(150, 2)) + 1e4, rng.integers(0, 4, 150)
    monkeypatch.setattr(dual, "LEAST_COLUMNS", 0)
    monkeypatch.setattr(dual, "MOST_CACHED_COLUMNS", most_cached)
    if trap is None:
        monkeypatch.delattr(routes, "fit_iteratively")
    alphas = [30 if trap == "huge column" else 0, 3]
    model = Ridge(alphas, fit_intercept=intercept, tol=1e-11).fit(X, Y, weights)
    for found, y, alpha in zip(theta_of(model), Y.T, alphas, strict=True):
        (expected,) = least_squares(X, y, weights, alpha, intercept)
        assert relative_error(found[1:], expected[1:]) < 1e-6
        assert found[0] == pytest.approx(expected[0], rel=1e-7)


@pytest.mark.parametrize("is_redundant", [False, True])
def test_uneven_sparse_columns_are_preconditioned_only_if_the_solution_stays_shortest(is_redundant, rng):
    X = rng.random((4000, 300)) * (rng.random((4000, 300)) < 1 / np.arange(2, 302))
    X[:, -1] = 3 * X[:, 20] + X[:, 100] if is_redundant else X[:, -1]
    model = LinearRegression(max_iter=1000).fit(sparse.csr_array(X), y := rng.normal(size=4000))
    assert (model.n_iter_ > 40) == is_redundant
    assert relative_error(theta_of(model), least_squares(X, y)) < 1e-6


def test_large_columns_that_can_fit_the_rows_alone_still_get_short_coefficients(rng):
    X = sparse.random_array((50, 3000), density=0.01, rng=rng).toarray()
    X[:, :100], y = rng.normal(size=(50, 100)) * np.geomspace(1e2, 1e4, 100), rng.normal(size=50)
    assert relative_error(Ridge().fit(sparse.csr_array(X), y).coef_, Ridge().fit(X, y).coef_) < 1e-5


def test_a_constant_target_of_a_wide_sparse_table(rng):
    X = sparse.random_array((300, 5000), density=0.01, format="csr", rng=rng)
    assert_allclose(
        theta_of(LinearRegression().fit(X, np.full(300, 0.1)))[0], np.eye(1, 5001)[0] / 10, atol=1e-15
    )


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("n_dense", [70, 150])
def test_many_badly_scaled_columns_in_a_wide_sparse_table(alpha, n_dense, rng):
    uneven = rng.normal(size=(120, n_dense)) * 10 ** rng.uniform(0, 7, n_dense)
    rest, y = sparse.random_array((120, 1000), density=0.01, rng=rng), rng.normal(size=120)
    X = sparse.hstack([uneven, rest, sparse.csr_array((120, 5000))], format="csr")
    model = (Ridge() if alpha else LinearRegression()).fit(X, y)
    left, singular, right = np.linalg.svd(
        X[:, :1150].toarray() - X[:, :1150].mean(axis=0), full_matrices=False
    )
    expected = (y @ left * singular / (singular**2 + alpha))[:-1] @ right[:-1]
    assert model.solver_ == "sparse_cg"
    assert relative_error(model.coef_[:1150], expected) < 1e-6


def one_hot_beside_raw_numbers(rng, largest, likeness=0):
    codes = (rng.random((2, 1500)) ** 3 * 150).astype(int)
    numbers = (rng.normal(size=(1500, 30)) + likeness * rng.normal(size=(1500, 1))) * np.geomspace(
        1, largest, 30
    )
    return sparse.csr_array(np.hstack([numbers, *np.eye(150)[codes]])), rng.normal(size=1500)


@pytest.mark.parametrize(("largest", "likeness"), [(1e6, 0), (1e6, 300), (1e15, 0)])
def test_full_one_hot_blocks_beside_raw_numbers_get_the_shortest_solution(largest, likeness, rng):
    X, y = one_hot_beside_raw_numbers(rng, largest, likeness)
    model, direct = LinearRegression(max_iter=5000).fit(X, y), LinearRegression(solver="cholesky").fit(X, y)
    assert relative_error(model.coef_, direct.coef_) < 1e-6
    assert_allclose(model.predict(X), direct.predict(X), atol=1e-6)


def test_where_the_shortest_solution_is_out_of_reach_the_fit_is_still_the_best(rng, monkeypatch):
    monkeypatch.setattr(conjugate, "MOST_REMEMBERED_CELLS", 3000)
    X, y = one_hot_beside_raw_numbers(rng, 1e12)
    with pytest.warns(ConvergenceWarning):
        model = LinearRegression(max_iter=700).fit(X, y)
    assert_allclose(model.predict(X), LinearRegression(solver="cholesky").fit(X, y).predict(X), atol=1e-6)
