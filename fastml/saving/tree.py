"""Trees: their nodes in preorder. The walk trusts every index in them, so each is checked here."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml.kernels.tree.structure import subtree_sums
from fastml.parameters import number
from fastml.saving.fields import (
    CATEGORIES,
    CLASSES_OF_OUTPUTS,
    CV_RESULTS,
    Fields,
    array,
    count,
    list_of,
    present,
    require,
    within,
)
from fastml.tree import C45Classifier
from fastml.tree.nodes import NONE, Nodes, owners, to_bounds
from fastml.tree.structure import Tree

# The arrays of `Nodes` that are saved as they are, under the same names.
NODE_ARRAYS = {
    **dict.fromkeys(["parent", "n_rows", "column", "missing_child", "unseen_child"], np.int32),
    **dict.fromkeys(["weight", "impurity", "threshold"], np.float64),
    "saw_missing": np.bool_,
}


def describe(model: Any) -> dict[str, Any]:
    nodes, categories = model.tree_.nodes, model.categories_ or []
    fitted = {
        "is_categorical": model.is_categorical_ if categories else np.zeros(model.n_features_in_, bool),
        "categories": [levels for levels in categories if levels is not None],
        "nodes": {name: getattr(nodes, name) for name in [*NODE_ARRAYS, "gap"]},
        "routes": {"bounds": nodes.route_bounds, "category": nodes.route_level, "child": nodes.route_child},
    }
    if is_classifier(model):
        fitted["classes"] = list(
            map(np.asarray, [model.classes_] if model.n_outputs_ == 1 else model.classes_)
        )
        fitted["shares"] = {"bounds": nodes.value_bounds, "class": nodes.value_slot, "share": nodes.value}
    else:
        fitted["predictions"] = nodes.value.reshape(-1, model.n_outputs_)
    if not isinstance(model, C45Classifier):
        fitted["ccp_alpha"], fitted["max_features"] = float(model.ccp_alpha_), int(model.max_features_)
        fitted["cv_results"] = vars(model).get("cv_results_")
    return fitted


def restore(model: Any, fields: Fields, n_features: int) -> dict[str, Any]:
    is_categorical = fields.take("is_categorical", array(bool, n_features))
    categories = _restore_categories(fields, is_categorical)
    arrays = _restore_nodes(fields.record("nodes"))
    n_nodes = len(arrays["parent"])
    arrays |= _restore_routes(fields.record("routes"), n_nodes)
    restore_values = _restore_shares if is_classifier(model) else _restore_predictions
    values, n_classes, attributes = restore_values(fields, n_nodes)
    nodes = Nodes(**arrays, **values)

    _check_tests(nodes, is_categorical)
    _check_routes(nodes, categories)
    _check_fallbacks(nodes, is_fractional=isinstance(model, C45Classifier))
    if not isinstance(model, C45Classifier):
        attributes |= present(
            ccp_alpha_=fields.take("ccp_alpha", number(0)),
            max_features_=fields.take("max_features", count(1)),
            cv_results_=fields.optional("cv_results", CV_RESULTS),
        )
    return attributes | {
        "tree_": Tree(nodes, n_features, n_classes),
        "n_outputs_": len(n_classes),
        "categories_": categories,
        "is_categorical_": None if categories is None else is_categorical,
    }


def _restore_categories(fields: Fields, is_categorical: np.ndarray) -> list | None:
    listed = fields.take("categories", list_of(CATEGORIES, least=0))
    require(
        len(listed) == is_categorical.sum(), "fitted.categories must have an array for each category column"
    )
    each = iter(listed)
    return [next(each) if flag else None for flag in is_categorical] if listed else None


def _restore_nodes(fields: Fields) -> dict[str, np.ndarray]:
    arrays = {
        name: fields.take(name, array(dtype, None, finite=False)) for name, dtype in NODE_ARRAYS.items()
    }
    arrays["gap"] = fields.take("gap", array(np.float64, None, 2, finite=False))
    require(len(set(map(len, arrays.values()))) == 1, "the arrays of fitted.nodes differ in length")
    require((arrays["n_rows"] > 0).all(), "a node holds no rows")
    require(
        within(arrays["weight"], 0, np.inf) and arrays["weight"][:1].all(), "a node's weight is impossible"
    )
    return arrays | {"depth": _checked_depths(arrays["parent"])}


def _checked_depths(parent: np.ndarray) -> np.ndarray:
    """Nodes are in preorder if each comes after its parent, and its subtree ends within its parent's."""
    numbers, above = np.arange(len(parent)), parent[1:]
    follows = len(parent) and parent[0] == NONE and ((above >= 0) & (above < numbers[1:])).all()
    require(follows, "each node but the first must come after its parent")
    ends = numbers + subtree_sums(parent, np.ones(len(parent))).astype(np.intp)
    require((ends[1:] <= ends[above]).all(), "the nodes must be in preorder")
    return (numbers - np.bincount(ends).cumsum()[:-1]).astype(np.int32)


