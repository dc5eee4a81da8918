"""The decision tree: greedy growth by information gain, gain ratio or Gini, then pruning.

Hypothesis: an inner node tests one attribute and has a child per value, or per side of a threshold; a
leaf holds a class. Loss: C_α(T) = Σ_t N_t·H_t + α·|T|, over the |T| leaves. Classes are 0, 1, 2 and so on.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

__all__ = [
    "TreeNode",
    "best_split",
    "entropy",
    "gini",
    "grow_tree",
    "predict_tree",
    "prune_tree",
    "tree_loss",
]

TIE = 1e-12  # scores this close are equal, and the first column or threshold is taken

Impurity = Callable[[np.ndarray], np.ndarray]


class TreeNode(NamedTuple):
    """`children` is by value of the column or, with a threshold, by whether the value is above it."""

    counts: np.ndarray
    children: dict[float, "TreeNode"]
    column: int = -1
    threshold: float | None = None


def entropy(counts: np.ndarray) -> np.ndarray:
    """H = −Σ p_k·log₂ p_k, from class counts along the last axis."""
    shares = counts / counts.sum(axis=-1, keepdims=True)
    return -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1)


def gini(counts: np.ndarray) -> np.ndarray:
    """G = 1 − Σ p_k², from class counts along the last axis."""
    return 1 - ((counts / counts.sum(axis=-1, keepdims=True)) ** 2).sum(axis=-1)


def _scores(splits: np.ndarray, criterion: str) -> np.ndarray:
    """Gain or gain ratio, from counts of shape (splits, children, classes)."""
    impurity = gini if criterion == "gini" else entropy
    sizes = splits.sum(axis=2)
    gains = impurity(splits[0].sum(axis=0)) - (sizes * impurity(splits)).sum(axis=1) / sizes[0].sum()
    return gains / entropy(sizes) if criterion == "gain_ratio" else gains


def best_split(
    X: np.ndarray, y: np.ndarray, criterion: str = "entropy", categorical: Collection[int] = ()
) -> tuple[float, int, float | None]:
    """The score, column and threshold of the best split. The column is -1 if none varies."""
    best: tuple[float, int, float | None] = (-np.inf, -1, None)
    n_classes = y.max() + 1
    for column in range(X.shape[1]):
        values, codes = np.unique(X[:, column].astype(np.float64), return_inverse=True)
        if len(values) == 1:
            continue
        counts = np.bincount(codes * n_classes + y, minlength=len(values) * n_classes).reshape(-1, n_classes)
        if column in categorical:
            score, threshold = _scores(counts[None], criterion)[0], None
        else:
            below = counts.cumsum(axis=0)[:-1]
            scores = _scores(np.stack([below, counts.sum(axis=0) - below], axis=1), criterion)
            cut = np.argmax(scores >= scores.max() - TIE)
            score, threshold = scores[cut], values[cut] / 2 + values[cut + 1] / 2
            threshold = float(threshold if threshold < values[cut + 1] else values[cut])
        if score > best[0] + TIE:
            best = float(score), column, threshold
    return best


def _branches(X: np.ndarray, column: int, threshold: float | None) -> np.ndarray:
    return X[:, column] if threshold is None else X[:, column] > np.float64(threshold)


def grow_tree(
    X: np.ndarray,
    y: np.ndarray,
    criterion: str = "entropy",
    categorical: Collection[int] = (),
    max_depth: float = np.inf,
) -> TreeNode:
    """Split on the best attribute until the rows agree or cannot be told apart.

    `criterion` is "entropy" (ID3), "gain_ratio" or "gini". `categorical` lists the columns of coded values.
    """
    counts = np.bincount(y)
    if max_depth == 0 or np.count_nonzero(counts) == 1:
        return TreeNode(counts, {})
    _, column, threshold = best_split(X, y, criterion, categorical)
    if column < 0:
        return TreeNode(counts, {})
    branches = _branches(X, column, threshold)
    children = {
        value: grow_tree(X[branches == value], y[branches == value], criterion, categorical, max_depth - 1)
        for value in np.unique(branches).tolist()
    }
    return TreeNode(counts, children, column, threshold)


def tree_loss(tree: TreeNode, alpha: float = 0, impurity: Impurity = entropy) -> float:
    """C_α(T) = Σ_t N_t·H_t + α·|T|."""
    if tree.children:
        return sum(tree_loss(child, alpha, impurity) for child in tree.children.values())
    return float(tree.counts.sum() * impurity(tree.counts) + alpha)


def prune_tree(tree: TreeNode, alpha: float, impurity: Impurity = entropy) -> TreeNode:
    """The subtree of least C_α. The loss is a sum over leaves, so each child can be pruned on its own."""
    children = {value: prune_tree(child, alpha, impurity) for value, child in tree.children.items()}
    leaf, kept = TreeNode(tree.counts, {}), tree._replace(children=children)
    return leaf if tree_loss(leaf, alpha, impurity) <= tree_loss(kept, alpha, impurity) else kept


def predict_tree(tree: TreeNode, X: np.ndarray) -> np.ndarray:
    """The most frequent class at the last node that each row reaches."""
    labels = np.full(len(X), tree.counts.argmax())
    for value, child in tree.children.items():
        rows = _branches(X, tree.column, tree.threshold) == value
        labels[rows] = predict_tree(child, X[rows])
    return labels
