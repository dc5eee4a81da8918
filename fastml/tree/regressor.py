"""CART for numbers."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fastml.inputs import read_numbers, read_target, read_weights
from fastml.parameters import one_of
from fastml.tree.cart import RULES, CartEstimator
from fastml.tree.problem import Sample
from fastml.tree.structure import Tree
from fastml.tree.tables import Table

LARGEST_TARGET = 1e100  # its square, times the weights, still fits a float


class DecisionTreeRegressor(RegressorMixin, CartEstimator):
    """An exact regression tree, on numbers and categories, with missing values.

    Each node takes the split that most lowers Σ N_t·I_t, the leaves' weight times their impurity.

    Parameters
    ----------
    criterion : {"squared_error", "friedman_mse", "absolute_error", "poisson"}, default="squared_error"
        The impurity: variance, mean distance from the median, or half the Poisson deviance. A leaf predicts
        its median under "absolute_error", and otherwise its mean. "friedman_mse" is "squared_error".
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.tree import DecisionTreeRegressor
    >>> DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [1, 2, 10, 12]).predict([[7]])
    array([11.])
    """

    _rules = RULES | {"criterion": one_of("squared_error", "friedman_mse", "absolute_error", "poisson")}
    _perfect_score = 0

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = "from_dtype",
        categorical_split: str = "binary",
        category_penalty: float = 2.0,
        cv: Any = None,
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
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.category_penalty = category_penalty
        self.cv = cv
        self.n_jobs = n_jobs

    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return each row's prediction, with shape (n_samples,) or (n_samples, n_outputs)."""
        reached, values = self.apply(X), self.tree_.nodes.value
        return values.take(reached) if self.n_outputs_ == 1 else values.reshape(-1, self.n_outputs_)[reached]

    def _read_sample(self, table: Table, y: Any, sample_weight: Any) -> tuple[Sample, dict[str, Any]]:
        targets = read_numbers(read_target(y, table.n_rows, several=True)).reshape(table.n_rows, -1)
        weights = read_weights(sample_weight, table.n_rows)
        low, high = targets.min(), targets.max()
        if max(-low, high) > LARGEST_TARGET:
            raise ValueError(
                f"y holds a value beyond ±{LARGEST_TARGET:g}, whose error would overflow. Scale y."
            )
        if self.criterion == "poisson" and low < 0:
            raise ValueError("Some value(s) of y are negative, which Poisson regression does not allow.")
        if self.criterion == "poisson" and not (targets if weights is None else targets[weights > 0]).any():
            raise ValueError("Sum of y is not positive, which Poisson regression needs.")
        return Sample(table, targets, weights, np.ones(targets.shape[1], np.intp)), {}

    def _losses(self, tree: Tree, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = np.abs(tree.value[nodes, :, 0] - targets)
        return (errors if self.criterion == "absolute_error" else errors**2).mean(axis=1)
