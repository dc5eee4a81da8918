"""`to_sklearn` gives scikit-learn's own estimator with the same answers, or says why there is none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.tree import export_text

import fastml as f
from tests.estimators import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, QUERIES = np.random.default_rng(0).standard_normal((2, 200, 4))
NUMBERS = X[:, 0] - 2 * X[:, 1] * X[:, 2] + X[:, 3]
PAIRS = np.column_stack([NUMBERS, X[:, 1]])
TWO, THREE = np.where(NUMBERS > 0, "yes", "否"), np.digitize(NUMBERS, [-1, 1])
SMALL = {"hidden_layer_sizes": (5, 3), "max_iter": 20, "learning_rate_init": 0.05, "random_state": 0}
PLAIN = [
    (f.LinearRegression(), NUMBERS),
    (f.Ridge(), NUMBERS),
    (f.LogisticRegression(), THREE),
    (f.MLPClassifier(**SMALL), THREE),
    (f.MLPRegressor(**SMALL), NUMBERS),
    (f.KNeighborsClassifier(), THREE),
    (f.KNeighborsRegressor(), NUMBERS),
    (f.DecisionTreeClassifier(), THREE),
    (f.DecisionTreeRegressor(), NUMBERS),
    (f.C45Classifier(), THREE),
]
WITH_OPTIONS = [
    (f.LinearRegression(solver="gd", fit_intercept=False), PAIRS),
    (f.Ridge([1, 2], positive=True, solver="svd"), PAIRS),
    (f.Ridge(), PAIRS[:, :1]),
    (f.LogisticRegression(alpha=4, l1_ratio=0.5, class_weight="balanced"), TWO),
    (f.LogisticRegression(penalty=None, n_jobs=2, solver="gd"), TWO),
    (f.MLPClassifier(**SMALL, activation="tanh", dropout=0.1, early_stopping=True), TWO),
    (f.MLPClassifier(**SMALL, solver="lbfgs"), (PAIRS > 0).astype(int)),
    (f.MLPClassifier(**SMALL, output_activation="logistic"), TWO),
    (f.MLPRegressor(**SMALL, loss="poisson"), abs(PAIRS)),
    (f.KNeighborsClassifier("cv", weights="distance", p=3, metric_params={"w": [1, 2, 3, 4]}), TWO),
    (f.KNeighborsClassifier(metric="cosine", algorithm="kd_tree"), PAIRS > 0),
    (f.KNeighborsRegressor(weights=np.exp, metric="l1", algorithm="ball_tree"), PAIRS),
    (f.DecisionTreeClassifier(criterion="gain_ratio", ccp_alpha="cv"), TWO),
    (f.DecisionTreeClassifier(max_leaf_nodes=9, splitter="random"), np.column_stack([THREE, X[:, 1] > 0])),
    (f.DecisionTreeClassifier(monotonic_cst=[1, 0, 0, 1]), TWO),
    (f.DecisionTreeRegressor(max_bins=16), NUMBERS),
    (f.DecisionTreeRegressor(criterion="absolute_error"), PAIRS),
    (f.DecisionTreeRegressor(criterion="friedman_mse", min_impurity_decrease=1e9), NUMBERS),
]


def each(cases):
    return pytest.mark.parametrize(("model", "y"), cases, ids=[type(model).__name__ for model, _ in cases])


def frame(rows):
    return pd.DataFrame(rows, columns=list("abcd"))


def assert_same_answers(theirs, ours, rows, tolerance=1e-12):
    if not is_classifier(ours):
        assert_allclose(theirs.predict(rows), ours.predict(rows), tolerance, tolerance, strict=True)
        return
    assert_array_equal(theirs.predict(rows), ours.predict(rows))
    shares = [model.predict_proba(rows) for model in (theirs, ours)]
    assert_allclose(*(np.hstack(each) for each in shares), tolerance, tolerance)


@each(PLAIN + WITH_OPTIONS)
def test_the_answers_are_the_same(model, y):
    ours = clone(model).fit(frame(X), y)
    theirs = ours.to_sklearn()
    assert type(theirs).__module__.startswith("sklearn.")
    assert b"fastml" not in pickle.dumps(theirs)
    assert_same_answers(pickle.loads(pickle.dumps(theirs)), ours, frame(np.vstack([X, QUERIES])))
    with pytest.raises(ValueError, match="same order"):
        theirs.predict(frame(X)[list("bacd")])


@each(PLAIN + WITH_OPTIONS)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")  # scikit-learn 1.9's word on C=inf
def test_scikit_learn_can_fit_it_again(model, y):
    assert clone(clone(model).fit(X, y).to_sklearn()).fit(X, y).n_features_in_ == 4


@each(PLAIN)
def test_float32_and_sparse_rows(model, y):
    rows = X.astype(np.float32)
    ours = clone(model).fit(rows, y)
    assert ours.to_sklearn().predict(rows).dtype == ours.predict(rows).dtype
    assert_same_answers(ours.to_sklearn(), ours, rows, 1e-5)
    ours.fit(sparse.csr_array(X), y)
    assert_same_answers(ours.to_sklearn(), ours, sparse.csr_array(QUERIES))


@pytest.mark.parametrize("penalty", [{"alpha": 4}, {"C": 0.3, "l1_ratio": 0.5}, {"penalty": "l1", "C": 0.1}])
def test_a_logistic_penalty_keeps_its_meaning(penalty):
    ours = f.LogisticRegression(**penalty, tol=1e-12).fit(X, TWO)
    assert_allclose(clone(ours.to_sklearn()).fit(X, TWO).coef_, ours.coef_, atol=1e-5)


def test_a_network_trains_on_and_leaves_the_original_alone():
    ours = f.MLPClassifier(**SMALL).fit(X, TWO)
    before, theirs = ours.predict_proba(X), ours.to_sklearn()
    assert len(theirs.partial_fit(X, TWO).loss_curve_) == len(ours.loss_curve_) + 1
    assert_array_equal(ours.predict_proba(X), before)


@pytest.mark.parametrize("metric", ["minkowski", "chebyshev", "haversine", "precomputed"])
def test_searches(metric):
    rows = abs(X[:, :1] - X[:, 0]) if metric == "precomputed" else X[:, :2] / 3
    ours = f.NearestNeighbors(metric=metric, radius=0.1, algorithm="brute").fit(rows)
    assert_allclose(ours.to_sklearn().kneighbors(), ours.kneighbors(), 1e-9)
    assert (ours.to_sklearn().radius_neighbors_graph() != ours.radius_neighbors_graph()).nnz == 0


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True, True]),
        np.array([b"a", b"b", b"c"]),
        np.array(["2020", "2021", "2022"], "M8[D]"),
    ],
    ids=["bool", "bytes", "dates"],
)
@each([case for case in PLAIN if is_classifier(case[0])])
def test_labels_that_scikit_learn_would_not_fit_are_predicted_as_given(model, y, labels):
    ours = clone(model).fit(X, labels[y])
    assert_array_equal(ours.to_sklearn().predict(QUERIES), ours.predict(QUERIES), strict=True)


def test_a_subclass_converts_as_its_base():
    class Shrunk(f.Ridge):
        pass

    assert type(Shrunk().fit(X, NUMBERS).to_sklearn()).__name__ == "Ridge"


def test_a_tree_keeps_its_nodes_and_its_way_with_missing_values(rng):
    rows, queries = (
        np.where(rng.random(X.shape) < [0.3, 0.1, 0, 0], np.nan, table) for table in (X, QUERIES)
    )
    queries[::3, 2] = np.nan
    ours = f.DecisionTreeClassifier().fit(rows, THREE + np.isnan(rows[:, 0]), rng.random(len(X)))
    theirs = ours.to_sklearn()
    assert np.isinf(theirs.tree_.threshold).any()
    assert_array_equal(theirs.apply(queries), ours.apply(queries))
    assert_allclose(theirs.feature_importances_, ours.feature_importances_)
    assert export_text(theirs, max_depth=99).count("class:") == ours.get_n_leaves()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [f.DecisionTreeClassifier(), f.C45Classifier(min_samples_leaf=1)])
def test_decimals_that_lie_on_a_threshold_go_the_same_way(model, dtype, rng):
    rows, y = load_iris(return_X_y=True)
    queries = (rng.integers(0, 160, (20_000, 4)) / 20).astype(dtype)
    ours = clone(model).fit(rows.astype(dtype), y + rng.integers(2, size=len(y)))
    assert_array_equal(ours.to_sklearn().apply(queries), ours.apply(queries))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_one_float32_apart_stay_apart(dtype, rng):
    steps = np.arange(400) + rng.uniform(-0.49, 0.49, 400)
    rows, y = (1 + (steps[:, None] + 1) * 2.0**-23).astype(dtype), np.arange(400) % 2
    assert_array_equal(f.DecisionTreeClassifier().fit(rows, y).to_sklearn().predict(rows), y)


@pytest.mark.parametrize("value", np.arange(1, 10) / 10 + 1 / 3)
def test_a_c45_threshold_taken_from_another_nodes_rows_keeps_its_side(value):
    rows = [[0, 0.0]] * 4 + [[0, 3.0]] * 4 + [[1, value]] * 16
    ours = f.C45Classifier().fit(rows, np.repeat([0, 1, 2], [4, 4, 16]))
    assert value in ours.tree_.threshold
    assert ours.to_sklearn().predict([[0, value]]) == ours.predict([[0, value]]) == 0


SECONDS = pd.DataFrame({"when": 1.7e9 + np.arange(200)})
REFUSALS = [
    (f.DecisionTreeClassifier(), frame(X).assign(c=TWO), "column 'c' holds categories"),
    (f.C45Classifier(categorical_features=[1]), X.round(), "column 1 holds categories"),
    (f.DecisionTreeRegressor(), SECONDS, r"column 'when' parts 17000\d+.0 from 17000\d+.0.*float32"),
    (f.DecisionTreeClassifier(), X * 1e39, "float32"),
    (f.DecisionTreeClassifier(), X * 1e-50, "float32"),
    (f.C45Classifier(), np.where(QUERIES > 1, np.nan, X), "missing values"),
    (f.MLPRegressor(**SMALL, activation="leaky_relu"), X, "leaky_relu"),
    (f.MLPClassifier(**SMALL, output_activation="logistic"), X, "output_activation"),
    (f.KNeighborsClassifier(metric="chebyshev"), sparse.csr_array(X), "chebyshev metric for sparse rows"),
]


@pytest.mark.parametrize(("model", "rows", "words"), REFUSALS, ids=[words for *_, words in REFUSALS])
def test_a_model_with_no_equivalent_is_refused(model, rows, words):
    with pytest.raises(ValueError, match=f"no equivalent in scikit-learn: .*{words}"):
        clone(model).fit(rows, THREE).to_sklearn()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_unfitted_model_is_refused(name):
    with pytest.raises(NotFittedError):
        getattr(f, name)().to_sklearn()


@each(
    [case for case in PLAIN if not hasattr(case[0], "hidden_layer_sizes") and not hasattr(case[0], "metric")]
)
@pytest.mark.filterwarnings("ignore:::shap")
def test_shap_values_add_up_to_the_original_models_answers(model, y):
    shap = pytest.importorskip("shap")
    ours, rows = clone(model).fit(X, y), QUERIES[:20]
    theirs = ours.to_sklearn()
    explanation = (
        shap.TreeExplainer(theirs) if hasattr(ours, "tree_") else shap.LinearExplainer(theirs, X[:100])
    )(rows)
    method = next(name for name in ("decision_function", "predict_proba", "predict") if hasattr(ours, name))
    assert_allclose(
        explanation.base_values + explanation.values.sum(axis=1), getattr(ours, method)(rows), atol=1e-9
    )


@each(PLAIN)
def test_onnx_gives_the_original_models_answers(model, y):
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # its 1.20 needs scikit-learn 1.9
    runtime = pytest.importorskip("onnxruntime")
    rows = QUERIES.astype(np.float32)
    ours = clone(model).fit(X.astype(np.float32), y)
    graph = skl2onnx.to_onnx(
        ours.to_sklearn(), rows[:1], options={"zipmap": False} if is_classifier(ours) else None
    )
    session = runtime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    answers = session.run(None, {"X": rows})
    assert_allclose(answers[0].ravel(), ours.predict(rows), atol=1e-5)
    if is_classifier(ours):
        assert_allclose(answers[1], ours.predict_proba(rows), atol=1e-5)
