"""What every estimator promises, whatever its family."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numba.core import event
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier

import fastml

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=[name for name in fastml.__all__ if hasattr(getattr(fastml, name), "predict")])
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
