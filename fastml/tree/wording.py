"""A tree in words: its tests, branches and nodes, as every export shows them."""

import re
import unicodedata
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml.parameters import instance_of
from fastml.tree.base import TreeEstimator
from fastml.tree.nodes import to_bounds

JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian and Indic words
AMBIGUOUS = re.compile(r"^$|^\s|\s$|[,{}]| or missing$")  # as a category within a rule


def plain(text: object) -> str:
    """A user's name or label on one line, with control characters spelt out."""
    return "".join(letter if _is_shown(letter) else repr(letter)[1:-1] for letter in str(text))


def _is_shown(letter: str) -> bool:
    return letter.isprintable() or letter in JOINERS or unicodedata.category(letter) == "Zs"  # any space


def _category(level: object) -> str:
    """In quotes, if it is a string that would blur into the rule around it."""
    return f'"{plain(level)}"' if isinstance(level, str) and AMBIGUOUS.search(level) else plain(level)


class Wording:
    """Names and conditions. With `decimals=None`, a threshold has the fewest digits that reproduce it."""

    def __init__(
        self, model: Any, feature_names: Any, class_names: Any, decimals: int | None, caller: str
    ) -> None:
        instance_of(TreeEstimator, "a fastml tree").check(model, "decision_tree", caller)
        model._require_fitted()
        self.model, self.tree, self.nodes = model, model.tree_, model.tree_.nodes
        self.decimals, self.at_most = decimals, "<="
        if feature_names is None:
            numbered = [f"feature_{position}" for position in range(self.tree.n_features)]
            feature_names = getattr(model, "feature_names_in_", numbered)
        if len(feature_names) != self.tree.n_features:
            raise ValueError(
                f"feature_names must contain {self.tree.n_features} elements, got {len(feature_names)}"
            )
        self.columns = [plain(name) for name in feature_names]

        self.classes: list[list[str]] = []
        if is_classifier(model):
            outputs = [model.classes_] if self.tree.n_outputs == 1 else model.classes_
            if class_names is not None and not isinstance(class_names, bool):
                if self.tree.n_outputs > 1 or len(class_names) != len(outputs[0]):
                    raise ValueError("class_names must name each class, and needs a tree with one output.")
                outputs = [class_names]
            self.classes = [[plain(label) for label in labels] for labels in outputs]

    def shown(self, max_depth: int | None) -> list[int]:
        """The nodes in preorder, as far as one level below `max_depth`, which stands for all the rest."""
        deepest = np.inf if max_depth is None else max_depth + 1
        return np.flatnonzero(self.nodes.depth <= deepest).tolist()

    def number(self, value: float) -> str:
        return repr(float(value)) if self.decimals is None else f"{value:.{self.decimals}f}"

    def is_multiway(self, node: int) -> bool:
        """Whether a node has a child for each category, as every such node of C4.5 does."""
        by_value = getattr(self.model, "categorical_split", "multiway") == "multiway"
        by_value = by_value or len(self.tree.children(node)) > 2  # the parameter may have changed since
        return by_value and bool(np.isnan(self.nodes.threshold[node]))

    def conditions(self, node: int, most_levels: int | None = None) -> dict[int, str]:
        """What sends a row to each child of a node, without the column's name."""
        nodes, children = self.nodes, self.tree.children(node)
        if np.isnan(threshold := nodes.threshold[node]):
            texts = self._on_categories(node, children, most_levels)
        elif np.isinf(threshold):
            texts = {children[0]: "is not missing"}
        else:
            number = self.number(threshold)
            texts = {children[0]: f"{self.at_most} {number}", children[1]: f">  {number}"}
        if nodes.saw_missing[node]:
            child = nodes.missing_child[node]
            texts[child] = f"{texts[child]} or missing" if child in texts else "is missing"
        return texts

    def _on_categories(self, node: int, children: list[int], most_levels: int | None) -> dict[int, str]:
        nodes, levels = self.nodes, self.model.categories_[self.nodes.column[node]]
        routes = slice(*nodes.route_bounds[node : node + 2])
        members: dict[int, list[str]] = {}
        for level, child in zip(nodes.route_level[routes], nodes.route_child[routes].tolist(), strict=True):
            members.setdefault(child, []).append(_category(levels[level]))

        def listing(names: list[str], equal: str, within: str) -> str:
            if most_levels is not None and len(names) > most_levels:
                names = [*names[: most_levels - 1], f"… {len(names) - most_levels + 1} more"]
            return f"{equal} {names[0]}" if len(names) == 1 else f"{within} {{{', '.join(names)}}}"

        texts = {child: listing(names, "=", "in") for child, names in members.items()}
        if not self.is_multiway(node) and len(members) == 2:  # the heavier child takes all other categories
            heavier = nodes.unseen_child[node]
            lighter = next(child for child in children if child != heavier)
            texts[heavier] = listing(members[lighter], "!=", "not in")
        return texts

    def values(self, node: int, as_weights: bool) -> list[np.ndarray]:
        """A node's predictions; or, for each output, its classes' shares or weights."""
        nodes, slots = self.nodes, np.zeros(self.tree.n_slots)
        entries = slice(*nodes.value_bounds[node : node + 2])
        slots[nodes.value_slot[entries]] = nodes.value[entries]
        if not self.classes:
            return [slots]
        if as_weights:
            slots *= nodes.weight[node]
        return np.split(slots, to_bounds(self.tree.n_classes)[1:-1])

    def majority(self, node: int) -> str:
        return ", ".join(names[k] for names, k in zip(self.classes, self.tree.majority[:, node], strict=True))
