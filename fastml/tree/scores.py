"""The table of gains with which a textbook chooses the root."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr
from sklearn.utils import Bunch

from fastml.tree.base import CATEGORICAL_FEATURES, read_labels
from fastml.tree.classifier import DecisionTreeClassifier
from fastml.tree.tables import read_table


def split_scores(
    X: Any, y: Any, sample_weight: Any = None, *, categorical_features: Any = "from_dtype"
) -> Bunch:
    """Score every column as a split of all the rows.

    A category column has a branch for each value, and one called None for the missing. A numeric column
    has two, "<=" and ">", at its threshold of greatest gain.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Classes.
    sample_weight : array-like of shape (n_samples,), default=None
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        As for `DecisionTreeClassifier`.

    Returns
    -------
    scores : Bunch
        `entropy` is that of y, in bits. The others are dicts by column name, or else by position:
        `gain`, `split_information` and `gain_ratio`; `threshold`, for numeric columns; and `gini`, which has
        for each branch the Gini index of dividing it from all the rest.
    """
    CATEGORICAL_FEATURES.check(categorical_features, "categorical_features", "split_scores")
    table = read_table(X, categorical_features)
    table.require_finite(allow_nan=True)
    sample, _ = read_labels(table, y, sample_weight, None, several=False)
    labels = sample.targets[:, 0]
    weights = np.ones(table.n_rows) if sample.weights is None else sample.weights
    shares = weights / weights.sum()
    by_class = np.bincount(labels, shares)
    scores = Bunch(gain={}, split_information={}, gain_ratio={}, threshold={}, gini={})
    scores.entropy = _bits(by_class)

    for position, column in enumerate(table.each_column(range(table.n_columns))):
        name = table.column_name(position)
        levels = None if table.categories is None else table.categories[position]
        if levels is None:
            stump = DecisionTreeClassifier(criterion="entropy", max_depth=1)
            stump.fit(column[:, None], labels, sample.weights)
            scores.threshold[name] = float(stump.tree_.nodes.threshold[0])
            titles: list = ["<=", ">"]
            branches = (stump.apply(column[:, None]) == 2).astype(np.intp)  # node 2 is the right child
        else:
            titles = [*levels, None]
            branches = np.nan_to_num(column, nan=len(levels)).astype(np.intp)
        joint = sparse.csr_array((shares, (branches, labels)), (len(titles), len(by_class)))
        by_branch = joint.sum(axis=1)
        information = _bits(by_branch)
        gain = max(scores.entropy + information - _bits(joint.data), 0.0)
        scores.split_information[name], scores.gain[name] = information, gain
        scores.gain_ratio[name] = gain / information if np.count_nonzero(by_branch) > 1 else 0.0
        scores.gini[name] = {titles[branch]: gini for branch, gini in _gini_against_rest(joint).items()}
    return scores


def _gini_against_rest(joint: sparse.csr_array) -> dict[int, float]:
    """For each branch with rows: 1 − Σ_k p_k²/p over it and the rest, from shares by branch and class."""
    by_class, by_branch = joint.sum(axis=0), joint.sum(axis=1)
    squares = (joint * joint).sum(axis=1)
    rest_squares = by_class @ by_class - 2 * (joint @ by_class) + squares
    used = np.flatnonzero(by_branch)
    rest = 1 - by_branch[used]
    rest_purity = np.clip(rest_squares[used], 0, rest**2) / np.where(rest > 0, rest, 1)  # despite rounding
    purity = squares[used] / by_branch[used] + rest_purity
    return dict(zip(used.tolist(), (1 - purity).tolist(), strict=True))


def _bits(shares: np.ndarray) -> float:
    return max(float(entr(shares).sum() / np.log(2)), 0.0)
