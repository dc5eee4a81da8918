"""What every estimator promises, whatever its family."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numba.core import event
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import fastml
from tests.estimators import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=[name for name in ESTIMATORS if hasattr(getattr(fastml, name), "predict")])
def model(request):
    settings = {"max_iter": 2, "random_state": 0} if request.param.startswith("MLP") else {}
    return getattr(fastml, request.param)(**settings)


@pytest.fixture
def table(model, rng):
    X = rng.standard_normal((30_000, 20))
    y = X[:, :3].sum(axis=1) + rng.standard_normal(len(X))
    return X, (y > 0).astype(int) if is_classifier(model) else y


def fit_and_predict(model, X, y):
    return clone(model).fit(X, y).predict(X[:300])


def test_mapped_data_and_models_need_no_second_compilation(model, table, tmp_path):
    expected = fit_and_predict(model, *table)
    joblib.dump(table, tmp_path / "table")
    X, y = joblib.load(tmp_path / "table", mmap_mode="r")
    with event.install_recorder("numba:compile") as compilations:
        joblib.dump(model.fit(X, y), tmp_path / "model")
        assert_array_equal(joblib.load(tmp_path / "model", mmap_mode="r").predict(X[:300]), expected)
    assert not compilations.buffer


@pytest.mark.parametrize("order", "CF")
def test_a_table_at_an_odd_address_gives_the_same_bits(model, table, order):
    X, y = np.asarray(table[0], order=order), table[1]
    odd = np.ndarray(X.shape, X.dtype, b"\0" + X.tobytes(order), offset=1, order=order)
    assert not odd.flags.aligned
    assert_array_equal(fit_and_predict(model, odd, y), fit_and_predict(model, X, y))


def test_a_field_of_packed_records_gives_the_same_bits(model, table):
    records = np.zeros(len(table[1]), [("flag", bool), ("X", float, 20)])
    records["X"] = table[0]
    assert_array_equal(fit_and_predict(model, records["X"], table[1]), fit_and_predict(model, *table))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_same_bits(model, table):
    expected = fit_and_predict(model, *table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_and_predict, (model, *table)).get(timeout=60), expected)


def test_threads_can_share_a_model(model, table):
    queries = table[0][:2000]
    expected = model.fit(*table).predict(queries)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(model.predict, [queries] * 4)), [expected] * 4)


@pytest.mark.parametrize("spoilt", [0, 1], ids=["X", "y"])
def test_infinity_in_the_last_cell_is_refused_and_the_old_fit_kept(model, table, spoilt):
    before = pickle.dumps(model.fit(table[0][:50, :3], table[1][:50]))
    arrays = [array.astype(float) for array in table]
    arrays[spoilt].flat[-1] = np.inf
    with pytest.raises(ValueError, match=f"Input {'Xy'[spoilt]} contains infinity"):
        model.fit(*arrays)
    assert pickle.dumps(model) == before


def test_swapped_columns_are_refused(model, table):
    X = pd.DataFrame(table[0][:50, :2], columns=["高", "wide"])
    with pytest.raises(ValueError, match="same order"):
        model.fit(X, table[1][:50]).predict(X[["wide", "高"]])


def test_a_refit_drops_its_own_attributes_only_and_warnings_point_at_the_caller(model, table):
    X, y = table[0][:50, :2], table[1][:50]
    model.scaler_ = "a subclass's"
    model.fit(pd.DataFrame(X, columns=["a", "b"]), y)
    with pytest.warns(UserWarning, match="feature names") as caught:
        model.predict(X)
    assert caught[0].filename == __file__
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    assert model.scaler_ == "a subclass's"


def test_mapped_weights_give_the_same_model(model, table, tmp_path):
    if not has_fit_parameter(model, "sample_weight"):
        pytest.skip("takes no weights")
    weights = np.arange(len(table[1])) % 3.0
    np.save(tmp_path / "weights", weights)
    mapped = clone(model).fit(*table, np.load(tmp_path / "weights.npy", "r"))
    assert_array_equal(mapped.predict(table[0][:300]), model.fit(*table, weights).predict(table[0][:300]))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_last_weight_is_refused(model, table, value):
    if not has_fit_parameter(model, "sample_weight"):
        pytest.skip("takes no weights")
    with pytest.raises(ValueError, match="Input sample_weight contains"):
        model.fit(*table, np.append(np.ones(len(table[1]) - 1), value))


def test_nan_in_the_last_cell_is_taken_by_trees_alone(model, table):
    X, y = table
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="Input y contains NaN"):
        model.fit(X[:-1], np.append(y[2:], np.nan))
    if get_tags(model).input_tags.allow_nan:
        assert np.isfinite(model.fit(X, y).predict(X[-2:])).all()
    else:
        with pytest.raises(ValueError, match="NaN, in column 19, row 29999"):
            model.fit(X, y)


def test_a_search_on_two_processes_gets_the_same_bits(model, table):
    def scores(n_jobs):
        search = GridSearchCV(model, {"n_jobs": [None, 3]}, cv=2, n_jobs=n_jobs, refit=False)
        return search.fit(table[0][:4000], table[1][:4000]).cv_results_["mean_test_score"]

    assert_array_equal(scores(2), scores(1)[[0, 0]])


@pytest.fixture
def columns(table):
    X = table[0][:300]
    return pd.DataFrame({"real": X[:, 0], "whole": (9 * X[:, 1]).astype(int), "flag": X[:, 2] > 0})


HOLDERS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_columns_of_any_holder_are_numbers_and_na_is_nan(model, table, columns, hold):
    y, gappy = table[1][:300], columns.assign(real=columns["real"].where(columns.index != 7))
    assert_array_equal(
        fit_and_predict(model, hold(columns), y), fit_and_predict(model, columns.astype(float), y)
    )
    if get_tags(model).input_tags.allow_nan:
        assert_array_equal(
            fit_and_predict(model, hold(gappy), y), fit_and_predict(model, gappy.astype(float), y)
        )
    else:
        with pytest.raises(ValueError, match="NaN, in column 'real', row 7"):
            model.fit(hold(gappy), y)
    with pytest.raises(ValueError, match="Input y contains NaN or another missing value"):
        model.fit(columns, hold(gappy)["real"])


def test_a_column_of_words_is_taken_by_trees_and_named_by_the_rest(model, table, columns):
    columns["word"] = np.where(table[1][:300] > 0, "да", "no")
    if get_tags(model).input_tags.allow_nan:
        assert model.fit(columns, table[1][:300]).feature_importances_.argmax() == 3
    else:
        with pytest.raises(ValueError, match="Column 'word' of X is not numeric"):
            model.fit(columns, table[1][:300])


def test_labels_in_any_script_come_back_as_given(model, table):
    if not is_classifier(model):
        pytest.skip("has no labels")
    X, y, labels = table[0][:300], table[1][:300], np.array(["نعم", "猫🐈"], object)
    assert_array_equal(fit_and_predict(model, X, pd.Series(labels[y])), labels[fit_and_predict(model, X, y)])


@pytest.mark.slow
def test_a_map_of_over_two_billion_cells_with_the_signal_in_its_last_rows(model, rng, tmp_path):
    """The rest is zeros, which take no room in the file."""
    n_columns, n_signal = 1024, 20_000
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(2**31 // n_columns + n_signal, n_columns))
    y, signs = np.zeros(len(X), int), rng.choice([-1, 1], n_signal)
    X[-n_signal:, -2], X[-n_signal:, -1], y[-n_signal:] = signs, 1, 1 + (signs > 0)
    if "MLP" in type(model).__name__:
        model.set_params(hidden_layer_sizes=16, learning_rate_init=0.01)
    assert_array_equal(np.round(model.fit(X, y).predict(X[-50:])), y[-50:])