def _restore_routes(fields: Fields, n_nodes: int) -> dict[str, np.ndarray]:
    level = fields.take("category", array(np.int32, None))
    return {
        "route_level": level,
        "route_child": fields.take("child", array(np.int32, len(level))),
        "route_bounds": fields.bounds("bounds", n_nodes, len(level)),
    }


def _restore_predictions(fields: Fields, n_nodes: int) -> tuple[dict, np.ndarray, dict]:
    """The value arrays of `Nodes`, each output's count of classes, and the attributes on classes."""
    predictions = fields.take("predictions", array(np.float64, n_nodes, None))
    n_outputs = predictions.shape[1]
    require(n_outputs, "fitted.predictions has no outputs")
    values = {
        "value_bounds": np.arange(n_nodes + 1) * n_outputs,
        "value_slot": np.tile(np.arange(n_outputs, dtype=np.int32), n_nodes),
        "value": predictions.ravel(),
    }
    return values, np.ones(n_outputs, np.intp), {}


def _restore_shares(fields: Fields, n_nodes: int) -> tuple[dict, np.ndarray, dict]:
    """As `_restore_predictions`."""
    classes, shares = fields.take("classes", CLASSES_OF_OUTPUTS), fields.record("shares")
    n_classes = np.array([len(labels) for labels in classes])
    slots = shares.take("class", array(np.int32, None))
    value, bounds = (
        shares.take("share", array(np.float64, len(slots))),
        shares.bounds("bounds", n_nodes, len(slots)),
    )
    require(
        within(slots, 0, n_classes.sum()) and within(value, 0, 2), "fitted.shares holds an impossible share"
    )
    node = owners(bounds)
    require(_ascend_in_each_node(slots, node), "each node's classes must ascend")
    node_and_output = node * len(classes) + owners(to_bounds(n_classes))[slots]
    n_pairs = np.count_nonzero(np.diff(node_and_output, prepend=-1))
    require(n_pairs == n_nodes * len(classes), "each node must have a share for each output")

    values = {"value_bounds": bounds, "value_slot": slots, "value": value}
    if len(classes) == 1:
        return values, n_classes, {"classes_": classes[0], "n_classes_": len(classes[0])}
    return values, n_classes, {"classes_": classes, "n_classes_": n_classes}


def _ascend_in_each_node(values: np.ndarray, node: np.ndarray) -> bool:
    return bool(((values[1:] > values[:-1]) | (node[1:] != node[:-1])).all())


def _are_children(nodes: Nodes, children: np.ndarray, of: np.ndarray) -> bool:
    return within(children, 0, len(nodes.parent)) and bool((nodes.parent[children] == of).all())


def _check_tests(nodes: Nodes, is_categorical: np.ndarray) -> None:
    require(within(nodes.column, NONE, len(is_categorical)), "a node tests a column that there is not")
    n_children = np.bincount(nodes.parent[1:], minlength=len(nodes.parent))
    is_test, has_threshold = nodes.column != NONE, ~np.isnan(nodes.threshold)
    require((is_test == (n_children > 0)).all(), "the nodes with a test must be those with children")
    require((n_children[has_threshold] == 2).all(), "a node with a threshold must have two children")
    require((nodes.threshold != -np.inf).all(), "a threshold is minus infinity")
    on_categories = is_test & ~has_threshold
    has_routes = nodes.route_bounds[1:] > nodes.route_bounds[:-1]
    require((has_routes == on_categories).all(), "a test must have either a threshold or routes")
    require(is_categorical[nodes.column[on_categories]].all(), "a node has routes on a column of numbers")


def _check_routes(nodes: Nodes, categories: list | None) -> None:
    node, level = owners(nodes.route_bounds), nodes.route_level
    n_levels = np.array([0 if levels is None else len(levels) for levels in categories or []])
    is_known = (level >= 0) & (level < n_levels[nodes.column[node]])
    require(is_known.all() and _ascend_in_each_node(level, node), "routes must name categories, in order")
    require(_are_children(nodes, nodes.route_child, node), "a route must lead to a child of its node")


def _check_fallbacks(nodes: Nodes, is_fractional: bool) -> None:
    """The walk looks for rows that stop at a test only where missing values have no child of their own."""
    is_test = nodes.column != NONE
    falls_back = is_test & (not is_fractional)
    for name, children in [("missing_child", nodes.missing_child), ("unseen_child", nodes.unseen_child)]:
        leads_on = _are_children(nodes, children[falls_back], np.flatnonzero(falls_back))
        require(
            leads_on and (children[~falls_back] == NONE).all(), f"a node's {name} is not one that it can have"
        )
    require(
        not (nodes.saw_missing & ~falls_back).any(), "a node saw missing values, but has no child for them"
    )

    is_reached = np.isfinite(nodes.threshold)[nodes.parent]
    is_reached[1:] |= (nodes.threshold == np.inf)[:-1]
    is_reached[nodes.route_child] = is_reached[nodes.missing_child[nodes.saw_missing]] = True
    require(is_reached[1:].all(), "no value leads to one of the nodes")
