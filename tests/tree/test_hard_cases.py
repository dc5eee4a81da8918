"""Inputs on which tree learners have gone wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastml.tree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    export_graphviz,
    export_text,
    split_scores,
)
from tests.tree.plain import check_nodes, mixed_columns, noisy_target

KINDS = [DecisionTreeClassifier, DecisionTreeRegressor, C45Classifier]
HALVES = np.arange(10) // 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "column",
    [
        1.7e9 + np.arange(10),
        1 + np.arange(10) * 2.0**-52,
        np.arange(10) * 5e-324,
        np.linspace(-1, 1, 10) * 1.7e308,
    ],
)
def test_float64_is_split_as_float64(kind, column):
    model = kind().fit(column[:, None], HALVES)
    assert model.get_n_leaves() == 2
    np.testing.assert_array_equal(model.predict(column[:, None]), HALVES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("factor", [1e-12, 1e-200, 1e200])
def test_scale_does_not_change_how_rows_are_divided(rng, kind, factor):
    X = mixed_columns(rng, 600, 0.05)
    y = noisy_target(rng, X, "gini")
    np.testing.assert_array_equal(kind().fit(X * factor, y).apply(X * factor), kind().fit(X, y).apply(X))


def follow_rules(text, row):
    """Read `export_text` as a person would."""
    depth = 0
    for line in text.splitlines():
        indent, rule = line.split("|--- ")
        if len(indent) == 4 * depth:
            if rule.startswith("class: "):
                return int(rule.removeprefix("class: "))
            name, sign, threshold = rule.split()
            depth += (float(row[int(name.removeprefix("feature_"))]) <= float(threshold)) == (sign == "<=")
    raise AssertionError("no rule applies")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rules_and_predict_agree_at_every_threshold(rng, dtype):
    for column in rng.standard_normal(40), 20240100.0 + np.arange(40) * 2:
        model = DecisionTreeClassifier().fit(column.astype(dtype)[:, None], np.arange(40))
        at = model.tree_.threshold[model.tree_.feature >= 0].astype(dtype)
        queries = np.concatenate([np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)])[:, None]
        text = export_text(model, max_depth=None)
        assert model.predict(queries).tolist() == [follow_rules(text, row) for row in queries]


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize(
    ("y", "n_leaves"),
    [(1e-9 + HALVES * 1e-9, 2), (1e9 + HALVES, 2), (1 + HALVES * 1e-9, 2), (np.full(10, 0.1), 1)],
)
def test_small_steps_in_the_target(criterion, y, n_leaves):
    X = np.arange(10.0)[:, None]
    model = DecisionTreeRegressor(criterion=criterion).fit(X, y)
    assert model.get_n_leaves() == n_leaves
    assert (model.tree_.impurity >= 0).all()
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_missing_is_itself_a_signal(rng, kind):
    y = rng.integers(0, 2, 200)
    X = np.column_stack([rng.standard_normal(200), np.where(y, 7, np.nan)])
    model = kind().fit(X, y)
    assert model.tree_.feature.tolist() == [1, -2, -2]
    check_nodes(model, X, y)


def test_growth_ends():
    xor = np.array([[5, 0, 0], [5, 0, 1], [5, 1, 0], [5, 1, 1]])
    assert DecisionTreeClassifier().fit(xor, [0, 1, 1, 0]).predict(xor).tolist() == [0, 1, 1, 0]
    for kind in KINDS:
        assert kind().fit(np.ones((50, 2)), np.arange(50) % 3).get_n_leaves() == 1
        assert kind().fit(np.full((50, 2), np.nan), np.arange(50) % 3).get_n_leaves() == 1


def test_thousands_of_levels_deep():
    X, y = np.arange(5000.0)[:, None], np.arange(5000) % 2
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y)))
    assert model.get_depth() == 4999
    np.testing.assert_array_equal(model.predict(X), y)
    assert model.decision_path(X[-1:]).nnz == 5000
    assert model.prune(1e-6).get_depth() == 4999
    assert model.prune(model.cost_complexity_pruning_path(X, y).ccp_alphas[-1]).get_depth() == 0
    assert export_text(model, max_depth=None, spacing=1).count("class") == 5000
    assert export_graphviz(model).count("->") == 9998


def test_thousands_of_classes_need_no_table_of_nodes_by_classes(rng):
    X, y = rng.standard_normal((20_000, 2)), rng.permutation(20_000) % 5000
    model = DecisionTreeClassifier(criterion="entropy").fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)
    assert len(pickle.dumps(model)) < 300 * model.tree_.node_count


@pytest.mark.parametrize("split", ["binary", "multiway"])
def test_a_category_for_every_row(rng, split):
    X, y = pd.DataFrame({"id": np.arange(70_000).astype(str)}), rng.integers(0, 2, 70_000)
    np.testing.assert_array_equal(DecisionTreeClassifier(categorical_split=split).fit(X, y).predict(X), y)


def test_a_sparse_matrix_far_too_large_to_be_dense(rng):
    n_rows, n_columns = 100_000, 500_000
    y = rng.integers(0, 2, n_rows)
    columns = np.where(y, n_columns - 1, rng.integers(0, n_columns - 1, n_rows))
    X = sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), columns)), (n_rows, n_columns))
    model = DecisionTreeClassifier().fit(X, y)
    assert model.tree_.feature.tolist() == [n_columns - 1, -2, -2]
    np.testing.assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_weights_over_sixty_orders_of_magnitude(rng, criterion, n_classes):
    X = mixed_columns(rng, 500)
    y, weights = noisy_target(rng, X, criterion, n_classes), 10 ** rng.uniform(-30, 30, 500)
    model = DecisionTreeClassifier(criterion=criterion).fit(X, y, weights)
    np.testing.assert_array_equal(model.predict(X), y)
    assert np.isfinite(model.feature_importances_).all()


@pytest.mark.parametrize("max_bins", [None, 64])
@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_a_mean_keeps_its_digits_when_light_rows_lie_far_from_it(rng, criterion, max_bins):
    X, y, weights = rng.standard_normal((300, 4)), rng.integers(0, 3, 300), 10 ** rng.uniform(-60, 0, 300)
    model = DecisionTreeRegressor(criterion=criterion, max_bins=max_bins).fit(X, y, weights)
    passes = model.decision_path(X).T
    means = (passes @ (weights * y)) / (passes @ weights)
    np.testing.assert_allclose(model.tree_.value.ravel(), means, rtol=1e-12)
    assert np.isfinite(model.tree_.impurity).all()


def test_scores_when_one_category_has_all_but_a_trace_of_the_weight():
    scores = split_scores([["a"], ["b"], ["c"]], [0, 1, 2], sample_weight=[1, 1e-20, 1e-20])
    assert scores.gini[0] == pytest.approx({"a": 0, "b": 0, "c": 0})
