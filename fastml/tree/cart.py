"""What the CART classifier and regressor share: parameters, the fit, and cost-complexity pruning."""

import copy
import math
from collections.abc import Iterator
from inspect import cleandoc
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, Tags, metadata_routing

from fastml.backends.opening import Opened, TargetKind
from fastml.backends.threads import count_threads
from fastml.inputs import is_chunked
from fastml.parameters import N_JOBS, NONE, SEED, Rule, integer, number, one_of
from fastml.tree import pruning
from fastml.tree.base import CATEGORICAL_FEATURES, SEQUENCE, TreeEstimator
from fastml.tree.binned.bins import MOST_BINS
from fastml.tree.binned.growth import grow_binned
from fastml.tree.binned.samples import ChunkedSample, cut_into_chunks, is_oversized, open_tables
from fastml.tree.growth import grow
from fastml.tree.holding import must_be_held
from fastml.tree.problem import MOST_ROWS, Limits, Plan, Sample
from fastml.tree.seeds import draw_seed
from fastml.tree.structure import Tree
from fastml.tree.tables import Table, read_table


def _fraction(ends: str) -> Rule:
    within = number(0, 1, ends)
    wanted = f"a float in the range {ends[0]}0.0, 1.0{ends[1]}"
    return Rule(lambda value: within.accepts(value) and not isinstance(value, Integral), wanted)


def _gives_splits(value: Any) -> bool:
    return not isinstance(value, str) and (hasattr(value, "split") or np.iterable(value))


BIN_COUNT = Rule(
    lambda value: isinstance(value, Integral) and 2 <= int(value) <= MOST_BINS,
    f"an int in the range [2, {MOST_BINS}]",
)
SYNONYMS = {"log_loss": "entropy", "friedman_mse": "squared_error"}
RULES = {
    "splitter": one_of("best", "random"),
    "max_depth": NONE | integer(1),
    "min_samples_split": integer(2) | _fraction("(]"),
    "min_samples_leaf": integer(1) | _fraction("()"),
    "min_weight_fraction_leaf": number(0, 0.5, "[]"),
    "max_features": NONE | integer(1) | _fraction("(]") | one_of("sqrt", "log2"),
    "random_state": SEED,
    "max_leaf_nodes": NONE | integer(2),
    "min_impurity_decrease": number(0),
    "ccp_alpha": number(0) | one_of("cv"),
    "monotonic_cst": NONE | SEQUENCE,
    "categorical_features": CATEGORICAL_FEATURES,
    "categorical_split": one_of("binary", "multiway"),
    "category_penalty": number(0),
    "cv": NONE | integer(2) | Rule(_gives_splits, "a splitter or an iterable of splits"),
    "max_bins": NONE | BIN_COUNT,
    "n_jobs": N_JOBS,
}

PARAMETERS = """splitter : {"best", "random"}, default="best"
        Whether to try every threshold of a column, or one drawn at random.
    max_depth : int, default=None
    min_samples_split : int or float, default=2
        The fewest rows that a node needs to be split; a float is a share of all rows.
    min_samples_leaf : int or float, default=1
        The fewest rows in a leaf; a float is a share of all rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of the total weight in a leaf.
    max_features : int, float or {"sqrt", "log2"}, default=None
        How many columns to draw for each node.
    random_state : int or RandomState, default=None
        Used only by `max_features` and `splitter="random"`. Ties go to the lowest column, then to the
        lowest threshold.
    max_leaf_nodes : int, default=None
        If given, the leaf that gains most is split first, until there are this many.
    min_impurity_decrease : float, default=0.0
        The least gain of a split, in impurity times the node's share of the total weight.
    ccp_alpha : float or "cv", default=0.0
        Prune to the subtree with the least Σ N_t·I_t + α·|T|, where α is this times the total weight.
        "cv" chooses it by cross-validation, from one tree a fold.
    monotonic_cst : array-like of shape (n_features,), default=None
        1, -1 or 0 for each column: the prediction may only rise with it, only fall, or do either.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The category columns: those of strings or a category dtype, or a list of names, positions or bools.
    categorical_split : {"binary", "multiway"}, default="binary"
        Whether a split on categories makes two subsets of them, or a child for each.
    category_penalty : float, default=2.0
        For each category past the eighth in a node, a column's gain is marked down by this many times what
        one category gains by chance. With 0, columns of many rare categories win splits by luck.
    cv : int, cross-validation splitter or iterable, default=None
        The folds for `ccp_alpha="cv"`, as scikit-learn takes them. None is five.
    max_bins : int, default=None
        If given, each numeric column is divided into at most this many bins, and only thresholds between
        bins are tried. That is faster on large tables, and lets X be larger than memory or a Dask
        collection. The tree is still the exact one if no column has more values than this.
    n_jobs : int, default=None
        Threads; None is every core. The tree is the same on any number."""

