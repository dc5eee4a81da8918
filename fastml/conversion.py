"""From a fitted fastml estimator to scikit-learn's. This file alone uses scikit-learn's private API."""

import copy
from typing import Any, NoReturn

import numpy as np
from sklearn import linear_model, neighbors, neural_network, tree
from sklearn.base import BaseEstimator, is_classifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.tree._tree import NODE_DTYPE, Tree
from sklearn.utils import check_random_state

from fastml.tree import C45Classifier

COMMON_ATTRIBUTES = "n_features_in_", "feature_names_in_", "classes_", "_metadata_request"
LEAF, NUMERIC_SPLIT, NO_CATEGORIES = -1, 0, -1  # as scikit-learn codes them
NEAREST_CRITERION = {"gain_ratio": "entropy", "friedman_mse": "squared_error"}


def to_sklearn(model: Any) -> BaseEstimator:
    """A subclass is converted as the fastml estimator that it derives from."""
    own_names = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("fastml.")]
    kind, convert = CONVERSIONS[own_names[0]]
    model._check_parameters()
    return convert(model, kind)


def _refuse(model: Any, reason: str) -> NoReturn:
    raise ValueError(f"This {type(model).__name__} has no equivalent in scikit-learn: {reason}")


def _counterpart(model: Any, kind: type, *attributes: str, without: tuple = (), **parameters: Any) -> Any:
    """A `kind` with copies of the parameters that both have, bar those given, and of these attributes."""
    result = kind()
    shared = result.get_params().keys() & model.get_params(deep=False).keys() - set(without)
    result.set_params(**copy.deepcopy({name: getattr(model, name) for name in shared}) | parameters)
    for name in (*COMMON_ATTRIBUTES, *attributes):
        if hasattr(model, name):
            setattr(result, name, copy.deepcopy(getattr(model, name)))
    return result


# Linear models


def _convert_least_squares(model: Any, kind: type) -> BaseEstimator:
    """scikit-learn ties some solvers to `positive`; its default suits any fit."""
    own = ("rank_", "singular_") if kind is linear_model.LinearRegression else ("n_iter_", "solver_")
    return _counterpart(model, kind, "coef_", "intercept_", *own, without=("solver",))


def _convert_logistic(model: Any, kind: type) -> BaseEstimator:
    l2, l1 = model._penalties()
    strength = l1 + l2
    if "alpha" in kind().get_params():  # from 1.10, in place of C
        penalty = {"alpha": strength}
    else:
        penalty = {"C": 1 / strength if strength else np.inf}
    return _counterpart(
        model,
        kind,
        *("coef_", "intercept_", "n_iter_"),
        without=("penalty", "C", "dual", "intercept_scaling", "n_jobs"),
        solver="saga" if l1 else "lbfgs",
        l1_ratio=l1 / strength if l1 else 0.0,
        **penalty,
    )


# Networks


def _convert_network(model: Any, kind: type) -> BaseEstimator:
    if model.activation == "leaky_relu":
        _refuse(model, "it has no activation='leaky_relu'.")
    is_multilabel = is_classifier(model) and model._is_multilabel
    has_class_outputs = is_classifier(model) and not is_multilabel and model.n_outputs_ > 1
    if has_class_outputs and model.out_activation_ != "softmax":
        _refuse(model, "it gives classes a softmax, and has no output_activation='logistic'.")
    result = _counterpart(
        model,
        kind,
        *("coefs_", "intercepts_", "n_layers_", "n_outputs_", "out_activation_", "n_iter_", "t_", "loss_"),
        *("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"),
    )
    # With these it can go on training, from a fresh optimiser.
    result._random_state, result._no_improvement_count = check_random_state(result.random_state), 0
    result._best_coefs, result._best_intercepts = copy.deepcopy((result.coefs_, result.intercepts_))
    if is_classifier(model):
        example = np.eye(model.n_outputs_, dtype=int) if is_multilabel else np.arange(len(model.classes_))
        result._label_binarizer = LabelBinarizer().fit(example)
        result._label_binarizer.classes_ = result.classes_
    return result


