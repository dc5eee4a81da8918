"""CART and ID3 for classes."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags

from fastml.backends.opening import Opened
from fastml.backends.rows import Rows
from fastml.parameters import NONE, instance_of, one_of
from fastml.tree.base import Labelling, TreeClassifier, read_labels
from fastml.tree.binned.samples import ChunkedSample, open_sample
from fastml.tree.cart import RULES, CartEstimator
from fastml.tree.nodes import to_bounds
from fastml.tree.problem import Sample
from fastml.tree.structure import Tree
from fastml.tree.tables import Table


class DecisionTreeClassifier(TreeClassifier, CartEstimator):
    """An exact decision tree for classes, on numbers and categories, with missing values.

    Each node takes the split that most lowers Σ N_t·I_t, the leaves' weight times their impurity. The
    defaults give CART; `criterion="entropy", categorical_split="multiway"` gives ID3.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss", "gain_ratio"}, default="gini"
        The impurity: Gini's, or entropy in bits. "gain_ratio" divides each gain in entropy by the entropy
        of the split itself.
    class_weight : dict, list of dicts or "balanced", default=None
        A factor on the weight of each class's rows; a dict for each of several outputs.
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several outputs
    n_classes_ : int or ndarray of shape (n_outputs,)
    {attributes}

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier
    >>> X = [["sun", 30], ["sun", 18], ["rain", 17], ["cloud", 29]]
    >>> DecisionTreeClassifier().fit(X, ["in", "out", "in", "out"]).predict([["sun", 20]]).tolist()
    ['out']
    """

    _rules = RULES | {
        "criterion": one_of("gini", "entropy", "log_loss", "gain_ratio"),
        "class_weight": NONE | one_of("balanced") | instance_of((dict, list), "a dict or a list of dicts"),
    }
    _perfect_score = 1
    _target_kind = "labels"

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: dict | list[dict] | str | None = None,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        categorical_split: str = "binary",
        category_penalty: float = 2.0,
        cv: Any = None,
        max_bins: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.category_penalty = category_penalty
        self.cv = cv
        self.max_bins = max_bins
        self.n_jobs = n_jobs

    def _read_sample(self, table: Table, y: Any, sample_weight: Any) -> tuple[Sample, dict[str, Any]]:
        return read_labels(table, y, sample_weight, self.class_weight, several=True)

    def _open_sample(self, opened: Opened) -> tuple[ChunkedSample, dict[str, Any]]:
        classes = opened.targets.classes

        def count(output: int) -> np.ndarray:
            return opened.rows.chunks.total(partial(_count_classes, output, len(classes[output])), np.add)

        labelling = Labelling.of(classes, self.class_weight, count)
        return open_sample(opened, labelling.n_classes, labelling.make_sample), labelling.attributes

    def _losses(self, tree: Tree, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (tree.majority.T[nodes] + to_bounds(tree.n_classes)[:-1] != targets).any(axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _count_classes(output: int, n_classes: int, rows: Rows) -> np.ndarray:
    codes = np.asarray(rows.alongside[0]).reshape(rows.features.n_rows, -1)
    return np.bincount(codes[:, output], minlength=n_classes)
