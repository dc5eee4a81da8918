"""A loaded model is the saved one, to the bit."""

import pickle
import subprocess
import sys
from collections import defaultdict

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context, model_selection
from sklearn.metrics import pairwise_distances

import fastml
from fastml.saving.scalars import SPLITTERS
from tests.estimators import ESTIMATORS
from tests.saving.specimens import (
    FRAME,
    HOLES,
    LABELS,
    MIXED,
    NUMBERS,
    PAIRS,
    RECIPES,
    SMALL,
    SPARSE,
    THREE,
    TWO,
    X,
    answers,
    assert_same,
    objects,
    specimen,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def reload(tmp_path):
    def save_and_load(model):
        fastml.save(model, tmp_path / "model")
        return fastml.load(tmp_path / "model")

    return save_and_load


@pytest.fixture
def assert_survives(reload):
    def check(model, X, y=None):
        loaded = reload(model)
        assert_same(loaded, model)
        assert_same(answers(loaded, X, y), answers(model, X, y))

    return check


def test_every_estimator_has_a_specimen():
    assert {type(recipe.model).__name__ for recipe in RECIPES.values()} == set(ESTIMATORS)


@pytest.mark.parametrize("name", RECIPES)
def test_state_and_answers_survive(name, assert_survives):
    assert_survives(specimen(name), *RECIPES[name][1:])


@pytest.mark.parametrize("name", RECIPES)
def test_pickle_and_mapped_joblib_give_the_same_answers(name, tmp_path):
    model, rows = specimen(name), RECIPES[name][1:]
    joblib.dump(model, tmp_path / "model")
    copies = [pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")]
    assert_same([answers(copy, *rows) for copy in copies], [answers(model, *rows)] * 2)


@pytest.mark.parametrize("name", RECIPES)
def test_saving_a_loaded_model_gives_the_same_bytes(name, tmp_path):
    fastml.save(specimen(name), tmp_path / "first")
    fastml.save(fastml.load(tmp_path / "first"), str(tmp_path / "second"))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    "name", ["LogisticRegression", "DecisionTreeClassifier", "KNeighborsClassifier", "MLPClassifier"]
)
def test_labels_come_back_as_given(name, kind, reload):
    model = getattr(fastml, name)(**SMALL if name == "MLPClassifier" else {}).fit(X, LABELS[kind][THREE])
    loaded = reload(model)
    assert_same(loaded.predict(X).tolist(), model.predict(X).tolist())
    assert loaded.classes_.dtype == (model.classes_.dtype if kind != "big_endian" else np.int16)
    assert list(map(str, loaded.classes_)) == list(map(str, model.classes_))


@pytest.mark.parametrize("kind", LABELS)
def test_categories_come_back_as_given(kind, assert_survives):
    table = pd.DataFrame(
        {"kind": pd.Series(objects(*LABELS[kind].tolist())[THREE], dtype=object), "x": X[:, 3]}
    )
    assert_survives(fastml.C45Classifier(categorical_features=["kind"]).fit(table, TWO), table)


def test_categories_of_mixed_kinds_from_cuts_and_of_no_value(assert_survives):
    mixed = objects(1, "one", 2.5)[THREE]
    table = pd.DataFrame(
        {"mixed": mixed, "cut": pd.cut(X[:, 2], 3), "empty": pd.Categorical([None] * len(X))}
    )
    assert_survives(fastml.DecisionTreeRegressor().fit(table, NUMBERS), table)


@pytest.mark.parametrize(
    "model",
    [
        fastml.LogisticRegression(C=np.inf, l1_ratio=np.float32(0.1), class_weight={np.int64(1): 2, 0: 0.5}),
        fastml.LogisticRegression(solver="gd", max_iter=np.uint8(3), fit_intercept=np.True_),
        fastml.MLPClassifier(
            [2, 3], max_iter=2, n_iter_no_change=np.inf, random_state=np.random.RandomState(3)
        ),
        fastml.MLPClassifier(
            np.array([2]), max_iter=30, solver="sgd", learning_rate="adaptive", tol=1, dropout=0.2
        ),
        fastml.MLPClassifier(
            (), max_iter=2, output_activation="logistic", learning_rate_init=np.float32(0.1)
        ),
        fastml.DecisionTreeClassifier(class_weight=[{0: 3}], max_depth=10**30, splitter="random"),
        fastml.DecisionTreeRegressor(monotonic_cst=[1, -1, 0, 0], criterion="absolute_error"),
        fastml.DecisionTreeRegressor(ccp_alpha="cv", cv=[(np.arange(30), np.arange(30, 60))]),
        fastml.DecisionTreeRegressor(min_impurity_decrease=1e9),
        fastml.KNeighborsRegressor(p=np.inf, algorithm="kd_tree"),
        fastml.Ridge(0, positive=True, fit_intercept=False),
    ],
    ids=lambda model: type(model).__name__,
)
def test_parameters_keep_their_types(model, assert_survives):
    assert_survives(model.fit(X, THREE), X, THREE)


def test_parameters_in_other_containers_keep_their_contents(reload):
    weights = defaultdict(float, {"否": 2.0, "sí": 1.0, "$tuple": 3.0, ("a", None): float("nan")})
    tree = fastml.DecisionTreeClassifier(class_weight=weights, categorical_features=MIXED.columns[1:2])
    loaded = reload(tree.fit(MIXED, TWO))
    assert_same(loaded.class_weight, dict(weights))
    assert list(loaded.categorical_features) == ["colour"]
    assert list(reload(tree.set_params(monotonic_cst=pl.Series([1, 0, 0]))).monotonic_cst) == [1, 0, 0]
    assert reload(specimen("network").set_params(hidden_layer_sizes=range(3, 4))).hidden_layer_sizes == (3,)


@pytest.mark.parametrize("name", sorted(SPLITTERS))
def test_scikit_learns_splitters_survive(name, reload):
    arguments = {"LeavePOut": [2], "LeavePGroupsOut": [2], "PredefinedSplit": [THREE]}.get(name, [])
    model = specimen("tree_cv").set_params(cv=getattr(model_selection, name)(*arguments))
    assert_same(reload(model).cv, model.cv)


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        (np.asfortranarray(X), "euclidean"),
        (X[::2, ::2], "euclidean"),
        ((X * 100).astype(np.int8), "euclidean"),
        (X > 0, "hamming"),
        (X[:, :2], "haversine"),
        (pairwise_distances(X), "precomputed"),
        (sparse.csr_array(pairwise_distances(X)), "precomputed"),
        (sparse.coo_matrix(SPARSE), "cosine"),
    ],
)
def test_neighbours_rows_of_any_kind(rows, metric, reload):
    model = fastml.NearestNeighbors(metric=metric, algorithm="brute").fit(rows)
    assert_same(reload(model), model)


