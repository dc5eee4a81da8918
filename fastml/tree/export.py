"""A tree as indented rules, and as a Graphviz graph."""

import os
from pathlib import Path
from typing import Any

from fastml.parameters import NONE, integer
from fastml.tree.boxes import Style
from fastml.tree.wording import Wording, plain


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """Write a tree's rules, a line for each branch and leaf.

    Parameters
    ----------
    decision_tree : fitted tree estimator
    feature_names, class_names : sequence of str, default=None
        By default, the names and labels that the tree was fitted with.
    max_depth : int or None, default=10
        Deeper branches are cut short; None shows all.
    spacing : int, default=3
        The indent of a level.
    decimals : int, default=None
        By default, a number has the fewest digits that reproduce it, so the rules agree with `predict`.
    show_weights : bool, default=False
        Whether a leaf shows the weight of each class.

    Returns
    -------
    rules : str
    """
    (NONE | integer(0)).check(max_depth, "max_depth", "export_text")
    (NONE | integer(0)).check(decimals, "decimals", "export_text")
    integer(1).check(spacing, "spacing", "export_text")
    wording = Wording(decision_tree, feature_names, class_names, decimals, "export_text")
    nodes, lines = wording.nodes, []
    branches: dict[int, str] = {}

    def write(depth: int, text: str) -> None:
        lines.append(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {text}\n")

    for node in wording.shown(max_depth):
        depth = nodes.depth[node]
        if node:
            write(depth - 1, branches.pop(node))
        if nodes.column[node] < 0:
            write(depth, _describe_leaf(wording, node, show_weights))
        elif max_depth is not None and depth > max_depth:
            height = nodes.depth[node : wording.tree.ends[node]].max() - depth + 1
            write(depth, f"truncated branch of depth {height}")
        else:
            column = wording.columns[nodes.column[node]]
            branches |= {child: f"{column} {text}" for child, text in wording.conditions(node).items()}
    return "".join(lines)


def _describe_leaf(wording: Wording, node: int, show_weights: bool) -> str:
    answer = f"class: {wording.majority(node)}" if wording.classes else ""
    if answer and not show_weights:
        return answer
    listed = " ".join(f"[{', '.join(map(wording.number, values))}]" for values in wording.values(node, True))
    return f"weights: {listed} {answer}" if answer else f"value: {listed}"


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int | None = None,
    fontname: str = "helvetica",
    fill_colors: Any = None,
) -> str | None:
    """Write a tree in Graphviz's DOT language, to be drawn with `dot -Tsvg`.

    Parameters
    ----------
    decision_tree : fitted tree estimator
    out_file : path or text file, default=None
        Where to write. By default the text is returned.
    max_depth, feature_names, class_names, label, filled, impurity, node_ids, proportion, rounded, precision
        As for `plot_tree`.
    leaves_parallel : bool, default=False
        Whether all leaves are drawn in the last row.
    rotate : bool, default=False
        Whether the tree grows from left to right.
    special_characters : bool, default=False
        Whether "<=" is drawn as "≤".
    fontname : str, default="helvetica"
    fill_colors : list, default=None
        As for `plot_tree`.

    Returns
    -------
    dot : str or None
        None if `out_file` is given.
    """
    wording = Wording(decision_tree, feature_names, class_names, precision, "export_graphviz")
    if special_characters:
        wording.at_most = "≤"
    style = Style(max_depth, label, filled, impurity, node_ids, proportion, fill_colors)
    boxes = style.boxes(wording, "export_graphviz")
    font, outline = _quote([plain(fontname)]), "filled, rounded" if rounded else "filled"
    lines = [
        "digraph Tree {",
        f"graph [rankdir={'LR' if rotate else 'TB'}, ordering=out] ;",
        f'node [shape=box, style="{outline}", fontname={font}] ;',
        f"edge [fontname={font}] ;",
    ]
    for box in boxes:
        lines.append(f'{box.node} [label={_quote(box.lines)}, fillcolor="{box.colour}"] ;')
        if box.node:
            lines.append(f"{box.parent} -> {box.node} [label={_quote([f' {box.branch} '])}] ;")
    if leaves_parallel:
        lines.append(f"{{rank=same ; {' ; '.join(str(box.node) for box in boxes if box.is_leaf)}}} ;")
    dot = "\n".join([*lines, "}\n"])
    if out_file is None:
        return dot
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(dot, encoding="utf-8")
    else:
        out_file.write(dot)
    return None


def _quote(lines: list[str]) -> str:
    """A DOT string. Graphviz reads escapes and HTML entities in one, so both are defused."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
