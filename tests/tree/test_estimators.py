"""The interface: scikit-learn's checks and ensembles, layouts of X, and refusals."""

import importlib
import os
import pickle
import shutil
import signal
import threading
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import tree as sklearn_tree
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.kernels import tree as kernels
from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tests.tree.plain import assert_same_tree, mixed_columns, noisy_target

KINDS = [DecisionTreeClassifier, DecisionTreeRegressor, C45Classifier]


@parametrize_with_checks([kind() for kind in KINDS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.int64),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.hstack([X, X])[:, : X.shape[1]],
        lambda X: X.tolist(),
        lambda X: pd.DataFrame(X).astype({3: int, 4: "Int8", 5: "float32", 6: "float64[pyarrow]"}),
        lambda X: sparse.coo_array(X.astype(np.float32)),
    ],
)
def test_layout_does_not_matter(kind, convert):
    X, y = load_digits(return_X_y=True)
    X, y = np.ascontiguousarray(X[:400]), y[:400]
    plain = kind().fit(X, y)
    assert_same_tree(plain, kind().fit(convert(X), y))
    np.testing.assert_array_equal(plain.predict(convert(X)), plain.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_are_unchanged_and_may_be_read_only(rng, tmp_path, kind):
    X = mixed_columns(rng, 500, 0.1)
    arrays = X, noisy_target(rng, X, "gini").astype(float), rng.random(500) + 1
    joblib.dump((arrays, kind().fit(*arrays)), tmp_path / "saved")
    mapped, loaded = joblib.load(tmp_path / "saved", mmap_mode="r")
    assert_same_tree(loaded, refitted := kind().fit(*mapped))
    np.testing.assert_array_equal(loaded.predict(mapped[0]), refitted.predict(X))
    np.testing.assert_equal(arrays, mapped)


def test_a_batch_on_threads_is_its_rows_alone(rng):
    X = mixed_columns(rng, 20_000, 0.05)
    model = DecisionTreeClassifier(categorical_features=[1], n_jobs=3).fit(X, noisy_target(rng, X, "gini", 3))
    rows = np.r_[:50, 8180:8200, -20:0]
    np.testing.assert_array_equal(model.apply(X)[rows], [model.apply(X[[row]])[0] for row in rows])
    np.testing.assert_array_equal(model.predict_proba(X), model.tree_.value[model.apply(X), 0])


def test_tree_arrays_are_scikit_learns(rng):
    X = rng.standard_normal((2000, 4)).astype(np.float32)
    X[rng.random(2000) < 0.1, 0] = np.nan
    y = noisy_target(rng, X, "gini", n_classes=3, n_outputs=2)
    options = {
        "max_depth": 4,
        "min_samples_leaf": 30,
        "class_weight": [{0: 2.5, 1: 1, 2: 1}, {0: 1, 1: 3, 2: 1}],
    }
    ours = DecisionTreeClassifier(**options).fit(X, y)
    theirs = sklearn_tree.DecisionTreeClassifier(**options).fit(X, y)
    names = """children_left children_right feature threshold impurity n_node_samples weighted_n_node_samples
        value node_count n_leaves max_depth n_classes max_n_classes"""
    for name in names.split():
        np.testing.assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), err_msg=name)
    np.testing.assert_array_equal(ours.tree_.apply(X), theirs.tree_.apply(X))
    np.testing.assert_allclose(ours.tree_.predict(X), theirs.tree_.predict(X))
    assert (ours.tree_.decision_path(X) != theirs.decision_path(X)).nnz == 0
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    with pytest.raises(ValueError, match="read-only"):
        ours.tree_.threshold[0] = 0


def test_inside_ensembles_and_searches():
    X, y = load_digits(return_X_y=True)
    train, test = (X[::2], y[::2]), (X[1::2], y[1::2])
    alone = DecisionTreeClassifier().fit(*train).score(*test)
    bagged = BaggingClassifier(DecisionTreeClassifier(max_features="sqrt"), 20, random_state=0)
    boosted = AdaBoostClassifier(DecisionTreeClassifier(max_depth=6), n_estimators=40, random_state=0)
    assert min(model.fit(*train).score(*test) for model in (bagged, boosted)) > alone + 0.08
    search = GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 8]}, cv=3).fit(*train)
    assert search.best_params_ == {"max_depth": 8}
    X, y = load_diabetes(return_X_y=True)
    assert AdaBoostRegressor(DecisionTreeRegressor(max_depth=3), random_state=0).fit(X, y).score(X, y) > 0.55


