"""scikit-learn's displays and meta-estimators take fastml's estimators as they take its own."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.compose import make_column_transformer
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.inspection import DecisionBoundaryDisplay, PartialDependenceDisplay, partial_dependence
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, RocCurveDisplay, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LearningCurveDisplay,
    cross_validate,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import has_fit_parameter

import fastml
from tests.estimators import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CELLS = np.random.default_rng(0).standard_normal((150, 4))
X = pd.DataFrame(CELLS[:, :2], columns=["length", "幅"])
NUMBERS = 2 * CELLS[:, 0] - CELLS[:, 1] + CELLS[:, 2] / 2
TWO = np.where(NUMBERS > 0, "yes", "no")
THREE = np.array(["low", "middle", "top"])[np.digitize(NUMBERS, [-1, 1])]
WEIGHTS = np.exp(CELLS[:, 3])
FOLDS = KFold(2)

SMALL = {"hidden_layer_sizes": (8,), "max_iter": 30, "learning_rate_init": 0.1, "random_state": 0}
MODELS = [getattr(fastml, name)(**SMALL if name.startswith("MLP") else {}) for name in ESTIMATORS]
MODELS = [model for model in MODELS if hasattr(model, "predict")]


def each(suits=lambda model: True):
    return pytest.mark.parametrize("model", [*filter(suits, MODELS)], ids=lambda model: type(model).__name__)


def target(model):
    return THREE if is_classifier(model) else NUMBERS


def response(model, rows):
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


@pytest.fixture(scope="module")
def shared_axes():
    """Making axes takes longer than anything that is drawn on them here."""
    matplotlib.use("agg")
    yield pyplot.subplots()[1]
    pyplot.close("all")


@each()
def test_decision_boundary(model, shared_axes):
    model = clone(model).fit(X, target(model))
    display = DecisionBoundaryDisplay.from_estimator(model, X, grid_resolution=8, ax=shared_axes)
    grid = pd.DataFrame(np.column_stack([display.xx0.ravel(), display.xx1.ravel()]), columns=X.columns)
    expected = model.decision_function(grid) if hasattr(model, "decision_function") else response(model, grid)
    assert_allclose(display.response.reshape(expected.shape), expected)


@each()
def test_partial_dependence(model):
    matplotlib.use("agg")
    model = clone(model).fit(X, target(model))
    chosen = {"target": "top"} if is_classifier(model) else {}
    display = PartialDependenceDisplay.from_estimator(model, X, ["length"], grid_resolution=3, **chosen)
    pyplot.close(display.figure_)
    (result,) = display.pd_results
    expected = [response(model, X.assign(length=value)).mean(axis=0) for value in result.grid_values[0]]
    assert_allclose(result.average.T, np.reshape(expected, (3, -1)))


@pytest.mark.parametrize("model", [fastml.C45Classifier(), fastml.DecisionTreeClassifier()])
def test_partial_dependence_on_a_column_of_words(model):
    table = X.assign(level=THREE)
    result = partial_dependence(model.fit(table, TWO), table, ["level"], categorical_features=["level"])
    expected = [model.predict_proba(X.assign(level=word))[:, 1].mean() for word in ("low", "middle", "top")]
    assert_allclose(result.average[0], expected)


@each()
def test_learning_curve(model, shared_axes):
    y = target(model)
    display = LearningCurveDisplay.from_estimator(
        model, X, y, train_sizes=[30, 75], cv=FOLDS, error_score="raise", ax=shared_axes
    )
    assert display.test_scores[1, 0] == clone(model).fit(X[75:], y[75:]).score(X[:75], y[:75])


@each(lambda model: hasattr(model, "partial_fit"))
def test_learning_curve_in_increments(model):
    _, _, scores = learning_curve(
        model,
        X,
        target(model),
        train_sizes=[30, 75],
        cv=FOLDS,
        exploit_incremental_learning=True,
        error_score="raise",
    )
    assert np.isfinite(scores).all()
    assert (scores[0] != scores[1]).any()


@each()
def test_displays_of_scores(model, shared_axes):
    y = TWO if is_classifier(model) else NUMBERS
    arguments = clone(model).fit(X, y), X, y
    if not is_classifier(model):
        display = PredictionErrorDisplay.from_estimator(*arguments, ax=shared_axes)
        assert_array_equal(display.y_pred, arguments[0].predict(X))
        return
    chances = arguments[0].predict_proba(X)[:, 1]
    assert RocCurveDisplay.from_estimator(*arguments, ax=shared_axes).roc_auc == pytest.approx(
        roc_auc_score(y, chances)
    )
    assert_array_equal(
        CalibrationDisplay.from_estimator(*arguments, n_bins=5, strategy="uniform", ax=shared_axes).y_prob,
        chances,
    )
    matrix = ConfusionMatrixDisplay.from_estimator(
        *arguments, colorbar=False, ax=shared_axes
    ).confusion_matrix
    assert matrix.trace() == (arguments[0].predict(X) == y).sum()


@each()
def test_the_pipeline_that_errors_recommend(model):
    table, y = X.assign(level=TWO, length=X["length"].mask(WEIGHTS > 3)), target(model)
    encoder = make_column_transformer((OneHotEncoder(), ["level"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, SimpleImputer(), clone(model)).fit(table, y)
    encoded = pipeline[:-1].transform(table)
    assert_array_equal(response(pipeline, table), response(clone(model).fit(encoded, y), encoded))
    assert type(model).__name__ in estimator_html_repr(pipeline)


@each()
def test_a_search_over_a_pipeline_of_frames(model):
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="polars")
    grid = {f"{pipeline.steps[-1][0]}__n_jobs": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=FOLDS, error_score="raise").fit(X, target(model))
    first, second = search.cv_results_["mean_test_score"]
    assert first == second > 0.6
    assert list(search.best_estimator_[-1].feature_names_in_) == list(X.columns)


@each(is_classifier)
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_calibration(model, method):
    for base in model, FrozenEstimator(clone(model).fit(X, THREE)):
        calibrated = CalibratedClassifierCV(base, method=method, cv=2).fit(X, THREE)
        assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1)
        assert calibrated.score(X, THREE) > 0.7


@each(lambda model: has_fit_parameter(model, "sample_weight"))
@config_context(enable_metadata_routing=True)
def test_weights_are_routed(model):
    y, given = target(model), {"cv": FOLDS, "error_score": "raise"}
    with pytest.raises(UnsetMetadataPassedError):
        cross_validate(model, X, y, params={"sample_weight": WEIGHTS}, **given)
    asking = clone(model).set_fit_request(sample_weight="w").set_score_request(sample_weight="v")
    scores = cross_validate(asking, X, y, params={"w": WEIGHTS, "v": 1 / WEIGHTS}, **given)
    by_hand = clone(model).fit(X[75:], y[75:], WEIGHTS[75:])
    assert scores["test_score"][0] == by_hand.score(X[:75], y[:75], 1 / WEIGHTS[:75])
    piped = make_pipeline(asking).fit(X[75:], y[75:], w=WEIGHTS[75:])
    assert_array_equal(response(piped, X), response(by_hand, X))


@each()
def test_the_rows_themselves_are_not_metadata(model):
    routing = model.get_metadata_routing()
    methods = "fit", "partial_fit", "predict", "predict_proba", "score"
    assert not {"X", "y", "check_input"} & {
        name for method in methods for name in getattr(routing, method).requests
    }


@config_context(enable_metadata_routing=True)
def test_groups_are_routed_to_a_trees_own_folds():
    tree, groups = fastml.DecisionTreeRegressor(ccp_alpha="cv", cv=GroupKFold(3)), np.arange(len(X)) % 7
    routed = make_pipeline(clone(tree).set_fit_request(groups=True)).fit(X, NUMBERS, groups=groups)[-1]
    assert routed.ccp_alpha_ == tree.fit(X, NUMBERS, groups=groups).ccp_alpha_


@config_context(enable_metadata_routing=True)
def test_a_validation_set_is_routed_through_a_pipelines_transformers():
    network = fastml.MLPRegressor(**SMALL).set_fit_request(X_val=True, y_val=True)
    pipeline = make_pipeline(StandardScaler(), network, transform_input=["X_val"])
    pipeline.fit(X[:100] * 50, NUMBERS[:100], X_val=X[100:] * 50, y_val=NUMBERS[100:])
    assert pipeline[-1].validation_scores_[-1] == pytest.approx(pipeline.score(X[100:] * 50, NUMBERS[100:]))