ATTRIBUTES = """tree_ : Tree
        The nodes, as scikit-learn's arrays.
    feature_importances_ : ndarray of shape (n_features,)
    categories_ : list or None
        For each column its sorted categories, or None if it is numeric. None if all are.
    is_categorical_ : ndarray of shape (n_features,), or None if no column is
    ccp_alpha_ : float
        The `ccp_alpha` that the tree is pruned to.
    cv_results_ : dict of ndarray
        With `ccp_alpha="cv"`: each `ccp_alpha` tried, and its `mean_test_score`, `std_test_score` and
        `split<k>_test_score`.
    max_features_, n_outputs_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set if X has string column names."""


class CartEstimator(TreeEstimator):
    """A subclass reads the target, and says what a held-out row loses at a node."""

    __metadata_request__fit = {"check_input": metadata_routing.UNUSED}

    criterion: str
    splitter: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: Any
    random_state: int | np.random.RandomState | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: Any
    monotonic_cst: Any
    categorical_features: Any
    categorical_split: str
    category_penalty: float
    cv: Any
    max_bins: int | None
    _perfect_score: float
    _target_kind: TargetKind
    ccp_alpha_: float

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__doc__:
            text = cleandoc(cls.__doc__).replace("{parameters}", cleandoc(PARAMETERS))
            cls.__doc__ = text.replace("{attributes}", cleandoc(ATTRIBUTES))

    def _read_sample(self, table: Table, y: Any, sample_weight: Any) -> tuple[Sample, dict[str, Any]]:
        """The sample, and the fitted attributes that describe its target."""
        raise NotImplementedError

    def _open_sample(self, opened: Opened) -> tuple[ChunkedSample, dict[str, Any]]:
        """The same, from chunks."""
        raise NotImplementedError

    def _losses(self, tree: Tree, nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True, groups: Any = None
    ) -> Self:
        """Grow the tree, and prune it if `ccp_alpha` asks.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers and categories. Any value may be missing; none may be infinite. With `max_bins`, it may
            be a Dask array or frame.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
        check_input : bool, default=True
            Input is checked either way.
        groups : array-like of shape (n_samples,), default=None
            For a `cv` splitter that keeps groups of rows together.
        """
        sample, fitted = self._prepare(X, y, sample_weight)
        tree, alpha = self._grow(sample), self.ccp_alpha
        if alpha == "cv" and isinstance(sample, Sample):
            folds = self._folds(sample, groups)
            alpha, fitted["cv_results_"] = pruning.cross_validate(tree, folds, self._perfect_score)
        fitted |= {"ccp_alpha_": alpha, "max_features_": self._count_features(sample.table.n_columns)}
        return self._adopt_tree(sample.table, pruning.prune(tree, alpha), **fitted)

    def prune(self, ccp_alpha: float) -> Self:
        """Return the estimator that fitting with this `ccp_alpha` would give, without fitting again.

        This one is left as it is. What it has already lost to pruning cannot come back, so `ccp_alpha`
        may not be less than `ccp_alpha_`.
        """
        self._require_fitted()
        number(self.ccp_alpha_).check(ccp_alpha, "ccp_alpha", f"{type(self).__name__}.prune")
        pruned = copy.copy(self)
        pruned.__dict__.pop("cv_results_", None)
        pruned.ccp_alpha = pruned.ccp_alpha_ = ccp_alpha
        pruned.tree_ = pruning.prune(self.tree_, ccp_alpha) if ccp_alpha else copy.deepcopy(self.tree_)
        return pruned

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Grow an unpruned tree, and return its `ccp_alphas` and the leaves' total `impurities` at each."""
        sample, _ = self._prepare(X, y, sample_weight)
        alphas, impurities = pruning.pruning_path(self._grow(sample))
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Sample | ChunkedSample, dict[str, Any]]:
        self._check_parameters()
        if self.max_bins is None:
            with must_be_held(X):
                return self._read_sample(read_table(X, self.categorical_features), y, sample_weight)
        for name, value in ("splitter", "random"), ("criterion", "absolute_error"):
            if getattr(self, name) == value:
                raise ValueError(f"{name}={value!r} needs each node's own values, so max_bins must be None.")
        if not (is_chunked(X) or is_oversized(X)):
            return self._read_sample(read_table(X, self.categorical_features), y, sample_weight)
        if self.ccp_alpha == "cv":
            raise ValueError(
                "ccp_alpha='cv' needs X in memory. Fit without it, then score prune(alpha) on other rows."
            )
        threads = count_threads(self.n_jobs)
        return self._open_sample(
            open_tables(X, y, sample_weight, self.categorical_features, threads, self._target_kind)
        )

    def _grow(self, sample: Sample | ChunkedSample, n_rows: int | None = None) -> Tree:
        """`n_rows` is what fractional limits are shares of, if not of all rows."""
        n_columns, total_weight = sample.table.n_columns, sample.total_weight
        all_rows = n_rows or sample.table.n_rows

        def count(limit: float) -> int:
            return min(int(limit) if isinstance(limit, Integral) else math.ceil(limit * all_rows), MOST_ROWS)

        limits = Limits(
            max_depth=min(self.max_depth or MOST_ROWS, MOST_ROWS),
            min_samples_split=max(count(self.min_samples_split), 2 * count(self.min_samples_leaf)),
            min_samples_leaf=count(self.min_samples_leaf),
            max_features=min(self._count_features(n_columns), n_columns),
            min_weight_leaf=self.min_weight_fraction_leaf * total_weight,
            min_gain=self.min_impurity_decrease * total_weight,
            category_penalty=self.category_penalty,
            multiway=self.categorical_split == "multiway",
            random=self.splitter == "random",
        )
        is_random = limits.random or limits.max_features < n_columns
        seed = draw_seed(self.random_state) if is_random else 0
        criterion = SYNONYMS.get(self.criterion, self.criterion)
        plan = Plan(criterion, limits, self.n_jobs, self.max_leaf_nodes, self._directions(sample), seed)
        if isinstance(sample, Sample):
            if self.max_bins is None or (sample.table.n_rows <= self.max_bins and not sample.table.is_sparse):
                return Tree(grow(sample, plan), n_columns, sample.n_classes)
            sample = cut_into_chunks(sample, count_threads(self.n_jobs))
        return Tree(grow_binned(sample, plan, int(self.max_bins or 0)), n_columns, sample.n_classes)

    def _count_features(self, n_columns: int) -> int:
        wanted = n_columns if self.max_features is None else self.max_features
        if isinstance(wanted, str):
            return max(1, int(math.sqrt(n_columns) if wanted == "sqrt" else math.log2(n_columns)))
        return int(wanted) if isinstance(wanted, Integral) else max(1, int(wanted * n_columns))

    def _directions(self, sample: Sample | ChunkedSample) -> np.ndarray | None:
        if self.monotonic_cst is None:
            return None
        directions, table = np.asarray(self.monotonic_cst), sample.table
        if len(sample.n_classes) > 1:
            raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
        if sample.n_classes[0] > 2:
            raise ValueError("Monotonicity constraints are not supported with multiclass classification.")
        if directions.shape != (table.n_columns,):
            raise ValueError(
                f"monotonic_cst has shape {len(directions)} but the input data X has {table.n_columns} "
                "features."
            )
        if not np.isin(directions, (-1, 0, 1)).all():
            raise ValueError(
                f"monotonic_cst must be None or an array-like of -1, 0 or 1, but got {np.unique(directions)}."
            )
        if (unordered := np.flatnonzero(directions * table.n_levels)).size:
            name = table.column_name(int(unordered[0]))
            raise ValueError(f"monotonic_cst must be 0 for column {name!r}: categories have no order.")
        is_constant = is_classifier(self) and sample.n_classes[0] == 1
        return None if is_constant else directions.astype(np.int8)

    def _folds(self, sample: Sample, groups: Any) -> Iterator[pruning.Fold]:
        """A fold's tree is grown on the same table, with no weight on the rows that it must not see."""
        n_rows = sample.table.n_rows
        targets = sample.targets[:, 0] if len(sample.n_classes) == 1 else sample.targets
        weights = np.ones(n_rows) if sample.weights is None else sample.weights
        splitter = check_cv(self.cv, targets, classifier=is_classifier(self))
        for train, test in splitter.split(np.empty((n_rows, 0)), targets, groups):
            train, test = np.arange(n_rows)[train], np.arange(n_rows)[test]
            seen = weights * np.bincount(train, minlength=n_rows)
            if seen.any() and weights[test].any():
                tree = self._grow(sample._replace(weights=seen), len(train))
                reached = tree.walk(sample.table, self.n_jobs)[test]
                yield pruning.Fold(tree, reached, weights[test], sample.targets[test], self._losses)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.input_tags.sparse = True, self.max_bins is None
        return tags
