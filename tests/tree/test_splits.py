"""Every criterion takes the best split, by brute force."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import tree as sklearn_tree

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.tree.plain import assert_same_tree, check_nodes, check_optimal, mixed_columns, noisy_target

CASES = [(criterion, n_classes) for criterion in ("gini", "entropy", "gain_ratio") for n_classes in (2, 5)]
CASES += [(criterion, 0) for criterion in ("squared_error", "absolute_error", "poisson")]
each_criterion = pytest.mark.parametrize(("criterion", "n_classes"), CASES)


def make(criterion, n_classes, **parameters):
    return (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(criterion=criterion, **parameters)


def draw_weights(rng, kind, n_rows):
    return {"none": None, "whole": rng.integers(0, 4, n_rows) * 1.0, "real": rng.lognormal(0, 2, n_rows)}[
        kind
    ]


@each_criterion
@pytest.mark.parametrize("weighting", ["none", "whole", "real"])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_full_tree_is_optimal_at_every_node(rng, criterion, n_classes, weighting, missing):
    X = mixed_columns(rng, 48, missing)
    y, weights = noisy_target(rng, X, criterion, n_classes), draw_weights(rng, weighting, len(X))
    check_optimal(make(criterion, n_classes).fit(X, y, weights), X, y, weights)


@each_criterion
@pytest.mark.parametrize("weighting", ["none", "real"])
def test_bounds_skip_no_winner(rng, criterion, n_classes, weighting):
    X = mixed_columns(rng, 1100).round(1)
    y, weights = noisy_target(rng, X, criterion, n_classes), draw_weights(rng, weighting, len(X))
    check_optimal(make(criterion, n_classes, max_depth=3).fit(X, y, weights), X, y, weights)


COUNTED = [case for case in CASES if case[0] not in ("absolute_error", "poisson")]


@pytest.mark.parametrize(("criterion", "n_classes"), COUNTED)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_samples_leaf": 70},
        {"max_leaf_nodes": 50},
        {"categorical_features": [1, 6]},
        {"categorical_features": [1, 6], "categorical_split": "multiway"},
    ],
)
def test_counted_columns_give_the_tree_of_sorted_ones(rng, monkeypatch, criterion, n_classes, options):
    monkeypatch.setattr("fastml.tree.growth.WORTH_SHARING", 1000)
    X = np.column_stack([mixed_columns(rng, 9000, 0.03), rng.integers(0, 12, 9000)])
    X[:, 2:4] = X[:, 2:4].round()
    X = np.column_stack([X, X[:, 0] > 0, X[:, 1] + rng.random(9000)])  # splits that tie across the two kinds
    y = noisy_target(rng, X, criterion, n_classes)
    counted = make(criterion, n_classes, n_jobs=3, **options).fit(X, y)
    monkeypatch.setattr("fastml.tree.problem.COUNTED_CRITERIA", ())
    assert_same_tree(counted, make(criterion, n_classes, n_jobs=1, **options).fit(X, y))


@pytest.mark.parametrize("spoil", [lambda y: y + 1e9, lambda y: y * 1e-280, lambda y: np.append(1e40, y[1:])])
def test_counting_keeps_the_digits_of_y(rng, monkeypatch, spoil):
    X = rng.integers(0, 20, (9000, 4)) / 10
    y = spoil(noisy_target(rng, X, "squared_error"))
    counted = DecisionTreeRegressor(max_depth=9).fit(X, y)
    monkeypatch.setattr("fastml.tree.problem.COUNTED_CRITERIA", ())
    assert_same_tree(counted, DecisionTreeRegressor(max_depth=9).fit(X, y))


@each_criterion
def test_several_outputs(rng, criterion, n_classes):
    X = mixed_columns(rng, 150, 0.05).round(1)
    y, weights = noisy_target(rng, X, criterion, n_classes, n_outputs=3), draw_weights(rng, "real", len(X))
    check_optimal(make(criterion, n_classes, max_depth=2).fit(X, y, weights), X, y, weights)


@each_criterion
def test_leaf_limits(rng, criterion, n_classes):
    X = mixed_columns(rng, 100, 0.1).round(1)
    y, weights = noisy_target(rng, X, criterion, n_classes), rng.random(len(X))
    model = make(criterion, n_classes, min_samples_leaf=9, min_weight_fraction_leaf=0.1)
    check_optimal(model.fit(X, y, weights), X, y, weights)


def test_the_check_catches_a_worse_split(rng):
    X = mixed_columns(rng, 48)
    y = noisy_target(rng, X, "gini")
    with pytest.raises(AssertionError):
        check_optimal(DecisionTreeClassifier(splitter="random", random_state=0).fit(X, y), X, y)


@each_criterion
@pytest.mark.parametrize("options", [{"splitter": "random"}, {"max_features": 2}])
def test_random_trees_describe_their_rows_and_follow_the_seed(rng, criterion, n_classes, options):
    X = mixed_columns(rng, 70, 0.1)
    y = noisy_target(rng, X, criterion, n_classes)
    options = options | {"categorical_features": [1]}
    first, again, other = (make(criterion, n_classes, random_state=s, **options).fit(X, y) for s in (0, 0, 1))
    check_nodes(first, X, y)
    assert_same_tree(first, again)
    assert not np.array_equal(first.tree_.feature, other.tree_.feature)


@each_criterion
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"splitter": "random"},
        {"categorical_features": [1], "categorical_split": "multiway", "max_leaf_nodes": 50},
    ],
)
def test_columns_sorted_on_the_spot(rng, criterion, n_classes, options):
    """One column in 36 is drawn, and most are constant: growth must go on until the rows are told apart."""
    X = np.hstack([mixed_columns(rng, 60), np.ones((60, 30))])
    X[::5, 2] = np.nan
    y, weights = noisy_target(rng, X, criterion, n_classes) + 1, draw_weights(rng, "whole", len(X))
    model = make(criterion, n_classes, max_features=1, random_state=0, **options).fit(X, y, weights)
    check_nodes(model, X, y, weights)
    np.testing.assert_allclose(model.predict(X)[weights > 0], y[weights > 0])


def test_random_thresholds_are_uniform():
    X, y = np.array([[0.0], [1], [2], [10]]), [0, 1, 0, 1]
    stumps = [DecisionTreeClassifier(splitter="random", max_depth=1, random_state=s) for s in range(400)]
    thresholds = [stump.fit(X, y).tree_.threshold[0] for stump in stumps]
    np.testing.assert_allclose(np.quantile(thresholds, [0.1, 0.3, 0.5, 0.9]), [1, 3, 5, 9], atol=0.7)


@each_criterion
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 40}, {"max_features": 3, "random_state": 0}])
def test_threads_do_not_change_the_tree(rng, monkeypatch, criterion, n_classes, options):
    monkeypatch.setattr("fastml.tree.growth.WORTH_SHARING", 1000)
    X = mixed_columns(rng, 5000, 0.02)
    y, weights = noisy_target(rng, X, criterion, n_classes), draw_weights(rng, "real", len(X))
    options = options | {"categorical_features": [1], "max_depth": 12}
    alone, *shared = (make(criterion, n_classes, n_jobs=n, **options).fit(X, y, weights) for n in (1, 2, 3))
    for model in shared:
        assert_same_tree(alone, model)


@each_criterion
def test_whole_weights_are_repeated_rows(rng, criterion, n_classes):
    X = mixed_columns(rng, 300, 0.05)
    y, counts = noisy_target(rng, X, criterion, n_classes), rng.integers(0, 4, len(X))
    weighted = make(criterion, n_classes).fit(X, y, counts)
    repeated = make(criterion, n_classes).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_array_equal(weighted.tree_.threshold, repeated.tree_.threshold)
    np.testing.assert_array_equal(weighted.apply(X), repeated.apply(X))


@each_criterion
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_is_dense(rng, criterion, n_classes, layout):
    X = mixed_columns(rng, 300, 0.02) * (rng.random((300, 6)) < 0.6)
    y, weights = noisy_target(rng, X, criterion, n_classes), draw_weights(rng, "whole", len(X))
    stored = layout(X)
    stored.data[::7] = 0
    dense = make(criterion, n_classes).fit(stored.toarray(), y, weights)
    assert_same_tree(dense, make(criterion, n_classes).fit(stored, y, weights))
    np.testing.assert_array_equal(dense.apply(stored), dense.apply(stored.toarray()))


@pytest.mark.parametrize(("criterion", "n_classes"), [case for case in CASES if case[0] != "gain_ratio"])
@pytest.mark.parametrize(
    "options",
    [{"max_depth": 5}, {"max_leaf_nodes": 20}, {"min_impurity_decrease": 0.004}, {"ccp_alpha": 0.006}],
)
def test_same_predictions_as_scikit_learn(rng, criterion, n_classes, options):
    X = rng.standard_normal((3000, 5)).astype(np.float32)
    y, weights = noisy_target(rng, X, criterion, n_classes), rng.random(len(X))
    options = options | {"min_samples_leaf": 40}  # too many rows for ties, which scikit-learn draws lots for
    ours = make(criterion, n_classes, **options).fit(X, y, weights)
    theirs = getattr(sklearn_tree, type(ours).__name__)(criterion=criterion, **options).fit(X, y, weights)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)


@pytest.mark.parametrize(("criterion", "n_classes"), [case for case in CASES if case[1] != 5])
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 30}, {"splitter": "random", "random_state": 0}])
def test_monotonic_constraints_hold(rng, criterion, n_classes, options):
    X = mixed_columns(rng, 400, 0.05)
    y = noisy_target(rng, X, criterion, n_classes)
    model = make(criterion, n_classes, monotonic_cst=[1, 0, -1, 1, 0, 0], **options).fit(X, y)
    predict = (lambda rows: model.predict_proba(rows)[:, 1]) if n_classes else model.predict
    assert {0, 2, 3} & set(model.tree_.feature)
    for column, direction in [(0, 1), (2, -1), (3, 1)]:
        assert (direction * (predict(X + 0.5 * (np.arange(6) == column)) - predict(X)) >= -1e-12).all()
