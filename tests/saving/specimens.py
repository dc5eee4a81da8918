"""A small fitted model of every kind that the format tells apart, and all that can be asked of one."""

import copy
import dataclasses
import warnings
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

import fastml as f
from fastml.neighbors.index import Index
from fastml.tree import export_graphviz, export_text

# A formula rather than a generator, since the committed files need these same rows for ever.
CELLS = np.sin(np.arange(60 * 130) ** 2.0).round(3).reshape(60, 130)
X, NOISE, WIDE = CELLS[:, :4].copy(), CELLS[:, 4], CELLS[:8]
NUMBERS = X[:, 0] - 2 * X[:, 1] + NOISE
PAIRS = np.column_stack([NUMBERS, X[:, 2] + NOISE])
TWO = np.where(NUMBERS > 0, "sí", "否")
THREE = np.digitize(NUMBERS, [-0.7, 0.7])
SPARSE = sparse.csr_array(X * (abs(X) > 0.4))
FRAME = pd.DataFrame(X, columns=["α", "b c", "高", "d"])
HOLES = np.where(CELLS[:, 5:9] > 0.9, np.nan, X)
MIXED = pd.DataFrame(
    {
        "size": HOLES[:, 0],
        "colour": np.array(["red", "green", None, "blue", "grey"])[
            np.digitize(X[:, 1], [-0.6, -0.1, 0.1, 0.6])
        ],
        "depth": X[:, 2],
    }
)
SMALL = {"hidden_layer_sizes": (3,), "max_iter": 4, "random_state": 0}


def objects(*items):
    return np.fromiter(items, object)


PARIS = ZoneInfo("Europe/Paris")
LABELS = {
    "scripts": np.array(["", "naïve 猫 🐈", 'a"\\[{\n\0b']),
    "surrogate": objects("a", "\udce9", "{$array}"),
    "variable_width": np.array(["a", "bb", "ccc"], "T"),
    "bytes": np.array([b"\xff", b"a", b"\0b"]),
    "object_bytes": objects(b"\xff\0", b"", b"a"),
    "bool": np.array([False, True, True]),
    "big_endian": np.array([1, 5, 9], ">i2"),
    "uint64": np.array([0, 2**63, 2**64 - 1], np.uint64),
    "huge": objects(-(10**30), 2**63, 10**400),
    "floats": np.array([-1, 0, 1e30], np.float32),
    "datetime64": np.array(["1969-12-31", "2024-02-29", "2262-01-01"], "M8[ns]"),
    "timedelta64": np.array([1, 2, 3], "m8[15m]"),
    "dates": objects(date(1, 1, 1), date(2024, 2, 29), date(9999, 1, 1)),
    "datetimes": objects(
        datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
        datetime(2020, 1, 1, tzinfo=UTC),
        datetime(2021, 1, 1, 0, 0, 0, 7, tzinfo=timezone(timedelta(hours=-5.5))),
    ),
    "times": objects(time(0), time(12, 30), time(23, 59, 59, 1)),
    "timedeltas": objects(timedelta(-1, 5), timedelta(0), timedelta(3, 2, 1)),
    "decimals": objects(Decimal("1.10"), Decimal("2"), Decimal("1E+50")),
    "uuids": objects(UUID(int=1), UUID(int=2), UUID(int=2**127)),
    "tuples": objects((1, "a"), (1, "b"), (2, "a")),
    "timestamps": objects(*pd.date_range("2024-03-30 00:00:00.000000001", periods=3, tz=PARIS)),
    "pandas_timedeltas": objects(*pd.to_timedelta([1, 2, 3])),
    "intervals": objects(*pd.IntervalIndex.from_breaks([0, 0.5, 18, np.inf])),
    "periods": objects(*pd.period_range("2024Q1", periods=3, freq="Q")),
}
# A category of each kind that has a tag.
ODDITIES = objects(
    *(labels[position] for labels in LABELS.values() if labels.dtype == object for position in (0, 1)),
    *(np.float32(0.5), np.datetime64("2001-02"), float("inf")),
)


