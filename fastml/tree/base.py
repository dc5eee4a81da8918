"""What every tree estimator shares: reading rows, walking them down, and predicting classes."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import Tags, metadata_routing

from fastml.base import Estimator
from fastml.inputs import encode_labels, read_target, read_weights
from fastml.inputs.targets import class_factors, require_some_weight, side_by_side
from fastml.parameters import NONE, Rule, one_of
from fastml.queries import lazy_on_chunks
from fastml.scoring import ClassifierMixin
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

    @lazy_on_chunks
    def apply(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return the node at which each row ends, as an array of shape (n_samples,)."""
        return self._reach(X)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """Return a CSR matrix of shape (n_samples, n_nodes), with a 1 where a row passes through a node."""
        reached = self._reach(X)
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

    def _reach(self, X: Any) -> np.ndarray:
        table = self._read_rows(X)
        return self.tree_.walk(table, self.n_jobs)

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

    @lazy_on_chunks
    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return each row's most probable class, the first of equals; a column an output if several."""
        reached = self._reach(X)
        if self.n_outputs_ == 1:
            return self.classes_.take(self.tree_.majority[0].take(reached))
        pairs = zip(self.classes_, self.tree_.majority, strict=True)
        return side_by_side([classes.take(majority.take(reached)) for classes, majority in pairs])

    @lazy_on_chunks
    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """Return class shares of shape (n_samples, n_classes); a list of them for several outputs."""
        table = self._read_rows(X)
        shares = self.tree_.shares(table, self.n_jobs)
        return shares if self.n_outputs_ == 1 else np.hsplit(shares, self.n_classes_.cumsum()[:-1])

    @lazy_on_chunks
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`: -inf for a class with no share."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(shares) if self.n_outputs_ == 1 else [np.log(output) for output in shares]


class Labelling(NamedTuple):
    """For each output its classes, and what `class_weight` makes of them: their factors, or None."""

    classes: list[np.ndarray]
    factors: list[np.ndarray | None]

    @classmethod
    def of(
        cls, classes: Sequence[np.ndarray], class_weight: Any, count: Callable[[int], np.ndarray]
    ) -> "Labelling":
        """`count(output)` gives the rows in each class of an output."""
        factors = [
            None if wanted is None else class_factors(wanted, classes[output], partial(count, output))
            for output, wanted in enumerate(_for_each_output(class_weight, len(classes)))
        ]
        return cls(list(classes), factors)

    @property
    def n_classes(self) -> np.ndarray:
        return np.array([*map(len, self.classes)])

    @property
    def attributes(self) -> dict[str, Any]:
        if len(self.classes) == 1:
            return {"classes_": self.classes[0], "n_classes_": len(self.classes[0])}
        return {"classes_": self.classes, "n_classes_": self.n_classes}

    def make_sample(self, table: Table, codes: np.ndarray, weights: np.ndarray | None) -> Sample:
        """`codes` has each row's position among the classes of each output."""
        slots, n_classes = np.ascontiguousarray(codes).reshape(table.n_rows, -1), self.n_classes
        for factors, column in zip(self.factors, slots.T, strict=True):
            if factors is not None:
                weights = factors[column] if weights is None else factors[column] * weights
        if len(n_classes) > 1:
            slots = slots + to_bounds(n_classes)[:-1].astype(np.int32)
        return Sample(table, slots, weights, n_classes)


def read_labels(
    table: Table, y: Any, sample_weight: Any, class_weight: Any, several: bool
) -> tuple[Sample, dict[str, Any]]:
    """Return the sample, with `class_weight` folded into its weights, and the attributes on classes."""
    outputs = read_target(y, table.n_rows, several).reshape(table.n_rows, -1).T
    classes, codes = zip(*map(encode_labels, outputs), strict=True)
    weights = read_weights(sample_weight, table.n_rows)
    labelling = Labelling.of(classes, class_weight, lambda output: np.bincount(codes[output]))
    sample = labelling.make_sample(table, codes[0] if len(codes) == 1 else np.column_stack(codes), weights)
    if class_weight is not None:
        require_some_weight(sample.total_weight)
    return sample, labelling.attributes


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