# Nearest neighbours


def _convert_neighbors(model: Any, kind: type) -> BaseEstimator:
    """scikit-learn builds its own index of the same rows."""
    if hasattr(model, "_chunks_"):
        _refuse(model, "it was fitted on a Dask collection, and scikit-learn needs the rows in memory.")
    X, metric, given = model.index_.X, model.effective_metric_, model.effective_metric_params_
    is_sparse, p, w = not isinstance(X, np.ndarray), given.get("p", 2), given.get("w")
    if is_sparse and metric not in neighbors.VALID_METRICS_SPARSE["brute"]:
        _refuse(model, f"it has no {metric} metric for sparse rows.")
    is_plain = not is_sparse and p >= 1 and w is None
    has_route = is_plain and metric in neighbors.VALID_METRICS.get(model.algorithm, ())
    result = _counterpart(
        model,
        kind,
        n_neighbors=model._own_count(),
        algorithm=model.algorithm if has_route else "auto",
        metric=metric,
        p=p,
        metric_params=None if w is None else {"w": np.array(w, float)},
    )
    result.fit(X, _neighbors_targets(model))
    if is_classifier(model):
        result.classes_ = copy.deepcopy(model.classes_)
    if hasattr(model, "feature_names_in_"):
        result.feature_names_in_ = model.feature_names_in_.copy()
    return result


def _neighbors_targets(model: Any) -> np.ndarray | None:
    """A classifier's are its classes' positions, since scikit-learn refuses some kinds of label."""
    if is_classifier(model):
        codes = np.column_stack([output.codes for output in model.targets_.labels])
        return codes if model.outputs_2d_ else codes[:, 0]
    if hasattr(model, "targets_"):
        return model.targets_.outputs.T.reshape(-1, *model.targets_.shape).copy()
    return None


# Trees


def _convert_cart(model: Any, kind: type) -> BaseEstimator:
    criterion = NEAREST_CRITERION.get(model.criterion, model.criterion)
    return _convert_tree(model, kind, criterion=criterion, ccp_alpha=model.ccp_alpha_)


def _convert_c45(model: Any, kind: type) -> BaseEstimator:
    nodes = model.tree_.nodes
    result = _convert_tree(model, kind, criterion="entropy")
    if (np.bincount(nodes.parent[1:], nodes.n_rows[1:], len(nodes.parent)) > nodes.n_rows).any():
        _refuse(model, "its rows have missing values, which C4.5 shares among all of a node's children.")
    result.max_features_ = model.n_features_in_
    return result


