"""A fitted tree: the node store, the walk over it, and scikit-learn's `tree_` arrays derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastml.backends.threads import count_threads, run_each
from fastml.kernels.tree.structure import find_ends, list_paths
from fastml.kernels.tree.walk import Walker
from fastml.tree.nodes import NONE, Nodes, owners, to_bounds
from fastml.tree.tables import Table, read_rows

UNDEFINED = -2  # scikit-learn's feature and threshold at a leaf
# A thread's turn at predicting: small enough to share out evenly, and to be converted in cache.
BLOCK_CELLS = 1 << 19
SPARSE_BLOCK_CELLS = 1 << 17  # paths are far longer there
BLOCK_ROWS = 1 << 13
FEW_ROWS = 128  # are one block, however wide


def _read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array


def _derived(compute: Callable[["Tree"], np.ndarray]) -> Any:
    """An array made on first use."""
    return cached_property(lambda tree: _read_only(compute(tree)))


def _walk_block(
    walker: Walker, table: Table, span: slice, reached: np.ndarray, totals: np.ndarray | None
) -> None:
    rows = table.kernel_rows(span)
    if not walker.apply(rows, reached):
        table.require_finite(allow_nan=True)
    if totals is not None:
        walker.add_values(rows, reached, totals)


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """The `tree_` of a fitted estimator. Nodes are numbered in preorder.

    Kernels trust its arrays, so they are read-only. Only a regression tree's `value` may be written to.

    Attributes
    ----------
    nodes : Nodes
        The arrays from which all else is derived.
    node_count, n_leaves, max_depth, n_features, n_outputs, n_classes, max_n_classes
        As in scikit-learn.
    children_left, children_right, feature, threshold, missing_go_to_left : ndarray of shape (node_count,)
        As in scikit-learn. `threshold` is NaN at a test on categories. Where a node has more than two
        children, use `children`.
    impurity, n_node_samples, weighted_n_node_samples : ndarray of shape (node_count,)
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        Each node's prediction, or its share of each class.
    """

    nodes: Nodes
    n_features: int
    n_classes: np.ndarray

    def __post_init__(self) -> None:
        editable = self.nodes.value if self.n_slots == self.n_outputs else None
        for array in (*self.nodes, self.n_classes):
            if array is not editable:
                _read_only(array)

    def __reduce__(self) -> tuple:
        return Tree, (self.nodes, self.n_features, self.n_classes)

    @property
    def node_count(self) -> int:
        return len(self.nodes.parent)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.nodes.column == NONE))

    @property
    def max_depth(self) -> int:
        return int(self.nodes.depth.max())

    @property
    def n_outputs(self) -> int:
        return len(self.n_classes)

    @property
    def max_n_classes(self) -> int:
        return int(self.n_classes.max())

    impurity = _derived(lambda tree: tree.nodes.impurity)
    weighted_n_node_samples = _derived(lambda tree: tree.nodes.weight)
    n_node_samples = _derived(lambda tree: tree.nodes.n_rows.astype(np.intp))
    feature = _derived(lambda tree: tree._at_tests(tree.nodes.column.astype(np.intp), UNDEFINED))
    threshold = _derived(lambda tree: tree._at_tests(tree.nodes.threshold, UNDEFINED))
    children_left = _derived(lambda tree: tree._at_tests(np.arange(1, tree.node_count + 1), NONE))

    @_derived
    def children_right(self) -> np.ndarray:
        if self.node_count != 2 * self.n_leaves - 1:
            raise ValueError("This tree has nodes with more than two children. Use tree_.children(node).")
        return self._at_tests(np.roll(self.ends, -1).astype(np.intp), NONE)

    @_derived
    def missing_go_to_left(self) -> np.ndarray:
        return (self.nodes.missing_child == np.arange(1, self.node_count + 1)).astype(np.uint8)

    @cached_property
    def value(self) -> np.ndarray:
        if self.max_n_classes == 1:  # a view, so that boosting can set a leaf's prediction
            return self.nodes.value.reshape(self.node_count, self.n_outputs, 1)
        dense = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        dense[owners(self.nodes.value_bounds), *self._outputs_and_classes()] = self.nodes.value
        return _read_only(dense)

    @_derived
    def majority(self) -> np.ndarray:
        """For each output and node, the heaviest class, the first of equals."""
        outputs, classes = self._outputs_and_classes()
        groups = owners(self.nodes.value_bounds) * self.n_outputs + outputs
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        is_top = self.nodes.value == np.maximum.reduceat(self.nodes.value, starts)[groups]
        first_top = np.minimum.reduceat(np.where(is_top, classes, self.max_n_classes), starts)
        return first_top.reshape(-1, self.n_outputs).T.copy()

    @cached_property
    def n_slots(self) -> int:
        """The classes of all outputs together; for regression, the outputs."""
        return int(self.n_classes.sum())

    @cached_property
    def walker(self) -> Walker:
        return Walker(self.nodes, self.ends, self.n_features)

    ends = _derived(lambda tree: find_ends(tree.nodes.parent))

    def _at_tests(self, values: np.ndarray, at_leaves: int) -> np.ndarray:
        return np.where(self.nodes.column == NONE, at_leaves, values)

    def _outputs_and_classes(self) -> tuple[np.ndarray, np.ndarray]:
        first_slots = to_bounds(self.n_classes)
        outputs = owners(first_slots)[self.nodes.value_slot]
        return outputs, self.nodes.value_slot - first_slots[outputs]

    def children(self, node: int) -> list[int]:
        """The children of a node, in order; none for a leaf."""
        node = range(self.node_count)[node]
        found, child = [], node + 1
        while child < self.ends[node]:
            found.append(child)
            child = int(self.ends[child])
        return found

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Each column's total decrease of weight times impurity, over their sum or the root's weight."""
        nodes, tests = self.nodes, self.nodes.column != NONE
        costs = nodes.weight * nodes.impurity
        gains = np.maximum(costs - np.bincount(nodes.parent[1:], costs[1:], self.node_count), 0)
        totals = np.bincount(nodes.column[tests], gains[tests], self.n_features) / nodes.weight[0]
        return totals / totals.sum() if normalize and totals.any() else totals

    def apply(self, X: Any) -> np.ndarray:
        """The node at which each row of numbers ends. Categories must be given as their positions."""
        return self.walk(read_rows(X, None, self._check_width), None)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        return self.paths_to(self.apply(X))

    def predict(self, X: Any) -> np.ndarray:
        """The `value` of the node at which each row ends, without the axis of outputs if there is one."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def _check_width(self, n_columns: int, _: object) -> None:
        if n_columns != self.n_features:
            raise ValueError(f"X has {n_columns} features, but the tree is expecting {self.n_features}.")

    def walk(self, table: Table, n_jobs: int | None, totals: np.ndarray | None = None) -> np.ndarray:
        """The node at which each row ends. If given, `totals` gains each row's values, a column a slot."""
        self._check_width(table.n_columns, table.names)  # the kernel trusts it
        walker, n_rows = self.walker, table.n_rows
        reached = np.empty(n_rows, np.int64)
        if n_rows <= FEW_ROWS:
            _walk_block(walker, table, slice(None), reached, totals)
            return reached
        block_cells = SPARSE_BLOCK_CELLS if table.is_sparse else BLOCK_CELLS
        step = min(BLOCK_ROWS, int(block_cells / table.cells_per_row) + 1)
        spans = [slice(start, start + step) for start in range(0, n_rows, step)]
        run_each(
            lambda span: _walk_block(
                walker, table, span, reached[span], None if totals is None else totals[span]
            ),
            spans,
            count_threads(n_jobs) if n_rows > step else 1,
        )
        return reached

    def shares(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """Each row's share of each class, a column a slot."""
        shares = np.zeros((table.n_rows, self.n_slots))
        self.walk(table, n_jobs, shares)
        return shares

    def paths_to(self, reached: np.ndarray) -> sparse.csr_matrix:
        """A row for each of these nodes, with a 1 for every node from the root to it."""
        bounds = to_bounds(self.nodes.depth[reached] + 1)
        nodes = list_paths(self.nodes.parent, reached, bounds)
        ones = np.ones(len(nodes), np.intp)
        return sparse.csr_matrix((ones, nodes, bounds), (len(reached), self.node_count))
