"""A tree drawn with matplotlib, on a layout made from the measured size of every box."""

from typing import Any

import numpy as np

from fastml.parameters import NONE, number
from fastml.tree.wording import Box, Style, Wording

SMALLEST_FONT, LARGEST_FONT = 5, 12
MOST_PIXELS = 30_000  # a side
# In font sizes:
PADDING, GAP, DROP = 0.4, 0.8, 3.6


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int | None = None,
    ax: Any = None,
    fontsize: float | None = None,
) -> list:
    """Draw a tree. No boxes overlap: a figure too small to hold them legibly is enlarged.

    Parameters
    ----------
    decision_tree : fitted tree estimator
    max_depth : int, default=None
        Deeper nodes are shown as "(...)".
    feature_names, class_names : sequence of str, default=None
        By default, the names and labels that the tree was fitted with.
    label : {"all", "root", "none"}, default="all"
        Which boxes name their figures.
    filled : bool, default=False
        Whether colour shows a node's class or value.
    impurity, node_ids : bool, default=True and False
        Whether boxes show these.
    proportion : bool, default=False
        Whether rows and classes are shown as shares.
    rounded : bool, default=False
    precision : int, default=None
        Digits after the point. By default three, but a threshold has the fewest that reproduce it.
    ax : matplotlib Axes, default=None
        By default the current one. It is cleared.
    fontsize : float, default=None
        By default the largest that fits, from 5 to 12 points.

    Returns
    -------
    annotations : list of matplotlib Annotation
        The boxes in preorder, then the labels of the edges.
    """
    (NONE | number(1)).check(fontsize, "fontsize", "plot_tree")
    wording = Wording(decision_tree, feature_names, class_names, precision, "plot_tree")
    boxes = Style(max_depth, label, filled, impurity, node_ids, proportion).boxes(wording, "plot_tree")
    # matplotlib is an optional extra, and slow to import.
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    ax = pyplot.gca() if ax is None else ax
    letters = np.bincount([box.depth for box in boxes], [max(map(len, box.lines)) for box in boxes]).max()
    _require_drawable(letters / 2 * (fontsize or SMALLEST_FONT) * ax.figure.dpi / 72)  # before the slow part
    ax.clear()
    ax.set_axis_off()
    families = _font_families("".join("".join(box.lines) + box.branch for box in boxes))
    common = {
        "ha": "center",
        "family": families,
        "parse_math": False,
        "usetex": False,
        "annotation_clip": False,
    }
    outline = {"boxstyle": f"{'round' if rounded else 'square'},pad={PADDING}", "linewidth": 0.7}
    backing = {"boxstyle": "square,pad=0.1", "facecolor": "white", "edgecolor": "none"}
    texts = [
        ax.annotate(
            "\n".join(box.lines), (0, 0), va="top", bbox=outline | {"facecolor": box.colour}, **common
        )
        for box in boxes
    ]
    branches = [ax.annotate(box.branch, (0, 0), va="bottom", bbox=backing, **common) for box in boxes]

    size = fontsize or LARGEST_FONT
    while True:  # text does not scale evenly with its font, so it is measured again at each size
        sizes = _measure(texts, size) + 2 * PADDING
        widths = np.maximum(sizes[:, 0], _measure(branches, size)[:, 0])
        x, top = _place_across(boxes, widths), _place_down(boxes, sizes[:, 1])
        extent = np.array([(x + widths / 2).max() + GAP, (top + sizes[:, 1]).max() + GAP])
        room = ax.get_window_extent().size / (ax.figure.dpi * size / 72)
        if fontsize or size == SMALLEST_FONT or (room >= extent).all():
            break
        size = max(SMALLEST_FONT, 0.98 * size * (room / extent).min())
    figure = ax.get_figure(root=True)
    inches = figure.get_size_inches() * np.maximum(extent / room, 1)
    _require_drawable(inches.max() * figure.dpi)
    figure.set_size_inches(inches)

    ax.set(xlim=(0, extent[0]), ylim=(extent[1], 0))
    down = min(extent[1] / room[1], 1)  # a font size, in the units of the axes
    position_of, edges = {box.node: position for position, box in enumerate(boxes)}, []
    for position, (box, text, branch) in enumerate(zip(boxes, texts, branches, strict=True)):
        text.xy = text.xyann = x[position], top[position] + PADDING * down
        branch.xy = branch.xyann = x[position], top[position] - PADDING * down
        if box.node:
            above = position_of[box.parent]
            corners = [top[above] + sizes[above, 1] * down, top[position] - 2 * down, top[position]]
            edges.append(list(zip(x[[above, position, position]], corners, strict=True)))
    ax.add_collection(LineCollection(edges, colors="dimgray", linewidths=0.7), autolim=False)
    return texts + branches[1:]


