"""A tree drawn with matplotlib, on a layout made from the measured size of every box."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.parameters import NONE, number
from fastml.tree.boxes import Box, Style
from fastml.tree.wording import Wording

SMALLEST_FONT, LARGEST_FONT = 5, 12
MOST_BOXES = 10_000
SHRINK = 0.98  # a little more than is needed, so that the search for a font size soon ends
MOST_PIXELS = 30_000  # a side
# In font sizes: around a box's text, between boxes, between levels, and the upright end of an edge.
PADDING, GAP, DROP, STEM = 0.4, 0.8, 3.6, 2


class Layout(NamedTuple):
    """Where the boxes go, and the width and height of the whole, in font sizes."""

    middles: np.ndarray
    tops: np.ndarray
    heights: np.ndarray
    extent: np.ndarray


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
    fill_colors: Any = None,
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
    fill_colors : list, default=None
        With `filled`, a matplotlib colour for each class, or one for a regression tree.

    Returns
    -------
    annotations : list of matplotlib Annotation
        The boxes in preorder, then the labels of the edges.
    """
    (NONE | number(1)).check(fontsize, "fontsize", "plot_tree")
    wording = Wording(decision_tree, feature_names, class_names, precision, "plot_tree")
    style = Style(max_depth, label, filled, impurity, node_ids, proportion, fill_colors)
    boxes = style.boxes(wording, "plot_tree", MOST_BOXES)
    from matplotlib import pyplot  # an optional extra, and slow to import

    ax = pyplot.gca() if ax is None else ax
    # Measuring is slow, so first refuse what cannot fit even if letters are half as wide as they are high.
    least_sizes = np.array([(max(map(len, box.lines)) / 2, len(box.lines)) for box in boxes])
    least_extent = _lay_out(boxes, least_sizes, least_sizes).extent.max()
    _require_drawable(least_extent * _pixels(ax, fontsize or SMALLEST_FONT))
    ax.clear()
    ax.set_axis_off()
    texts, branches = _write(ax, boxes, rounded)

    size = fontsize or LARGEST_FONT
    while True:  # text does not scale evenly with its font, so it is measured again at each size
        layout = _lay_out(boxes, _measure(ax, texts, size), _measure(ax, branches, size))
        overflow = layout.extent / (ax.get_window_extent().size / _pixels(ax, size))
        if fontsize or size == SMALLEST_FONT or overflow.max() <= 1:
            break
        size = max(SMALLEST_FONT, SHRINK * size / overflow.max())
    figure = ax.get_figure(root=True)
    inches = figure.get_size_inches() * np.maximum(overflow, 1)
    _require_drawable(inches.max() * figure.dpi)
    figure.set_size_inches(inches)
    _arrange(ax, boxes, texts, branches, layout, squeeze=min(overflow[1], 1))
    return texts + branches[1:]


def _write(ax: Any, boxes: list[Box], rounded: bool) -> tuple[list, list]:
    """The annotations of the boxes, and of the edges that lead to them, not yet in place."""
    families = _font_families("".join("".join(box.lines) + box.branch for box in boxes))
    write = partial(ax.annotate, xy=(0, 0), ha="center", family=families, parse_math=False, usetex=False)
    outline = {"boxstyle": f"{'round' if rounded else 'square'},pad={PADDING}", "linewidth": 0.7}
    backing = {"boxstyle": "square,pad=0.1", "facecolor": "white", "edgecolor": "none"}
    texts = [write("\n".join(box.lines), va="top", bbox=outline | {"facecolor": box.colour}) for box in boxes]
    return texts, [write(box.branch, va="bottom", bbox=backing) for box in boxes]


def _lay_out(boxes: list[Box], text_sizes: np.ndarray, branch_sizes: np.ndarray) -> Layout:
    widths, heights = (text_sizes + 2 * PADDING).T
    widths = np.maximum(widths, branch_sizes[:, 0])
    middles, tops = _place_across(boxes, widths), _place_down(boxes, heights)
    extent = np.array([(middles + widths / 2).max(), (tops + heights).max()]) + GAP
    return Layout(middles, tops, heights, extent)


def _arrange(ax: Any, boxes: list[Box], texts: list, branches: list, layout: Layout, squeeze: float) -> None:
    """Spread the layout over the axes. Text is not stretched, so its heights there shrink by `squeeze`."""
    from matplotlib.collections import LineCollection

    ax.set(xlim=(0, layout.extent[0]), ylim=(layout.extent[1], 0))
    bottoms = layout.tops + layout.heights * squeeze
    feet, edges = {}, []
    for box, text, branch, x, top, bottom in zip(
        boxes, texts, branches, layout.middles, layout.tops, bottoms, strict=True
    ):
        text.xy = text.xyann = x, top + PADDING * squeeze
        branch.xy = branch.xyann = x, top - PADDING * squeeze
        feet[box.node] = x, bottom
        if box.node:
            edges.append([feet[box.parent], (x, top - STEM * squeeze), (x, top)])
    ax.add_collection(LineCollection(edges, colors="dimgray", linewidths=0.7), autolim=False)


def _pixels(ax: Any, points: float) -> float:
    return points * ax.figure.dpi / 72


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
        is_plain = entry.style == "normal" and entry.weight == font_manager.weight_dict["normal"]
        is_stand_in = entry.name.startswith("Last Resort")  # it draws a placeholder for every letter
        if letters and is_plain and not is_stand_in and (left := lacking(letters, entry.fname)) != letters:
            families.append(entry.name)
            letters = left
    return families


def _measure(ax: Any, texts: list, size: float) -> np.ndarray:
    """Set the font size, and return each text's width and height in font sizes."""
    for text in texts:
        text.set_fontsize(size)
    return np.array([text.get_window_extent().size for text in texts]) / _pixels(ax, size)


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
        left = np.append(-widths[position] / 2, left - middle)
        right = np.append(widths[position] / 2, right - middle)
        outlines.setdefault(box.parent, []).append((position, left, right))
    x = {boxes[0].parent: GAP - left.min()}
    for box, offset in zip(boxes, offsets, strict=True):
        x[box.node] = x[box.parent] + offset
    return np.array([x[box.node] for box in boxes])
