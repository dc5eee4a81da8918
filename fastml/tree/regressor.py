"""CART for numbers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml.backends.opening import Opened
from fastml.inputs import read_numbers, read_target, read_weights
from fastml.parameters import one_of
from fastml.queries import lazy_on_chunks
from fastml.scoring import RegressorMixin
from fastml.tree.binned.samples import ChunkedSample, open_sample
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
    _target_kind = "numbers"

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
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.categorical_split = categorical_split
        self.category_penalty = category_penalty
        self.cv = cv
        self.max_bins = max_bins
        self.n_jobs = n_jobs

    @lazy_on_chunks
    def predict(self, X: Any, check_input: bool = True) -> np.ndarray:
        """Return each row's prediction, with shape (n_samples,) or (n_samples, n_outputs)."""
        reached, values = self._reach(X), self.tree_.nodes.value
        return values.take(reached) if self.n_outputs_ == 1 else values.reshape(-1, self.n_outputs_)[reached]

    def _read_sample(self, table: Table, y: Any, sample_weight: Any) -> tuple[Sample, dict[str, Any]]:
        targets = read_numbers(read_target(y, table.n_rows, several=True))
        sample = _make_sample(self.criterion, table, targets, read_weights(sample_weight, table.n_rows))
        self._require_positive_sum(lambda: _has_positive_sum(sample))
        return sample, {}

    def _open_sample(self, opened: Opened) -> tuple[ChunkedSample, dict[str, Any]]:
        n_classes = np.ones(math.prod(opened.targets.shape), np.intp)
        sample = open_sample(opened, n_classes, partial(_make_sample, self.criterion))
        read = sample.read
        self._require_positive_sum(
            lambda: any(sample.chunks.each(lambda chunk: _has_positive_sum(read(chunk))))
        )
        return sample, {}

    def _require_positive_sum(self, is_positive: Callable[[], bool]) -> None:
        if self.criterion == "poisson" and not is_positive():
            raise ValueError("Sum of y is not positive, which Poisson regression needs.")

    def _losses(self, tree: Tree, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = np.abs(tree.value[nodes, :, 0] - targets)
        return (errors if self.criterion == "absolute_error" else errors**2).mean(axis=1)


def _make_sample(criterion: str, table: Table, y: np.ndarray, weights: np.ndarray | None) -> Sample:
    targets, low, high = y.reshape(table.n_rows, -1), y.min(), y.max()
    if max(-low, high) > LARGEST_TARGET:
        raise ValueError(f"y holds a value beyond ±{LARGEST_TARGET:g}, whose error would overflow. Scale y.")
    if criterion == "poisson" and low < 0:
        raise ValueError("Some value(s) of y are negative, which Poisson regression does not allow.")
    return Sample(table, targets, weights, np.ones(targets.shape[1], np.intp))


def _has_positive_sum(sample: Sample) -> bool:
    return bool((sample.targets if sample.weights is None else sample.targets[sample.weights > 0]).any())
