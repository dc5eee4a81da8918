"""Every criterion and limit by brute force, and a check of each node of a fitted tree against them."""

import itertools

import numpy as np
import pytest
from scipy.special import xlogy
from sklearn.base import is_classifier

from fastml.reference.tree import entropy, gini


def weighted_median(y, weights):
    order = np.argsort(y)
    passed = weights[order].cumsum()
    return np.mean([y[order][passed.searchsorted(passed[-1] / 2, side)] for side in ("left", "right")])


def output_cost(criterion, y, weights):
    if criterion == "squared_error":
        return weights @ (y - np.average(y, weights=weights)) ** 2
    if criterion == "absolute_error":
        return weights @ abs(y - weighted_median(y, weights))
    if criterion == "poisson":
        return weights @ xlogy(y, y / np.average(y, weights=weights)) if y.any() else np.inf
    return weights.sum() * (gini if criterion == "gini" else entropy)(np.bincount(y, weights))


def cost(criterion, y, weights):
    """Weight times impurity, averaged over the outputs."""
    return np.mean([output_cost(criterion, output, weights) for output in y.reshape(len(y), -1).T])


def score(model, branches, y, weights, total_weight):
    """The gain or gain ratio of dividing rows so; -inf if a child would be too small."""
    parts = [branches == branch for branch in np.unique(branches)]
    sizes = np.array([weights[part].sum() for part in parts])
    too_light = sizes.min() < model.min_weight_fraction_leaf * total_weight
    if len(parts) < 2 or min(map(np.sum, parts)) < model.min_samples_leaf or too_light:
        return -np.inf
    gain = cost(model.criterion, y, weights) - sum(cost(model.criterion, y[at], weights[at]) for at in parts)
    return gain / entropy(sizes) if model.criterion == "gain_ratio" else gain


def candidates(model, X):
    """Every split, as its column and each row's branch, in the order in which ties are settled."""
    for column, values in enumerate(X.T):
        missing = np.isnan(values)
        if model.categories_ is None or model.categories_[column] is None:
            for threshold in np.unique(values[~missing]):
                yield column, ~(values <= threshold)
                if missing.any():
                    yield column, values > threshold
            continue
        levels, codes = np.unique(values, return_inverse=True)
        if model.categorical_split == "multiway":
            yield column, codes
        else:
            for sides in itertools.product([0, 1], repeat=len(levels) - 1):
                yield column, np.array([0, *sides])[codes]


def check_nodes(model, X, y, weights=None):
    """Each node's size, impurity and value are those of its rows. Returns which rows reach which node."""
    weights = np.ones(len(y)) if weights is None else weights
    tree, reaches = model.tree_, model.decision_path(X).toarray().T.astype(bool) & (weights > 0)
    for node, rows in enumerate(reaches):
        assert tree.n_node_samples[node] == rows.sum()
        assert tree.weighted_n_node_samples[node] == pytest.approx(weights[rows].sum())
        fresh = cost(model.criterion, y[rows], weights[rows]) / weights[rows].sum()
        assert tree.impurity[node] == pytest.approx(fresh, abs=1e-12)
        assert tree.impurity[node] >= 0
        for output, values in enumerate(y[rows].reshape(rows.sum(), -1).T):
            if is_classifier(model):
                classes = model.classes_ if y.ndim == 1 else model.classes_[output]
                expected = np.average(values[:, None] == classes, axis=0, weights=weights[rows])
            elif model.criterion == "absolute_error":
                expected = [weighted_median(values, weights[rows])]
            else:
                expected = [np.average(values, weights=weights[rows])]
            np.testing.assert_allclose(tree.value[node, output, : len(expected)], expected, atol=1e-12)
    return reaches


def check_optimal(model, X, y, weights=None):
    """Each split is the first of the best there are, and each leaf had to be one."""
    reaches, tree = check_nodes(model, X, y, weights), model.tree_
    weights = np.ones(len(y)) if weights is None else weights
    for node, rows in enumerate(reaches):
        children = tree.children(node)
        if tree.nodes.depth[node] == model.max_depth or len(np.unique(y[rows], axis=0)) == 1:
            assert not children
            continue
        options, sample = list(candidates(model, X[rows])), (y[rows], weights[rows], weights.sum())
        scores = np.array([score(model, branches, *sample) for _, branches in options])
        assert bool(children) == (scores.max(initial=-np.inf) > -np.inf)
        if children:
            taken = reaches[children][:, rows].argmax(axis=0)
            assert score(model, taken, *sample) == pytest.approx(scores.max(), abs=1e-9)
            column, branches = options[np.argmax(scores >= scores.max() - 1e-11)]
            assert tree.feature[node] == column
            if not np.isnan(tree.threshold[node]):
                np.testing.assert_array_equal(taken, branches)


def assert_same_tree(first, second):
    for name, array in first.tree_.nodes._asdict().items():
        np.testing.assert_array_equal(array, getattr(second.tree_.nodes, name), err_msg=name)


def assert_same_splits(first, second):
    """The same tree, but for rounding in what is summed over a node's rows."""
    ours, theirs = first.tree_.nodes._asdict(), second.tree_.nodes._asdict()
    for name in "weight", "impurity", "value":
        found, expected = ours.pop(name), theirs.pop(name)
        np.testing.assert_allclose(found, expected, 1e-9, 1e-12 * abs(expected).max(), err_msg=name)
    for nodes in ours, theirs:
        nodes["gap"] = nodes["gap"][np.isfinite(nodes["threshold"])]
    np.testing.assert_equal(ours, theirs)


def mixed_columns(rng, n_rows, missing=0.0):
    """Continuous, few-valued, mostly zero, mostly a middle value, a copy, and constant."""
    normal = rng.standard_normal((n_rows, 3))
    few, rare = rng.integers(0, 5, n_rows), rng.random((2, n_rows)) < 0.35
    X = np.column_stack(
        [normal[:, 0], few, abs(normal[:, 1]) * rare[0], normal[:, 2] * rare[1] + 1, -few, few * 0]
    )
    X[rng.random(X.shape) < missing] = np.nan
    return X


def noisy_target(rng, X, criterion, n_classes=2, n_outputs=1):
    signal = np.nan_to_num(X) @ rng.standard_normal((X.shape[1], n_outputs))
    signal = signal / signal.std() + rng.standard_normal(signal.shape)
    if criterion == "poisson":
        y = rng.poisson(np.exp((signal - signal.mean()) / 2)) + (n_outputs > 1)
    elif criterion.endswith("error"):
        y = signal
    else:
        y = signal.argsort(axis=0).argsort(axis=0) * n_classes // len(X)
    return y[:, 0] if n_outputs == 1 else y