def _require_drawable(pixels: float) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(
            f"This tree needs a picture over {MOST_PIXELS:,} pixels across. Set max_depth, or prune it."
        )


def _font_families(text: str) -> list[str]:
    """The configured families, then installed ones for the letters that those lack."""
    from matplotlib import font_manager, rcParams

    def lacking(letters: set[str], path: Any) -> set[str]:
        font = font_manager.get_font(path)
        return {letter for letter in letters if not font.get_char_index(ord(letter))}

    families, letters = list(rcParams["font.family"]), set(text)
    for family in families:
        letters = lacking(letters, font_manager.findfont(font_manager.FontProperties(family=[family])))
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: (entry.name, entry.fname)):
        is_plain = (
            entry.style == "normal" and entry.weight == 400 and not entry.name.startswith("Last Resort")
        )
        if letters and is_plain and (left := lacking(letters, entry.fname)) != letters:
            families.append(entry.name)
            letters = left
    return families


def _measure(texts: list, size: float) -> np.ndarray:
    """Set the font size, and return each text's width and height in font sizes."""
    for text in texts:
        text.set_fontsize(size)
    return np.array([text.get_window_extent().size for text in texts]) / (texts[0].figure.dpi * size / 72)


def _place_down(boxes: list[Box], heights: np.ndarray) -> np.ndarray:
    """The top of each box: a level starts below the tallest box of the level above."""
    depths = np.array([box.depth for box in boxes])
    tallest = np.zeros(depths.max() + 1)
    np.maximum.at(tallest, depths, heights)
    return np.append(0, (tallest + DROP).cumsum())[depths] + GAP


def _place_across(boxes: list[Box], widths: np.ndarray) -> np.ndarray:
    """The middle of each box. Sibling subtrees are pushed together until their outlines nearly touch."""
    offsets = np.zeros(len(boxes))  # from the parent
    outlines: dict[int, list[tuple[int, np.ndarray, np.ndarray]]] = {}  # by parent: left and right, by level
    for position, box in reversed(list(enumerate(boxes))):
        children = outlines.pop(box.node, [])[::-1]
        left = right = np.empty(0)
        for child, child_left, child_right in children:
            shared = min(len(right), len(child_left))
            shift = offsets[child] = (right[:shared] - child_left[:shared]).max() + GAP if shared else 0
            left = np.append(left, child_left[len(left) :] + shift)
            right = np.append(child_right + shift, right[len(child_right) :])
        middle = offsets[children[-1][0]] / 2 if children else 0
        offsets[[child for child, *_ in children]] -= middle
        left, right = (
            np.append(-widths[position] / 2, left - middle),
            np.append(widths[position] / 2, right - middle),
        )
        outlines.setdefault(box.parent, []).append((position, left, right))
    x = {boxes[0].parent: GAP - left.min()}
    for box, offset in zip(boxes, offsets, strict=True):
        x[box.node] = x[box.parent] + offset
    return np.array([x[box.node] for box in boxes])
