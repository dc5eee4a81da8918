"""The boxes of a drawn tree: their lines of text, the labels of their edges, and their colours."""

import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastml.parameters import NONE, integer, one_of
from fastml.tree.wording import Wording

LEVELS_IN_A_BOX = 6
VALUES_IN_A_LINE = 6
FIRST_HUE = 0.07  # orange
GOLDEN_TURN = 0.381966  # hues this far apart stay distinct, however many
LIGHTNESS = SATURATION = 0.7  # pale enough for black text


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
    fill_colors: Any

    def boxes(self, wording: Wording, caller: str, most: float = np.inf) -> list[Box]:
        (NONE | integer(0)).check(self.max_depth, "max_depth", caller)
        (NONE | integer(0)).check(wording.decimals, "precision", caller)
        one_of("all", "root", "none").check(self.label, "label", caller)
        nodes, shown = wording.nodes, wording.shown(self.max_depth)
        if len(shown) > most:
            raise ValueError(f"{caller} draws at most {most:,} nodes. Set max_depth, or prune the tree.")
        colours = _colours(wording, self.fill_colors) if self.filled else np.ones((len(nodes.parent), 3))
        boxes, branches = [], {0: ""}
        for node in shown:
            depth, is_leaf = int(nodes.depth[node]), nodes.column[node] < 0
            colour = "#" + bytes(np.rint(255 * colours[node]).astype(np.uint8)).hex()
            if self.max_depth is not None and depth > self.max_depth:
                lines, colour = ["(...)"], "#ffffff"
            elif is_leaf:
                lines = self._facts(wording, node)
            else:
                test, labels = _test(wording, node)
                lines = [test, *self._facts(wording, node)]
                branches |= labels
            boxes.append(Box(node, int(nodes.parent[node]), depth, lines, branches[node], colour, is_leaf))
        return boxes

    def _facts(self, wording: Wording, node: int) -> list[str]:
        nodes, digits = wording.nodes, 3 if wording.decimals is None else wording.decimals

        def short(value: float) -> str:
            if wording.decimals is None and 0 < abs(value) < 0.01:  # three decimals would say too little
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
        texts = [f"{name} = {text}" if named else text for name, text in facts.items() if text]
        return "\n".join(texts).split("\n")


def _test(wording: Wording, node: int) -> tuple[str, dict[int, str]]:
    """The question that a node asks, and the answer that leads to each child."""
    column = wording.columns[wording.nodes.column[node]]
    conditions = wording.conditions(node, LEVELS_IN_A_BOX)
    if wording.is_multiway(node):
        return column, {child: text.removeprefix("= ") for child, text in conditions.items()}
    left, right = wording.tree.children(node)
    return f"{column} {conditions[left]}", {left: "True", right: "False"}


def _colours(wording: Wording, fill_colors: Any) -> np.ndarray:
    """Each node's colour: its class's, the stronger the more it leads chance; else by value, or by purity."""
    tree, nodes = wording.tree, wording.nodes
    palette = _palette(tree.n_classes[0], fill_colors)
    if tree.n_outputs == 1 and wording.classes:
        top_shares = np.maximum.reduceat(nodes.value, nodes.value_bounds[:-1])
        chance = 1 / max(tree.max_n_classes, 2)
        full, strengths = palette[tree.majority[0]], (top_shares - chance) / (1 - chance)
    else:
        levels = nodes.value if tree.n_outputs == 1 else -nodes.impurity
        full, strengths = palette[0], (levels - levels.min()) / (np.ptp(levels) or 1)
    return 1 - (1 - full) * strengths[:, None]


def _palette(n_classes: int, fill_colors: Any) -> np.ndarray:
    if fill_colors is None:
        hues = (FIRST_HUE + GOLDEN_TURN * np.arange(n_classes)) % 1
        return np.array([colorsys.hls_to_rgb(hue, LIGHTNESS, SATURATION) for hue in hues])
    if len(fill_colors) != n_classes:
        raise ValueError(f"fill_colors must have {n_classes} colours, but has {len(fill_colors)}.")
    from matplotlib.colors import to_rgb  # an optional extra

    return np.array([to_rgb(colour) for colour in fill_colors])
