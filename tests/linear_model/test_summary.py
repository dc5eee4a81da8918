import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastml import load, save
from fastml.linear_model import LinearRegression, LogisticRegression, Ridge
from tests.linear_model.plain import NIST, classification, nist, regression, with_ones


def assert_agrees(summary, result, rtol, terms=slice(None), theirs=slice(None)):
    intervals = np.asarray(result.conf_int(1 - summary.level)).reshape(-1, 2).T
    columns = [
        np.ravel(column, "F") for column in (result.params, result.bse, result.tvalues, result.pvalues)
    ]
    for name, expected in zip(
        ["coef", "std_err", "statistic", "p_value", "lower", "upper"], [*columns, *intervals], strict=True
    ):
        assert_allclose(getattr(summary, name)[terms], expected[theirs], rtol, 1e-12, err_msg=name)


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_statistics(name, data_file):
    X, y, problem = nist(data_file, name)
    summary = LinearRegression(fit_intercept=problem["intercept"]).fit(X, y).summary()
    found = [*summary.std_err, summary.statistics["residual standard deviation"], summary.statistics["R²"]]
    expected = [*problem["certified_sd"], problem["residual_sd"], problem["r_squared"]]
    assert_allclose(found, expected, 1e-7 if name == "Filip" else 1e-12, 1e-9 * (name == "Wampler1"))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(50, 3), (6000, 70), (400, 140)], ids=str)
def test_least_squares_agrees_with_statsmodels(intercept, shape, rng):
    (X, Y), weights = regression(rng, *shape, n_targets=2), rng.random(shape[0])
    summary = LinearRegression(fit_intercept=intercept).fit(X, Y, weights).summary(0.9, target=1)
    result = sm.WLS(Y[:, 1], with_ones(X) if intercept else X, weights).fit()
    assert_agrees(summary, result, 1e-8)
    found = [summary.statistics[name] for name in ("R²", "adjusted R²", "F statistic", "p-value of F")]
    assert_allclose(found, [result.rsquared, result.rsquared_adj, result.fvalue, result.f_pvalue], 1e-8)


@pytest.mark.parametrize(("n", "n_classes"), [(300, 2), (300, 3), (60_000, 2)])
def test_logistic_agrees_with_statsmodels(n, n_classes, rng):
    X, y = classification(rng, n, 12, n_classes)
    X[:, 0] += 100
    summary = LogisticRegression(C=np.inf).fit(X, y).summary()
    result = (sm.Logit if n_classes == 2 else sm.MNLogit)(y, with_ones(X)).fit(disp=0, tol=1e-12)
    assert_agrees(summary, result, 1e-5)
    found = [summary.statistics[name] for name in ("log-likelihood", "pseudo-R²", "AIC")]
    assert_allclose(found, [result.llf, result.prsquared, result.aic], 1e-7)


@pytest.mark.parametrize(
    "model", [LinearRegression(), LogisticRegression(C=np.inf)], ids=["linear", "logistic"]
)
class TestBothModels:
    def test_p_values_do_not_depend_on_units(self, model, rng):
        X, y = classification(rng, 200, 3)
        p_values = [model.fit(X * scales, y).summary().p_value for scales in (1, [1e-9, 1, 1e9])]
        assert_allclose(*p_values, rtol=1e-7)

    def test_collinear_terms_are_blanked_and_the_rest_reported(self, model, rng):
        X, y = classification(rng, 200, 3)
        groups = np.eye(3)[np.arange(200) % 3]
        summary = model.fit(np.column_stack([X, 2 * X[:, 2], np.zeros(200)]), y).summary()
        assert summary.blanked == ["", "", "", "collinear", "collinear", "collinear"]
        summary = model.fit(np.hstack([X, groups]), y).summary()
        assert summary.blanked == ["collinear", "", "", "", "collinear", "collinear", "collinear"]
        assert_array_equal(np.isnan(summary.p_value), np.array(summary.blanked, bool))
        assert "collinear: the term is constant or a combination" in str(summary)
        reduced = (
            sm.OLS(y, np.hstack([X, groups])).fit()
            if isinstance(model, LinearRegression)
            else sm.Logit(y, np.hstack([X, groups])).fit(disp=0)
        )
        assert_agrees(summary, reduced, 1e-6, slice(1, 4), slice(3))

    def test_names_stay_text(self, model, rng):
        X, y = classification(rng, 50, 2)
        summary = model.fit(pd.DataFrame(X, columns=["<b>age</b>", "a\n\x1b[2J"]), y).summary()
        assert list(pd.DataFrame(summary.to_dict()).term) == ["intercept", "<b>age</b>", "a\n\x1b[2J"]
        assert "<b>" not in summary._repr_html_()
        assert "&lt;b&gt;age" in summary._repr_html_()
        assert "\x1b" not in str(summary)