@pytest.mark.parametrize("y", [NUMBERS, PAIRS[:, :1], PAIRS], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize(
    "name", ["LinearRegression", "Ridge", "KNeighborsRegressor", "DecisionTreeRegressor"]
)
def test_targets_keep_their_shape(name, y, assert_survives):
    assert_survives(getattr(fastml, name)().fit(X, y), X, y)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_the_route_asked_for_is_taken_again(algorithm, reload):
    assert reload(fastml.NearestNeighbors(algorithm=algorithm).fit(X)).algorithm_ == algorithm


def test_a_metric_set_after_the_fit_does_not_change_the_loaded_search(assert_survives):
    assert_survives(fastml.KNeighborsClassifier().fit(X, PAIRS > 0).set_params(metric="manhattan"), X)


def test_models_changed_by_hand(assert_survives, reload):
    assert_survives(specimen("logistic").sparsify(), FRAME)
    assert_survives(specimen("tree_cv").prune(0.2), X)
    boosted = specimen("tree_regressor")
    boosted.tree_.value[-1] = 7
    assert_survives(boosted, HOLES)
    reload(boosted).tree_.value[-1] = 8
    line = fastml.LinearRegression().fit(X, NUMBERS)
    line.coef_, line.intercept_ = np.arange(4), 1
    assert_array_equal(reload(line).predict(X), line.predict(X))


@pytest.mark.parametrize(
    "name", ["C45Classifier", "DecisionTreeClassifier", "KNeighborsClassifier", "MLPClassifier"]
)
def test_one_class(name, assert_survives):
    assert_survives(
        getattr(fastml, name)(**SMALL if name == "MLPClassifier" else {}).fit(X, THREE * 0), X, THREE * 0
    )


def test_a_separated_and_collinear_summary(assert_survives):
    rows = np.column_stack([X, X[:, 0]])
    assert_survives(fastml.LogisticRegression(C=np.inf).fit(rows, np.sign(X[:, 1]) + (X[:, 2] > 0.9)), rows)


def test_a_tree_thousands_of_levels_deep(reload):
    rows, y = np.arange(5000.0)[:, None], np.arange(5000) % 2
    model = fastml.DecisionTreeClassifier().fit(rows, y)
    assert model.get_depth() > 4000
    assert_same(reload(model), model)


@pytest.mark.parametrize("seed", range(40))
def test_whatever_tree_grows_is_one_that_loads(seed, reload):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, rng.integers(2, 12, 5), (150, 5)).astype(float)
    y = (np.nan_to_num(rows[:, :3]).sum(axis=1) + rng.integers(0, 3, 150)) // 3 % 3
    rows[rng.random(rows.shape) < rng.choice([0, 0.1, 0.5], 5)] = np.nan
    weights = rng.choice([0, 1e-12, 0.5, 1, 1e6], 150) if seed % 2 else None
    split = {"categorical_split": rng.choice(["binary", "multiway"]).item(), "random_state": seed}
    for model in [
        fastml.C45Classifier(min_samples_leaf=1, confidence=rng.uniform(0.01, 0.5)),
        fastml.DecisionTreeClassifier(**split, ccp_alpha=rng.choice([0, 0.01])),
        fastml.DecisionTreeRegressor(**split, splitter="random"),
        fastml.DecisionTreeRegressor(**split, max_bins=int(rng.integers(2, 20))),
    ]:
        model.set_params(categorical_features=[0, 1, 4]).fit(rows, y, weights)
        assert_same(reload(model), model)


def test_metadata_requests_survive(reload):
    with config_context(enable_metadata_routing=True):
        model = specimen("network").set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    assert str(reload(model).get_metadata_routing()) == str(model.get_metadata_routing())


def test_loading_a_tree_needs_neither_pickle_nor_a_compiler(tmp_path):
    fastml.save(specimen("tree"), tmp_path / "model")
    program = (
        "import sys, fastml.saving, fastml.saving.tree\n"
        "sys.addaudithook(lambda event, _: event == 'pickle.find_class' and sys.exit(event))\n"
        "sys.exit(fastml.load(sys.argv[1]).get_depth() < 2 or 'numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "model"]).returncode == 0
