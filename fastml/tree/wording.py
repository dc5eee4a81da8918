"""A tree in words: its tests, branches and nodes, as every export shows them."""

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml.parameters import NONE, instance_of, integer, one_of
from fastml.tree.base import TreeEstimator
from fastml.tree.nodes import to_bounds

LEVELS_IN_A_BOX = 6
VALUES_IN_A_LINE = 6
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct, however many


def plain(text: object) -> str:
    """A user's name or label on one line, with control characters spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


class Wording:
    """Names and conditions. With `decimals=None`, a threshold has the fewest digits that reproduce it."""

    def __init__(
        self, model: Any, feature_names: Any, class_names: Any, decimals: int | None, caller: str
    ) -> None:
        instance_of(TreeEstimator, "a fastml tree").check(model, "decision_tree", caller)
        model._require_fitted()
        self.model, self.tree, self.nodes, self.decimals = model, model.tree_, model.tree_.nodes, decimals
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
                    raise ValueError(
                        "class_names must have one name for each class of a tree with one output."
                    )
                outputs = [class_names]
            self.classes = [[plain(label) for label in labels] for labels in outputs]

    def shown(self, max_depth: int | None) -> Iterator[int]:
        """The nodes in preorder, as far as one level below `max_depth`, which stands for all the rest."""
        depths = self.nodes.depth
        return iter(np.flatnonzero(depths <= (np.inf if max_depth is None else max_depth + 1)).tolist())

    def number(self, value: float) -> str:
        return repr(float(value)) if self.decimals is None else f"{value:.{self.decimals}f}"

    def is_multiway(self, node: int) -> bool:
        by_value = getattr(self.model, "categorical_split", "multiway") == "multiway"
        return by_value and bool(np.isnan(self.nodes.threshold[node]))

    def conditions(self, node: int, most_levels: int | None = None) -> dict[int, str]:
        """What sends a row to each child of a node, without the column's name."""
        nodes, children = self.nodes, self.tree.children(node)
        if np.isnan(threshold := nodes.threshold[node]):
            texts = self._on_categories(node, children, most_levels)
        elif np.isinf(threshold):
            texts = {children[0]: "is not missing"}
        else:
            texts = {children[0]: f"<= {self.number(threshold)}", children[1]: f">  {self.number(threshold)}"}
        if nodes.saw_missing[node]:
            child = nodes.missing_child[node]
            texts[child] = f"{texts[child]} or missing" if child in texts else "is missing"
        return texts

    def _on_categories(self, node: int, children: list[int], most_levels: int | None) -> dict[int, str]:
        nodes, levels = self.nodes, self.model.categories_[self.nodes.column[node]]
        routes = slice(*nodes.route_bounds[node : node + 2])
        members: dict[int, list[str]] = {}
        for level, child in zip(nodes.route_level[routes], nodes.route_child[routes].tolist(), strict=True):
            members.setdefault(child, []).append(plain(levels[level]))

        def listing(names: list[str], equal: str, within: str) -> str:
            if most_levels is not None and len(names) > most_levels:
                names = [*names[: most_levels - 1], f"… {len(names) - most_levels + 1} more"]
            return f"{equal} {names[0]}" if len(names) == 1 else f"{within} {{{', '.join(names)}}}"

        texts = {child: listing(names, "=", "in") for child, names in members.items()}
        if not self.is_multiway(node) and len(members) == 2:  # the heavier child takes all other categories
            heavier = nodes.unseen_child[node]
            texts[heavier] = listing(members[sum(children) - heavier], "!=", "not in")
        return texts

    def values(self, node: int, as_weights: bool) -> list[np.ndarray]:
        """A node's predictions; or, for each output, its classes' shares or weights."""
        nodes, slots = self.nodes, np.zeros(self.tree.n_classes.sum())
        entries = slice(*nodes.value_bounds[node : node + 2])
        slots[nodes.value_slot[entries]] = nodes.value[entries]
        if not self.classes:
            return [slots]
        return np.split(
            slots * (nodes.weight[node] if as_weights else 1), to_bounds(self.tree.n_classes)[1:-1]
        )

    def majority(self, node: int) -> str:
        return ", ".join(names[k] for names, k in zip(self.classes, self.tree.majority[:, node], strict=True))