def test_a_pickle_holds_no_derived_arrays(rng):
    X = mixed_columns(rng, 300)
    model = DecisionTreeClassifier().fit(X, noisy_target(rng, X, "gini"))
    before = pickle.dumps(model)
    np.testing.assert_array_equal(model.predict(X), pickle.loads(before).predict(X))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
def test_infinity_in_the_last_cell_is_refused_and_the_fit_kept(rng, kind, convert):
    X = mixed_columns(rng, 300)
    y = noisy_target(rng, X, "gini")
    model = kind().fit(X, y)
    tree, X[-1, -1] = model.tree_, -np.inf
    for call in model.predict, lambda rows: model.fit(rows, y):
        with pytest.raises(ValueError, match=r"infinity.*column 5, row 299"):
            call(convert(X))
    assert model.tree_ is tree


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"criterion": "poisson"}, [1, -1], "negative"),
        ({"criterion": "poisson"}, [0, 0], "not positive"),
        ({"cv": "five"}, [0, 1], "'cv' parameter"),
        ({"monotonic_cst": np.array(1)}, [0, 1], "a sequence"),
        ({}, [0, 1e300], "Scale y"),
        ({"min_samples_split": 1}, [0, 1], "min_samples_split"),
        ({"monotonic_cst": [1]}, [0, 1], "shape 1"),
        ({"monotonic_cst": [2, 0]}, [0, 1], "-1, 0 or 1"),
        ({"monotonic_cst": [1, 0]}, [[0, 1], [1, 0]], "multiple outputs"),
        ({"monotonic_cst": [1, 0], "categorical_features": [0]}, [0, 1], "no order"),
        ({"categorical_features": ["age"]}, [0, 1], "'age', which is not a column"),
        ({"categorical_features": [True]}, [0, 1], "mask of 2"),
    ],
)
def test_refusals(options, y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(**options).fit([[0, 1], [1, 0]], y)


def test_edited_attributes_cannot_send_the_walk_out_of_bounds():
    model = DecisionTreeClassifier().fit([[0, 0], [0, 1], [0, 2]], [0, 1, 2])
    model.n_classes_ = 1
    assert model.predict_proba([[0, 2]]).tolist() == [[0, 0, 1]]
    model.n_features_in_ = 1
    with pytest.raises(ValueError, match="expecting 2"):
        model.predict([[0]])


@pytest.mark.parametrize("revive", [lambda tree: tree, lambda tree: pickle.loads(pickle.dumps(tree))])
def test_what_kernels_trust_cannot_be_edited(revive):
    tree = revive(DecisionTreeClassifier().fit([["a", 0], ["b", 1], ["b", 2]], [0, 1, 2]).tree_)
    assert not any(array.flags.writeable for array in (*tree.nodes, tree.n_classes, tree.ends, tree.value))
    for name in "nodes", "n_features", "threshold":
        with pytest.raises(AttributeError, match=name):
            setattr(tree, name, None)


def test_boosting_may_set_the_leaves_of_a_regression_tree():
    model = DecisionTreeRegressor().fit([[0], [1]], [0, 1])
    untouched = model.prune(0)
    model.tree_.value[model.apply([[1]]), 0, 0] = 5
    assert pickle.loads(pickle.dumps(model)).predict([[0], [1]]).tolist() == [0, 5]
    assert untouched.predict([[0], [1]]).tolist() == [0, 1]


def test_poisson_needs_a_positive_target_among_the_rows_that_count():
    with pytest.raises(ValueError, match="not positive"):
        DecisionTreeRegressor(criterion="poisson").fit([[0], [1]], [0, 1], sample_weight=[1, 0])


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [([1, 2], "a dict for each"), (["even"] * 2, "a dict for each"), ([{}], "2 outputs"), ({}, "a list")],
)
def test_class_weights_for_several_outputs_are_checked(class_weight, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(class_weight=class_weight).fit([[0], [1]], [[0, 1], [1, 0]])


def test_an_unbuilt_source_folder_says_so(tmp_path, monkeypatch):
    (tmp_path / "unbuilt").mkdir()
    shutil.copy(kernels.__file__, tmp_path / "unbuilt")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"not built.*pip install -e"):
        importlib.import_module("unbuilt")


def test_ctrl_c_stops_a_long_fit(request):
    """Alternating labels grow a chain, which at this size would take minutes."""
    X, model = np.arange(1_000_000.0)[:, None], DecisionTreeClassifier()
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X[:, 0] % 2)
    assert not hasattr(model, "tree_")