@pytest.mark.parametrize("n", [300, 60_000])
def test_a_separated_flag_is_blanked_and_the_rest_reported(n, rng):
    X, y = classification(rng, n, 12)
    flag = (y == 1) & (np.arange(n) < 12)
    with pytest.warns(ConvergenceWarning, match="separation"):
        summary = LogisticRegression(C=np.inf).fit(np.column_stack([X, flag]), y).summary()
    assert summary.blanked == [""] * 13 + ["separated"]
    assert_agrees(summary, sm.Logit(y[~flag], with_ones(X[~flag])).fit(disp=0), 1e-5, slice(13))


def test_complete_separation_leaves_no_p_values(rng):
    X = rng.normal(size=(100, 2))
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert np.isnan(LogisticRegression(C=np.inf).fit(X, X[:, 0] > 0).summary().p_value).all()


def test_layout():
    summary = LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 4, 8]).summary()
    assert str(summary).splitlines()[:7] == [
        "Least squares",
        "",
        "           coef  std err       t  p-value     2.5%   97.5%",
        "intercept   0.7   0.7937  0.8819    0.471  -2.7151  4.1151",
        "x0          2.2   0.4243   5.185   0.0352  0.37454  4.0255",
        "",
        "rows: 4",
    ]
    assert LinearRegression().fit([[0], [1]], [1, 3]).summary().blanked == ["no freedom"] * 2


@pytest.mark.parametrize(
    "model",
    [Ridge(), LinearRegression(positive=True), LinearRegression(solver="gd"), LogisticRegression()],
    ids=str,
)
def test_fits_without_valid_figures_are_refused(model, rng):
    with pytest.raises(NotFittedError):
        model.summary()
    with pytest.raises(ValueError, match=r"summary\(\) needs"):
        model.fit(*classification(rng, 50, 2)).summary()


@pytest.mark.parametrize("shape", [(6000, 70), (1500, 140)], ids=str)
def test_a_very_close_fit_keeps_its_standard_errors(shape, rng):
    X = rng.normal(size=shape)
    y = np.round(1e5 * X.sum(axis=1), 2)
    assert_allclose(LinearRegression().fit(X, y).summary().std_err, sm.OLS(y, with_ones(X)).fit().bse, 1e-4)


@pytest.mark.parametrize("constant", ["ones", "sevens", "one-hot"])
@pytest.mark.parametrize(("n", "d", "dtype"), [(300, 2, float), (9000, 60, float), (140_000, 40, np.float32)])
def test_columns_that_stand_in_for_an_intercept_count_as_one(constant, n, d, dtype, rng, tmp_path):
    own = {"ones": np.ones(n), "sevens": np.full(n, 0.7), "one-hot": np.eye(3)[np.arange(n) % 3]}[constant]
    X, y, weights = (
        np.column_stack([rng.normal(size=(n, d)), own]).astype(dtype),
        rng.normal(5, 1, n),
        rng.random(n),
    )
    for model, target in (LinearRegression(), y), (LogisticRegression(C=np.inf), y > 6):
        expected = model.fit(X, target, weights).summary().statistics
        save(model.set_params(fit_intercept=False).fit(X, target, weights), tmp_path / "model")
        found = load(tmp_path / "model").summary().statistics
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9 if dtype is float else 1e-2)


@pytest.mark.parametrize("n", [200, 400_000])
@pytest.mark.parametrize(("dtype", "gap", "degree"), [(np.float32, 1e-5, 6), (np.float64, 1e-8, 10)])
def test_nearly_collinear_columns_make_no_constant(n, dtype, gap, degree, rng):
    a, b, c = rng.normal(size=(3, n))
    powers = np.vander(rng.uniform(0, 10, n), degree + 1)[:, :-1]
    for X in np.column_stack([a, a + gap * b, c]).astype(dtype), powers.astype(dtype):
        y = 5 + c + rng.normal(size=n)
        residuals = y - X.astype(float) @ LinearRegression(fit_intercept=False).fit(X, y).coef_
        found = LinearRegression(fit_intercept=False).fit(X, y).summary().statistics["R²"]
        assert found == pytest.approx(1 - residuals @ residuals / (y @ y), abs=1e-3)
