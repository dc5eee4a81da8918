"""Quinlan's C4.5, release 8."""

from statistics import NormalDist
from typing import Any, Self

import numpy as np

from fastml.kernels.tree.structure import find_ends, subtree_sums
from fastml.kernels.tree.walk import CASE, ErrorPruner, Walker
from fastml.parameters import BOOLEAN, N_JOBS, integer, number
from fastml.queries import lazy_on_chunks
from fastml.tree.base import CATEGORICAL_FEATURES, TreeClassifier, read_labels
from fastml.tree.growth import grow
from fastml.tree.holding import must_be_held
from fastml.tree.nodes import NONE, Nodes, Records, assemble
from fastml.tree.problem import Limits, Plan, Sample
from fastml.tree.pruning import cut_below
from fastml.tree.structure import Tree
from fastml.tree.tables import Table, read_table

LEAST_IMPROVEMENT = 1e-3  # a subtree must save this much weight of training errors
SHARES_AT_ONCE = 1 << 22  # bounds the memory of `predict`, however many classes there are


class C45Classifier(TreeClassifier):
    """Quinlan's C4.5, release 8, which Weka calls J48.

    A node takes the split of greatest gain ratio among those of at least average gain. A category column
    gives a child to each value; a threshold pays for the bits that name it. A row that lacks the tested
    value goes to every child, in fractions. The grown tree is pruned by a pessimistic estimate of its errors.

    Parameters
    ----------
    confidence : float, default=0.25
        Errors are estimated as the rate that would do this well with only this probability. Less prunes more.
    min_samples_leaf : int, default=2
        At least two children of a node must have this much weight. Weights count as rows, after being scaled
        up to a mean of 1 if it is less.
    pruning : bool, default=True
        Without it, only subtrees that save no training errors are removed.
    subtree_raising : bool, default=True
        Whether pruning may put a node's heaviest branch in its place.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The category columns: those of strings or a category dtype, or a list of names, positions or bools.
    n_jobs : int, default=None
        Threads; None is every core. The tree is the same on any number.

    Attributes
    ----------
    tree_ : Tree
        The nodes. Impurity is entropy in bits.
    classes_ : ndarray of shape (n_classes,)
    categories_ : list or None
        For each column its sorted categories, or None if it is numeric. None if all are.
    is_categorical_ : ndarray of shape (n_features,), or None if no column is
    feature_importances_ : ndarray of shape (n_features,)
    n_classes_, n_outputs_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set if X has string column names.

    Notes
    -----
    A category that no training row brought to a node is answered by that node's own classes. `apply` and
    `decision_path` stop there, and likewise at the first test whose value a row lacks.

    References
    ----------
    Quinlan (1993), C4.5: Programs for Machine Learning. Quinlan (1996), Improved Use of Continuous
    Attributes in C4.5.
    """

    _rules = {
        "confidence": number(0, 0.5, "(]"),
        "min_samples_leaf": integer(1),
        "pruning": BOOLEAN,
        "subtree_raising": BOOLEAN,
        "categorical_features": CATEGORICAL_FEATURES,
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        min_samples_leaf: int = 2,
        pruning: bool = True,
        subtree_raising: bool = True,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.pruning = pruning
        self.subtree_raising = subtree_raising
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers and categories. Any value may be missing; none may be infinite.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        """
        self._check_parameters()
        with must_be_held(X):
            table = read_table(X, self.categorical_features)
            sample, fitted = read_labels(table, y, sample_weight, None, several=False)
        sample = _as_cases(sample)
        limits = Limits(table.n_columns, min_weight_leaf=self.min_samples_leaf, multiway=True)
        nodes = grow(sample, Plan("c4.5", limits, self.n_jobs))
        nodes, is_leaf = nodes._replace(threshold=_seen_thresholds(nodes, sample)), _saves_no_errors(nodes)
        nodes = self._prune(nodes, is_leaf, sample) if self.pruning else cut_below(nodes, is_leaf)
        return self._adopt_tree(table, Tree(nodes, table.n_columns, sample.n_classes), **fitted)

    @lazy_on_chunks
    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return each row's most probable class, the first of equals."""
        table = self._read_rows(X)
        tree = self.tree_
        reached = tree.walk(table, self.n_jobs)
        winners = tree.majority[0].take(reached)
        stopped = (tree.nodes.column.take(reached) != NONE).nonzero()[0]  # several leaves may answer these
        step = SHARES_AT_ONCE // (tree.n_slots + table.n_columns) + 1
        for start in range(0, len(stopped), step):
            rows = stopped[start : start + step]
            winners[rows] = tree.shares(Table(table.values[rows]), self.n_jobs).argmax(axis=1)
        return self.classes_.take(winners)

    def _prune(self, nodes: Nodes, is_leaf: np.ndarray, sample: Sample) -> Nodes:
        table = sample.table
        cases = np.empty(table.n_rows, CASE)
        cases["row"], cases["label"] = np.arange(table.n_rows), sample.targets[:, 0]
        cases["weight"] = 1 if sample.weights is None else sample.weights
        if sample.weights is not None:
            cases = cases[sample.weights > 0]
        walker = Walker(nodes, find_ends(nodes.parent), table.n_columns)
        n_classes, most_levels = sample.n_classes[0], table.n_levels.max()
        pruner = ErrorPruner(walker, table.kernel_rows(), cases, is_leaf, n_classes, most_levels)
        pruner.prune(self.confidence, -NormalDist().inv_cdf(self.confidence), self.subtree_raising)
        records = Records(*pruner.take_records())
        origins = records.tests["row_below"]  # here, the node of the grown tree that had the test
        return assemble(
            records,
            np.array([nodes.threshold, *nodes.gap.T]).take(origins, axis=1),
            table.cells,
            fractional=True,
        )


def _as_cases(sample: Sample) -> Sample:
    """C4.5 reads weights as numbers of rows. Boosting's add up to 1, so small ones are scaled up."""
    if sample.weights is None:
        return sample
    mean = sample.total_weight / np.count_nonzero(sample.weights)
    return sample._replace(weights=sample.weights / min(mean, 1))


def _saves_no_errors(nodes: Nodes) -> np.ndarray:
    """Mark the subtrees that make no fewer training errors than a leaf would."""
    errors = nodes.weight * (1 - np.maximum.reduceat(nodes.value, nodes.value_bounds[:-1]))
    errors_below = subtree_sums(nodes.parent, errors * (nodes.column == NONE))
    return errors_below >= errors - LEAST_IMPROVEMENT


def _seen_thresholds(nodes: Nodes, sample: Sample) -> np.ndarray:
    """Lower each midpoint to the greatest value that any training row has at or below it."""
    thresholds, columns = nodes.threshold.copy(), np.where(np.isnan(nodes.threshold), NONE, nodes.column)
    rows = slice(None) if sample.weights is None else sample.weights > 0
    tested = np.bincount(columns + 1)[1:].nonzero()[0].tolist()
    for column, cells in zip(tested, sample.table.each_column(tested), strict=True):
        values, tests = np.sort(cells[rows]).astype(np.float64), columns == column
        thresholds[tests] = values[values.searchsorted(thresholds[tests], "right") - 1]
    return thresholds