def _convert_tree(model: Any, kind: type, **parameters: Any) -> Any:
    _refuse_categories(model)
    attributes = "n_classes_", "n_outputs_", "max_features_"
    result = _counterpart(model, kind, *attributes, without=("categorical_features",), **parameters)
    ours = model.tree_
    shape = [ours.n_features, ours.n_classes.astype(np.intp), ours.n_outputs]
    nodes = np.zeros(ours.node_count, NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = ours.children_left, ours.children_right
    nodes["threshold"], nodes["missing_go_to_left"] = _float32_thresholds(model), _missing_go_to_left(ours)
    for name in "feature", "impurity", "n_node_samples", "weighted_n_node_samples":
        nodes[name] = getattr(ours, name)
    if "split_kind" in NODE_DTYPE.names:  # from 1.10, which can split categories
        nodes["split_kind"] = np.where(ours.feature < 0, LEAF, NUMERIC_SPLIT)
        shape.append(np.full(ours.n_features, NO_CATEGORIES, np.intp))
        result.is_categorical_ = result._categorical_encoder = result._preprocessor = None
        result._categorical_counts = None
    result.tree_ = Tree(*shape)
    state = {"max_depth": ours.max_depth, "node_count": ours.node_count, "nodes": nodes, "values": ours.value}
    result.tree_.__setstate__(state)
    return result


def _column_name(model: Any, column: int) -> str:
    return repr(model.feature_names_in_[column] if hasattr(model, "feature_names_in_") else int(column))


def _refuse_categories(model: Any) -> None:
    """Even a column that no node tests has to be read, and scikit-learn would take it for numbers."""
    if model.categories_ is not None:
        _refuse(
            model,
            f"column {_column_name(model, model.is_categorical_.argmax())} holds categories, and its trees "
            "cannot split them as fastml does. Encode such columns as numbers, and fit again.",
        )


def _missing_go_to_left(ours: Any) -> np.ndarray:
    """Where C4.5 would share a row among the children, the heavier takes it."""
    weights = ours.weighted_n_node_samples
    is_left_heavier = weights[ours.children_left] > weights[ours.children_right]
    return np.where(ours.nodes.missing_child < 0, is_left_heavier, ours.missing_go_to_left)


def _float32_thresholds(model: Any) -> np.ndarray:
    """Thresholds that part the rows alike after scikit-learn has rounded them to float32.

    All the values that round to the float32 nearest a threshold must go one way. They follow the training
    value among them or, if there is none, the one with the fewest digits, which is the likeliest to come.
    """
    thresholds, nodes = model.tree_.threshold.copy(), model.tree_.nodes
    tests = np.flatnonzero(np.isfinite(nodes.threshold))
    exact, gap = thresholds[tests], nodes.gap[tests]
    if np.isnan(gap).any():
        _refuse(model, "fastml 0.1.0 did not record whether float32 can hold its thresholds. Fit it again.")
    if isinstance(model, C45Classifier):  # its threshold is itself a training value, of any node's rows
        gap[:, 0] = exact
    with np.errstate(over="ignore"):
        nearest, (below, above) = exact.astype(np.float32), gap.T.astype(np.float32)
    if (lost := np.flatnonzero((below == above) | np.isinf(below) | np.isinf(above))).size:
        column, (low, high) = _column_name(model, nodes.column[tests[lost[0]]]), gap[lost[0]].tolist()
        _refuse(
            model,
            f"a threshold on column {column} parts {low!r} from {high!r}, which its trees cannot do, since "
            "they read X as float32. Shift or scale that column, or fit on X as float32.",
        )
    is_float32 = (below == gap[:, 0]) & (above == gap[:, 1])
    likeliest = np.where(is_float32, nearest, nearest.astype(str).astype(np.float64))
    goes_left = (nearest == below) | ((nearest != above) & (likeliest <= exact))
    is_right_as_it_is = goes_left == (nearest <= exact)
    moved = np.where(goes_left, nearest, np.nextafter(nearest, np.float32(-np.inf)))
    thresholds[tests] = np.where(is_right_as_it_is, exact, moved)
    return thresholds


CONVERSIONS = {
    "LinearRegression": (linear_model.LinearRegression, _convert_least_squares),
    "Ridge": (linear_model.Ridge, _convert_least_squares),
    "LogisticRegression": (linear_model.LogisticRegression, _convert_logistic),
    "MLPClassifier": (neural_network.MLPClassifier, _convert_network),
    "MLPRegressor": (neural_network.MLPRegressor, _convert_network),
    "NearestNeighbors": (neighbors.NearestNeighbors, _convert_neighbors),
    "KNeighborsClassifier": (neighbors.KNeighborsClassifier, _convert_neighbors),
    "KNeighborsRegressor": (neighbors.KNeighborsRegressor, _convert_neighbors),
    "DecisionTreeClassifier": (tree.DecisionTreeClassifier, _convert_cart),
    "DecisionTreeRegressor": (tree.DecisionTreeRegressor, _convert_cart),
    "C45Classifier": (tree.DecisionTreeClassifier, _convert_c45),
}
