"""The reference tree on outside answers, then the estimators on both."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastml.reference.tree import best_split, entropy, gini, grow_tree, predict_tree, prune_tree, tree_loss
from fastml.tree import DecisionTreeClassifier, split_scores
from tests.tree.plain import mixed_columns, noisy_target

CRITERIA = ["entropy", "gain_ratio", "gini"]


@pytest.fixture(params=["weather", "loan"])
def book(request, data_file):
    answers = json.loads(data_file("textbook.json").read_text("utf-8"))[request.param]
    X = pd.read_csv(data_file(answers["file"]), dtype=str)
    return X, X.pop("target"), answers


def coded(X, y):
    return np.column_stack([pd.factorize(X[name], sort=True)[0] for name in X]), pd.factorize(y, sort=True)[0]


def in_words(node, X, y):
    if not node.children:
        return np.unique(y)[node.counts.argmax()]
    name = X.columns[node.column]
    return {name: {np.unique(X[name])[code]: in_words(child, X, y) for code, child in node.children.items()}}


def preorder(node):
    return [node, *(below for child in node.children.values() for below in preorder(child))]


def assert_matches(model, reference):
    nodes, tree = preorder(reference), model.tree_
    np.testing.assert_array_equal(tree.nodes.column, [node.column for node in nodes])
    np.testing.assert_array_equal(tree.n_node_samples, [node.counts.sum() for node in nodes])
    np.testing.assert_array_equal(tree.nodes.threshold, np.array([node.threshold for node in nodes], float))


def all_prunings(node):
    yield node._replace(children={})
    if node.children:
        for choice in itertools.product(*map(all_prunings, node.children.values())):
            yield node._replace(children=dict(zip(node.children, choice, strict=True)))


def test_reference_gives_the_published_gains(book):
    X, y, answers = book
    codes, labels = coded(X, y)
    assert entropy(np.bincount(labels)) == pytest.approx(answers["published"]["entropy"], abs=1e-3)
    for name, column in zip(X, codes.T, strict=True):
        gain, ratio = (best_split(column[:, None], labels, criterion, [0])[0] for criterion in CRITERIA[:2])
        assert gain == pytest.approx(answers["published"]["gain"][name], abs=1e-3)
        assert ratio == pytest.approx(answers["recomputed"]["gain_ratio"][name])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_both_give_the_published_tree(book, criterion):
    X, y, answers = book
    reference = grow_tree(*coded(X, y), criterion, categorical=range(4))
    assert in_words(reference, X, y) == answers["published"]["tree"]
    model = DecisionTreeClassifier(criterion=criterion, categorical_split="multiway").fit(X, y)
    assert_matches(model, reference)
    assert model.predict(X).tolist() == y.tolist()


def test_split_scores_are_the_textbooks(book):
    X, y, answers = book
    scores, exact = split_scores(X, y), answers["recomputed"]
    assert scores.entropy == pytest.approx(exact["entropy"])
    assert scores.gain == pytest.approx(exact["gain"])
    assert scores.split_information == pytest.approx(exact["split_info"])
    assert scores.gain_ratio == pytest.approx(exact["gain_ratio"])
    for name in X:
        assert scores.gini[name] == pytest.approx(exact["gini_value_vs_rest"][name])


def test_split_scores_of_numeric_columns(rng):
    X = mixed_columns(rng, 200)
    y = noisy_target(rng, X, "entropy", n_classes=3)
    scores = split_scores(X, y)
    for column in range(5):
        gain, _, threshold = best_split(X[:, [column]], y)
        assert (scores.gain[column], scores.threshold[column]) == pytest.approx((gain, threshold))
    assert scores.gain_ratio[5] == 0
    assert scores.gini[5] == pytest.approx({"<=": gini(np.bincount(y))})


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_finds_the_least_of_all_prunings(rng, criterion):
    X = mixed_columns(rng, 80)
    y, impurity = noisy_target(rng, X, criterion, n_classes=3), gini if criterion == "gini" else entropy
    grown = grow_tree(X, y, criterion, categorical=[1], max_depth=3)
    prunings = list(all_prunings(grown))
    options = {
        "criterion": criterion,
        "max_depth": 3,
        "categorical_features": [1],
        "categorical_split": "multiway",
    }
    sizes = set()
    for alpha in np.geomspace(0.1, 40, 12):
        pruned = prune_tree(grown, alpha, impurity)
        least = min(tree_loss(tree, alpha, impurity) for tree in prunings)
        assert tree_loss(pruned, alpha, impurity) == pytest.approx(least)
        model = DecisionTreeClassifier(ccp_alpha=alpha / len(X), **options).fit(X, y)
        assert_matches(model, pruned)
        np.testing.assert_array_equal(model.predict(X), predict_tree(pruned, X))
        sizes.add(model.get_n_leaves())
    assert len(sizes) >= 3


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_full_trees_match_the_reference(rng, criterion, n_classes, dtype):
    X = mixed_columns(rng, 1500).astype(dtype)
    y = noisy_target(rng, X, criterion, n_classes)
    model = DecisionTreeClassifier(criterion=criterion, max_depth=20).fit(X, y)
    assert_matches(model, grow_tree(X, y, criterion, max_depth=20))


@given(st.data(), st.sampled_from(CRITERIA), st.sampled_from([32, 64]), st.integers(1, 70))
def test_any_floats_match_the_reference(data, criterion, width, n_rows):
    numbers = st.floats(allow_nan=False, allow_infinity=False, width=width)
    X = data.draw(arrays(f"float{width}", (n_rows, 3), elements=numbers))
    y = data.draw(arrays(int, n_rows, elements=st.integers(0, 3), fill=st.nothing()))
    assert_matches(DecisionTreeClassifier(criterion=criterion).fit(X, y), grow_tree(X, y, criterion))
