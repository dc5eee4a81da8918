"""C4.5 against Weka's J48: its recorded answers, and the program itself where it is installed."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.ensemble import AdaBoostClassifier

from bench.workloads.tree import WekaJ48
from fastml.tree import C45Classifier
from tests.tree.plain import assert_same_tree, mixed_columns, noisy_target

RECORDED = ["vote", "soybean", "credit_g", "penguins", "mushroom", "letter", "magic", "adult"]
OPTIONS = {
    "-M 2": {},
    "-U": {"pruning": False},
    "-S": {"subtree_raising": False},
    "-C 0.1 -M 5": {"confidence": 0.1, "min_samples_leaf": 5},
}


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("setting", ["default", "unpruned"])
def test_recorded_answers(data_file, name, setting):
    recorded = json.loads(data_file("j48.json").read_text())["datasets"][name]
    X = pd.read_parquet(data_file(recorded["file"]))
    y, is_test, answers = X.pop("target").astype(str), np.arange(len(X)) % 5 == 4, recorded[setting]
    model = C45Classifier(pruning=setting == "default").fit(X[~is_test], y[~is_test])
    expected = [recorded["classes"][ord(letter) - ord("a")] for letter in answers["test_predictions"]]
    assert np.mean(model.predict(X[is_test]) == expected) >= 0.99
    assert X.columns[model.tree_.feature[0]] == answers["root"]
    assert model.get_n_leaves() == pytest.approx(answers["leaves"] - answers["empty_leaves"], rel=0.02)
    if answers["root_threshold"] is not None:
        assert model.tree_.threshold[0] == answers["root_threshold"]


@pytest.fixture(scope="module")
def weka():
    try:
        program = WekaJ48()
    except ImportError as error:
        pytest.skip(str(error))
    yield program
    program.close()


def holed_table(rng):
    X = pd.DataFrame(np.column_stack([mixed_columns(rng, 3000), rng.integers(0, 12, 3000)]).round(3))
    y = noisy_target(rng, X.to_numpy(), "gini", n_classes=3)
    return X.astype({1: str, 6: str}).mask(rng.random(X.shape) < 0.15).rename(columns=str), y


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits", "holed", "nursery"])
def test_further_tables_against_weka(weka, data_file, rng, name, options):
    if name == "holed":
        X, y = holed_table(rng)
    elif name == "nursery":
        X = pd.read_parquet(data_file("nursery.parquet"))
        y = X.pop("target")
    else:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    is_test = rng.random(len(X)) < 0.4
    weka.load(X, y, ~is_test)
    weka.fit(options).load(X, y, is_test)
    model = C45Classifier(**OPTIONS[options]).fit(X[~is_test], y[~is_test])
    assert np.mean(model.predict(X[is_test]) == weka.predict()) >= 0.99


def test_a_missing_value_goes_down_every_branch():
    X = pd.DataFrame({"colour": ["red"] * 6 + ["blue"] * 2 + [None] * 2})
    model = C45Classifier(pruning=False).fit(X, [1] * 6 + [0] * 2 + [0, 1])
    np.testing.assert_allclose(model.tree_.weighted_n_node_samples, [10, 2.5, 7.5])
    queries = pd.DataFrame({"colour": ["blue", "red", None, "green"]})
    np.testing.assert_allclose(model.predict_proba(queries)[:, 1], [0.1, 0.9, 0.7, 0.7])
    assert model.apply(queries).tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("layout", ["frame", "array", "sparse"])
def test_predict_takes_the_most_probable_class(rng, monkeypatch, layout):
    monkeypatch.setattr("fastml.tree.c45.SHARES_AT_ONCE", 1000)
    X, y = holed_table(rng)
    X = {"frame": X, "array": X.to_numpy(float), "sparse": sparse.csr_array(X.to_numpy(float))}[layout]
    model = C45Classifier().fit(X, y)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


def test_a_threshold_is_a_value_from_the_table():
    model = C45Classifier().fit(np.array([[1.0], [2], [3], [4], [10], [11], [12], [13]]), [0] * 4 + [1] * 4)
    assert model.tree_.threshold[0] == 4


def test_threads_do_not_change_the_tree(rng, monkeypatch):
    monkeypatch.setattr("fastml.tree.growth.WORTH_SHARING", 1000)
    X, y = holed_table(rng)
    alone, *shared = (C45Classifier(n_jobs=threads, pruning=False).fit(X, y) for threads in (1, 2, 3))
    for model in shared:
        assert_same_tree(alone, model)


def test_sparse_is_dense(rng):
    X = mixed_columns(rng, 1000, 0.05)
    y = noisy_target(rng, X, "gini")
    dense, stored = C45Classifier().fit(X, y), C45Classifier().fit(sparse.csr_array(X), y)
    assert_same_tree(dense, stored)
    np.testing.assert_array_equal(dense.predict_proba(X), stored.predict_proba(sparse.csr_array(X)))


def test_weights_that_sum_to_one_still_grow_a_tree():
    X, y = datasets.load_digits(return_X_y=True)
    boosted = AdaBoostClassifier(C45Classifier(), n_estimators=10).fit(X[::2], y[::2])
    alone = C45Classifier().fit(X[::2], y[::2])
    assert boosted.score(X[1::2], y[1::2]) > alone.score(X[1::2], y[1::2]) + 0.05
