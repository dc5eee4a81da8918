"""Pruning without refitting, the path, and the choice of α by cross-validation."""

import numpy as np
import pytest
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.tree.plain import assert_same_tree, check_nodes, mixed_columns, noisy_target

MODELS = [
    DecisionTreeClassifier(criterion="entropy", categorical_features=[1], categorical_split="multiway"),
    DecisionTreeClassifier(categorical_features=[1], min_samples_leaf=0.02),
    DecisionTreeRegressor(max_depth=5),
    DecisionTreeRegressor(criterion="absolute_error", max_depth=4),
]


@pytest.fixture(params=MODELS, ids=lambda model: model.criterion)
def case(request, rng):
    X = mixed_columns(rng, 200, 0.05)
    return clone(request.param), X, noisy_target(rng, X, request.param.criterion, n_classes=3)


def leaf_impurity(model):
    tree = model.tree_
    return (tree.impurity * tree.weighted_n_node_samples)[
        tree.feature < 0
    ].sum() / tree.weighted_n_node_samples[0]


def test_prune_is_refitting(case):
    model, X, y = case
    n_leaves = model.fit(X, y).get_n_leaves()
    pruned = model.prune(0.02)
    assert 1 < pruned.get_n_leaves() < n_leaves == model.get_n_leaves()
    assert_same_tree(pruned, clone(pruned).fit(X, y))
    assert_same_tree(pruned, model.prune(0.01).prune(0.02))
    check_nodes(pruned, X, y)
    with pytest.raises(ValueError, match=r"ccp_alpha.*0\.02"):
        pruned.prune(0.01)


def test_each_alpha_of_the_path_gives_its_tree(case):
    model, X, y = case
    path = model.cost_complexity_pruning_path(X, y)
    is_last_of_equals = np.append(np.diff(path.ccp_alphas) > 1e-12, True)
    trees = [model.fit(X, y).prune(alpha) for alpha in path.ccp_alphas[is_last_of_equals]]
    np.testing.assert_allclose([*map(leaf_impurity, trees)], path.impurities[is_last_of_equals], atol=1e-12)
    assert (np.diff([tree.get_n_leaves() for tree in trees]) < 0).all()
    assert trees[-1].get_n_leaves() == 1


def test_the_path_is_scikit_learns(rng):
    X = rng.standard_normal((500, 3)).astype(np.float32)
    y, weights = noisy_target(rng, X, "squared_error"), rng.random(500)
    ours = DecisionTreeRegressor(min_samples_leaf=5).cost_complexity_pruning_path(X, y, weights)
    theirs = sklearn_tree.DecisionTreeRegressor(min_samples_leaf=5).cost_complexity_pruning_path(
        X, y, weights
    )
    np.testing.assert_allclose(ours.ccp_alphas, theirs.ccp_alphas)
    np.testing.assert_allclose(ours.impurities, theirs.impurities)


@pytest.mark.parametrize(
    "cv", [3, GroupKFold(3), ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0)]
)
def test_cross_validation_is_a_grid_search(case, cv):
    model, X, y = case
    groups = np.arange(len(X)) % 7 if isinstance(cv, GroupKFold) else None
    chosen = clone(model).set_params(ccp_alpha="cv", cv=cv).fit(X, y, groups=groups)
    scoring = f"neg_mean_{model.criterion}" if model.criterion.endswith("error") else "accuracy"
    results = chosen.cv_results_
    search = GridSearchCV(model, {"ccp_alpha": results["ccp_alpha"]}, cv=cv, scoring=scoring).fit(
        X, y, groups=groups
    )
    for name in "mean_test_score", "std_test_score", "split1_test_score":
        np.testing.assert_allclose(results[name], search.cv_results_[name], atol=1e-12)
    assert (
        chosen.ccp_alpha_
        == results["ccp_alpha"][np.isclose(results["mean_test_score"], search.best_score_)][-1]
    )
    assert not hasattr(chosen.prune(1).fit(X, y), "cv_results_")
    assert_same_tree(chosen, model.fit(X, y).prune(chosen.ccp_alpha_))