class Recipe(NamedTuple):
    model: Any
    X: Any
    y: Any


RECIPES = {
    "least_squares": Recipe(f.LinearRegression(), FRAME, NUMBERS),
    "least_squares_wide": Recipe(f.LinearRegression(), WIDE, NUMBERS[:8]),
    "least_squares_gd": Recipe(f.LinearRegression(solver="gd", max_iter=5, fit_intercept=False), X, PAIRS),
    "ridge": Recipe(f.Ridge(np.array([0.5, 2])), X.astype(np.float32), PAIRS),
    "logistic": Recipe(f.LogisticRegression(C=np.inf), FRAME, TWO),
    "logistic_multinomial": Recipe(f.LogisticRegression(class_weight={0: 2.0}, warm_start=True), X, THREE),
    "network": Recipe(f.MLPClassifier(**SMALL | {"random_state": np.random.RandomState(1)}), FRAME, THREE),
    "network_multilabel": Recipe(f.MLPClassifier(**SMALL, solver="sgd"), X, (PAIRS > 0).astype(int)),
    "network_validated": Recipe(f.MLPClassifier(**SMALL, early_stopping=True, warm_start=True), X, TWO),
    "network_regressor": Recipe(f.MLPRegressor(**SMALL), X.astype(np.float32), PAIRS),
    "network_lbfgs": Recipe(f.MLPRegressor(**SMALL, solver="lbfgs"), X, NUMBERS),
    "tree": Recipe(f.DecisionTreeClassifier(), MIXED, THREE),
    "tree_multiway": Recipe(f.DecisionTreeClassifier(categorical_split="multiway"), MIXED, TWO),
    "tree_outputs": Recipe(f.DecisionTreeClassifier(max_depth=4), HOLES, np.column_stack([THREE, NOISE > 0])),
    "tree_cv": Recipe(f.DecisionTreeClassifier(ccp_alpha="cv", cv=StratifiedKFold(3)), X, TWO),
    "tree_regressor": Recipe(f.DecisionTreeRegressor(max_depth=4), HOLES, PAIRS),
    "tree_oddities": Recipe(
        f.DecisionTreeClassifier(class_weight={"a": 2.0}),
        ODDITIES[:, None],
        LABELS["variable_width"][THREE[: len(ODDITIES)]],
    ),
    "c45": Recipe(f.C45Classifier(), MIXED, THREE),
    "neighbors": Recipe(f.NearestNeighbors(p=3, metric_params={"w": [1, 2, 0.5, 1]}), X, None),
    "neighbors_classifier": Recipe(f.KNeighborsClassifier("cv", max_neighbors=7), FRAME, TWO),
    "neighbors_sparse": Recipe(f.KNeighborsRegressor(weights="distance"), SPARSE, PAIRS),
}
# 0.1.0 pickled each route of the neighbours in a way of its own.
ROUTE_RECIPES = {
    "kd_tree": Recipe(f.KNeighborsRegressor(2, algorithm="kd_tree"), X, NUMBERS),
    "screen": Recipe(f.KNeighborsClassifier(3, algorithm="brute"), X, PAIRS > 0),
    "precomputed": Recipe(
        f.NearestNeighbors(n_neighbors=2, metric="precomputed"), abs(X[:12, :1] - X[:12, 0]), None
    ),
    "haversine_tree": Recipe(f.NearestNeighbors(n_neighbors=2, metric="haversine"), X[:, :2], None),
    "haversine_scan": Recipe(
        f.NearestNeighbors(n_neighbors=2, metric="haversine", algorithm="brute"), X[:, :2], None
    ),
}


@cache
def _fitted(name):
    model, X, y = copy.deepcopy(RECIPES[name])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


def specimen(name):
    return copy.deepcopy(_fitted(name))


