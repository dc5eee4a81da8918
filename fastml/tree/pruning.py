"""Cost-complexity pruning: the subtree with the least Σ N_t·I_t + α·|T|, and the choice of α.

Costs here are divided by the total weight, so that α is scikit-learn's `ccp_alpha`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.structure import best_leaves, path_minima, weakest_links
from fastml.tree.nodes import NONE, Nodes, cut_at
from fastml.tree.structure import Tree

ROUNDING = 1e-9  # relative; alphas or scores this close are equal
STEPS_AT_ONCE = 1 << 22  # bounds the memory of the held-out rows' paths


class Fold(NamedTuple):
    """A tree grown without some rows, and how those rows fare on it."""

    tree: Tree
    reached: np.ndarray
    weights: np.ndarray
    targets: np.ndarray
    losses: Callable[[Tree, np.ndarray, np.ndarray], np.ndarray]  # of these nodes, on these targets


def _costs(nodes: Nodes) -> np.ndarray:
    return nodes.impurity * (nodes.weight / nodes.weight[0])


def _of_parent(nodes: Nodes, values: np.ndarray, for_root: float) -> np.ndarray:
    return np.append(values, for_root)[nodes.parent]


def cut_below(nodes: Nodes, is_leaf: np.ndarray) -> Nodes:
    """The tree that ends at the highest marked nodes."""
    is_open = path_minima(nodes.parent, ~is_leaf)
    return cut_at(nodes, _of_parent(nodes, is_open, 1) > 0, is_leaf)


def prune(tree: Tree, alpha: float) -> Tree:
    """The smallest subtree of least cost. As in scikit-learn, an α of zero prunes nothing."""
    if alpha == 0:
        return tree
    is_leaf = best_leaves(tree.nodes.parent, _costs(tree.nodes), alpha)
    return Tree(cut_below(tree.nodes, is_leaf), tree.n_features, tree.n_classes)


def pruning_path(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Each α at which a weakest link is cut, from zero up, and the leaves' total impurity from there on."""
    costs = _costs(tree.nodes)
    alphas, added_costs = weakest_links(tree.nodes.parent, costs)
    cut = np.flatnonzero(~np.isnan(added_costs))
    cut = cut[np.argsort(alphas[cut], kind="stable")]
    unpruned = costs[tree.nodes.column == NONE].sum()
    return np.append(0, alphas[cut]), np.append(unpruned, added_costs[cut]).cumsum()


def candidate_alphas(tree: Tree) -> np.ndarray:
    """One α for each tree on the path: the geometric middle of the range over which that tree is best."""
    alphas = pruning_path(tree)[0]
    alphas = alphas[np.append(True, alphas[1:] > alphas[:-1] * (1 + ROUNDING))]
    return np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), 2 * alphas[-1])


def mean_losses(fold: Fold, alphas: np.ndarray) -> np.ndarray:
    """The held-out rows' mean loss at each of the ascending `alphas`, without making a single subtree."""
    nodes = fold.tree.nodes
    as_leaf = np.zeros(len(nodes.parent))  # the loss of the rows that pass each node, if they ended there
    step = max(1, STEPS_AT_ONCE // (fold.tree.max_depth + 1))
    for start in range(0, len(fold.reached), step):
        rows, visited = fold.tree.paths_to(fold.reached[start : start + step]).tocoo().coords
        rows = rows + start
        losses = fold.losses(fold.tree, visited, fold.targets[rows])
        as_leaf += np.bincount(visited, fold.weights[rows] * losses, len(as_leaf))

    # A node is a leaf from its own α up to that of the first ancestor to be cut. At zero, nothing is cut.
    own = weakest_links(nodes.parent, _costs(nodes))[0]
    own = path_minima(nodes.parent, np.where(own == 0, np.finfo(float).tiny, own))
    first, last = alphas.searchsorted(own), alphas.searchsorted(_of_parent(nodes, own, np.inf))
    changes = np.bincount(first, as_leaf, len(alphas) + 1) - np.bincount(last, as_leaf, len(alphas) + 1)
    return changes[:-1].cumsum() / fold.weights.sum()


def cross_validate(
    tree: Tree, folds: Iterable[Fold], perfect_score: float
) -> tuple[float, dict[str, np.ndarray]]:
    """Return the α with the best mean score, the largest of equals, and the whole curve."""
    alphas = candidate_alphas(tree)
    scores = np.array([perfect_score - mean_losses(fold, alphas) for fold in folds])
    if not len(scores):
        raise ValueError("ccp_alpha='cv' needs a split of cv with weight on both sides.")
    means = scores.mean(axis=0)
    best = np.flatnonzero(means >= means.max() - ROUNDING * abs(means.max()))[-1]
    results = {"ccp_alpha": alphas, "mean_test_score": means, "std_test_score": scores.std(axis=0)}
    return float(alphas[best]), results | {f"split{k}_test_score": row for k, row in enumerate(scores)}