@dataclass(frozen=True)
class Box:
    node: int
    parent: int
    depth: int
    lines: list[str]
    branch: str  # the label on the edge from the parent
    colour: str
    is_leaf: bool


@dataclass(frozen=True)
class Style:
    """The options that pictures share, as `plot_tree` describes them."""

    max_depth: int | None
    label: str
    filled: bool
    impurity: bool
    node_ids: bool
    proportion: bool

    def boxes(self, wording: Wording, caller: str) -> list[Box]:
        (NONE | integer(0)).check(self.max_depth, "max_depth", caller)
        (NONE | integer(0)).check(wording.decimals, "precision", caller)
        one_of("all", "root", "none").check(self.label, "label", caller)
        nodes, colours = wording.nodes, _colours(wording) if self.filled else None
        boxes, branches = [], {0: ""}
        for node in wording.shown(self.max_depth):
            depth, is_leaf, lines = int(nodes.depth[node]), nodes.column[node] < 0, []
            is_cut_off = self.max_depth is not None and depth > self.max_depth
            if not (is_leaf or is_cut_off):
                column, conditions = (
                    wording.columns[nodes.column[node]],
                    wording.conditions(node, LEVELS_IN_A_BOX),
                )
                if wording.is_multiway(node):
                    lines = [column]
                    branches |= {child: text.removeprefix("= ") for child, text in conditions.items()}
                else:
                    lines = [f"{column} {conditions[node + 1]}"]
                    branches |= dict(zip(wording.tree.children(node), ["True", "False"], strict=True))
            lines = ["(...)"] if is_cut_off else lines + self._facts(wording, node)
            colour = "#ffffff" if colours is None or is_cut_off else _hexadecimal(*colours[node])
            boxes.append(Box(node, int(nodes.parent[node]), depth, lines, branches[node], colour, is_leaf))
        return boxes

    def _facts(self, wording: Wording, node: int) -> list[str]:
        nodes, digits = wording.nodes, 3 if wording.decimals is None else wording.decimals

        def short(value: float) -> str:
            if wording.decimals is None and 0 < abs(value) < 0.01:
                return f"{value:.3g}"
            return np.format_float_positional(value, digits, trim="-")

        def listing(values: np.ndarray) -> str:
            lines = np.split(values, range(VALUES_IN_A_LINE, len(values), VALUES_IN_A_LINE))
            text = ",\n".join(", ".join(map(short, line)) for line in lines)
            return f"[{text}]" if len(values) > 1 else text

        criterion = getattr(wording.model, "criterion", "entropy").replace("gain_ratio", "entropy")
        rows = nodes.n_rows[node]
        facts = {
            "node": f"#{node}" if self.node_ids else "",
            criterion: short(nodes.impurity[node]) if self.impurity else "",
            "samples": f"{rows / nodes.n_rows[0]:.1%}" if self.proportion else str(rows),
            "value": "\n".join(map(listing, wording.values(node, not self.proportion))),
            "class": wording.majority(node) if wording.classes else "",
        }
        named = self.label == "all" or (self.label == "root" and node == 0)
        return "\n".join(f"{name} = {text}" if named else text for name, text in facts.items() if text).split(
            "\n"
        )


def _colours(wording: Wording) -> np.ndarray:
    """Each node's hue and strength: its class and how far that leads chance, or its value, or its purity."""
    tree, nodes = wording.tree, wording.nodes
    hues = np.full(tree.node_count, 0.07)
    if tree.n_outputs == 1 and wording.classes:
        top, chance = (
            np.maximum.reduceat(nodes.value, nodes.value_bounds[:-1]),
            1 / max(tree.max_n_classes, 2),
        )
        return np.column_stack([(hues + GOLDEN_TURN * tree.majority[0]) % 1, (top - chance) / (1 - chance)])
    levels = nodes.value if tree.n_outputs == 1 else -nodes.impurity
    return np.column_stack([hues, (levels - levels.min()) / (np.ptp(levels) or 1)])


def _hexadecimal(hue: float, strength: float) -> str:
    """Pale enough for black text."""
    return "#" + "".join(
        f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, 1 - 0.3 * strength, 0.7)
    )