def questions(model, X, y):
    """Everything that a user may ask of this model, by name. The last ones train it further."""
    asked = {
        method: lambda method=method: getattr(model, method)(X)
        for method in ("predict", "predict_proba", "apply", "kneighbors")
        if hasattr(model, method)
    }
    for name in "feature_names_in_", "n_iter_", "loss_curve_", "validation_scores_", "n_neighbors_":
        if getattr(model, name, None) is not None:
            asked[name] = lambda name=name: np.array(getattr(model, name))
    if hasattr(model, "cv_results_"):
        asked["cv_results_"] = lambda: list(model.cv_results_.values())
    if hasattr(model, "tree_"):
        asked["text"] = lambda: export_text(model, max_depth=None, show_weights=True)
        asked["graph"] = lambda: export_graphviz(model, filled=True)
        asked["paths"] = lambda: model.decision_path(X).indices
        asked["importances"] = lambda: model.feature_importances_
    if hasattr(model, "prune"):
        asked["pruned"] = lambda: model.prune(model.ccp_alpha_ + 0.03).predict(X)
    if hasattr(model, "kneighbors"):
        asked["own_neighbors"] = model.kneighbors
    if hasattr(model, "rank_"):
        asked["singular"] = lambda: model.singular_
    has_sums = getattr(model, "_sums_", None) is not None
    if getattr(model, "_evidence_", None) or (has_sums and model._is_plain_):
        asked["standard_errors"] = lambda: model.summary().std_err
        asked["summary"] = lambda: repr(model.summary())
    answer = getattr(model, "predict_proba", None) or getattr(model, "predict", None)
    if getattr(model, "warm_start", False):
        asked["resumed"] = lambda: model.fit(X, y) and answer(X)
    elif has_sums or (hasattr(model, "coefs_") and hasattr(model, "partial_fit")):
        asked["resumed"] = lambda: model.partial_fit(X[:40], y[:40]) and answer(X)
    return asked


def answers(model, X, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return {name: ask() for name, ask in questions(model, X, y).items()}


def plain_answers(model, recipe):
    """As lists for JSON, and without the answers in words, which later releases may word better."""
    return {
        question: [
            np.asarray(part).tolist() for part in (answer if type(answer) in (list, tuple) else [answer])
        ]
        for question, answer in answers(model, recipe.X, recipe.y).items()
        if not isinstance(answer, str)
    }


def assert_answers(model, recipe, expected):
    """Processors round sums differently, and solvers stop anywhere within their tolerance."""
    found, is_float32 = plain_answers(model, recipe), getattr(recipe.X, "dtype", None) == np.float32
    for question, parts in expected.items():
        tolerance = 1e-4 if is_float32 or question == "resumed" else 1e-9
        for part, expected_part in zip(found[question], parts, strict=True):
            if np.asarray(expected_part).dtype.kind == "f":
                assert_allclose(part, expected_part, tolerance, tolerance, err_msg=question)
            else:
                assert_array_equal(part, expected_part, question)


def assert_same(ours, theirs, place="model"):
    """Equal to the bit and of one type, all the way down, private state included."""
    if place.endswith("._progress.moments"):  # a network keeps these packed until they are read
        ours, theirs = list(ours), list(theirs)
    is_alike = any(isinstance(ours, kind) and isinstance(theirs, kind) for kind in (float, np.ndarray))
    assert is_alike or type(ours) is type(theirs), place
    if isinstance(ours, np.ndarray) and ours.dtype != object:
        assert_array_equal(ours, theirs, place, strict=True)
    elif isinstance(ours, list | tuple | np.ndarray):
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{place}[{position}]")
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), place
        for key in ours.keys() - {"_fitted_names"}:
            assert_same(ours[key], theirs[key], f"{place}.{key}")
    elif (state := _state(ours)) is not None:
        assert_same(state, _state(theirs), place)
    else:
        assert ours == theirs or (ours != ours and theirs != theirs), place


def _state(value):
    if sparse.issparse(value):
        return value.toarray()
    if isinstance(value, Index):
        return value.metric, value.route.X
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value) if hasattr(value, "get_params") or hasattr(value, "get_n_splits") else None
