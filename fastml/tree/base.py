"""What every tree estimator shares: reading rows, walking them down, and predicting classes."""

from collections.abc import Sized
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, metadata_routing

from fastml.base import Estimator
from fastml.inputs import encode_labels, read_target, read_weights, weigh_classes
from fastml.parameters import NONE, Rule, one_of
from fastml.tree.nodes import to_bounds
from fastml.tree.problem import Sample
from fastml.tree.structure import Tree
from fastml.tree.tables import Categories, Table, read_rows


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sized) and np.iterable(value) and not isinstance(value, str | dict | set)


SEQUENCE = Rule(_is_sequence, "a sequence")
CATEGORICAL_FEATURES = one_of("from_dtype") | SEQUENCE | NONE


class TreeEstimator(Estimator):
    """`check_input` is accepted for scikit-learn's sake: input is always checked, at no cost to speak of."""

    __metadata_request__predict = {"check_input": metadata_routing.UNUSED}
    __metadata_request__predict_proba = {"check_input": metadata_routing.UNUSED}

    n_jobs: int | None
    tree_: Tree
    categories_: Categories | None
    n_outputs_: int

    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the node at which each row ends, as an array of shape (n_samples,)."""
        table = self._read_rows(X)
        return self.tree_.walk(table, self.n_jobs)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """Return a CSR matrix of shape (n_samples, n_nodes), with a 1 where a row passes through a node."""
        reached = self.apply(X)
        return self.tree_.paths_to(reached)

    def get_depth(self) -> int:
        """Return the number of tests on the longest path."""
        self._require_fitted()
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        self._require_fitted()
        return self.tree_.n_leaves

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total decrease in impurity."""
        self._require_fitted()
        return self.tree_.compute_feature_importances()

    def _read_rows(self, X: Any) -> Table:
        self._require_fitted()
        return read_rows(X, self.categories_, self._check_columns)

    def _adopt_tree(self, table: Table, tree: Tree, **fitted: Any) -> Any:
        fitted |= {"tree_": tree, "categories_": table.categories, "n_outputs_": tree.n_outputs}
        fitted["is_categorical_"] = None if table.categories is None else table.n_levels > 0
        return self._adopt(table.n_columns, table.names, **fitted)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class TreeClassifier(ClassifierMixin, TreeEstimator):
    classes_: Any
    n_classes_: Any

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return each row's most probable class, the first of equals; a column an output if several."""
        reached = self.apply(X)
        if self.n_outputs_ == 1:
            return self.classes_.take(self.tree_.majority[0].take(reached))
        pairs = zip(self.classes_, self.tree_.majority, strict=True)
        return np.column_stack([classes.take(majority.take(reached)) for classes, majority in pairs])

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Return class shares of shape (n_samples, n_classes); a list of them for several outputs."""
        table = self._read_rows(X)
        shares = self.tree_.shares(table, self.n_jobs)
        return shares if self.n_outputs_ == 1 else np.hsplit(shares, self.n_classes_.cumsum()[:-1])

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`: -inf for a class with no share."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(shares) if self.n_outputs_ == 1 else [np.log(output) for output in shares]


def read_labels(
    table: Table, y: Any, sample_weight: Any, class_weight: Any, several: bool
) -> tuple[Sample, dict[str, Any]]:
    """Return the sample, with `class_weight` folded into its weights, and the attributes on classes."""
    outputs = read_target(y, table.n_rows, several).reshape(table.n_rows, -1).T
    classes, codes = zip(*map(encode_labels, outputs), strict=True)
    weights = read_weights(sample_weight, table.n_rows)
    for output in zip(_for_each_output(class_weight, len(outputs)), classes, codes, strict=True):
        if (factors := weigh_classes(*output, None)) is not None:
            weights = read_weights(factors if weights is None else weights * factors, table.n_rows)

    n_classes = np.array([len(labels) for labels in classes])
    if len(outputs) == 1:
        sample = Sample(table, codes[0][:, None], weights, n_classes)
        return sample, {"classes_": classes[0], "n_classes_": len(classes[0])}
    slots = np.column_stack(codes) + to_bounds(n_classes)[:-1].astype(np.int32)
    return Sample(table, slots, weights, n_classes), {"classes_": list(classes), "n_classes_": n_classes}


def _for_each_output(class_weight: Any, n_outputs: int) -> list:
    if not isinstance(class_weight, list):
        if isinstance(class_weight, dict) and n_outputs > 1:
            raise ValueError("For multi-output, class_weight should be a list of dicts, or 'balanced'.")
        return [class_weight] * n_outputs
    if not all(isinstance(factors, dict) for factors in class_weight):
        raise ValueError(f"A list as class_weight must hold a dict for each output. Got {class_weight!r}.")
    if len(class_weight) != n_outputs:
        raise ValueError(f"class_weight has {len(class_weight)} dicts, but y has {n_outputs} outputs.")
    return class_weight
