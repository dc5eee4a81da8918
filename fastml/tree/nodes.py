"""The one node store, and its assembly from what the kernels wrote."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.growth import NO_VALUE
from fastml.kernels.tree.structure import order_nodes, order_tests, order_values, preorder

NONE = -1
Cells = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the values that records stand for, in these columns


class Nodes(NamedTuple):
    """Arrays over the nodes in preorder: the root is 0, and a node's first child comes right after it.

    Routes and values are ragged: those of node i lie between `bounds[i]` and `bounds[i + 1]`.
    """

    parent: np.ndarray
    depth: np.ndarray
    n_rows: np.ndarray
    weight: np.ndarray
    impurity: np.ndarray
    column: np.ndarray  # NONE at a leaf
    threshold: np.ndarray  # values up to this go to the first child; NaN unless the column is numeric
    saw_missing: np.ndarray  # whether `missing_child` was learnt from training rows
    missing_child: np.ndarray  # NONE if a missing value goes to every child
    unseen_child: np.ndarray  # for a category with no route; NONE if its row stops here
    route_bounds: np.ndarray
    route_level: np.ndarray  # ascending within a node
    route_child: np.ndarray
    value_bounds: np.ndarray
    value_slot: np.ndarray  # the output or, counting on through all outputs, the class
    value: np.ndarray  # a prediction, or a class's share; classes that no row has are left out
    # (nodes, 2): the training values on either side of a finite threshold. Pickles from 0.1.0 end before it.
    gap: np.ndarray = np.empty((0, 2))


@dataclass
class Records:
    """Arrays, as src/kernels/tree/records.pxi describes them."""

    nodes: np.ndarray
    tests: np.ndarray
    values: np.ndarray
    routes: np.ndarray
    means: np.ndarray


def to_bounds(counts: np.ndarray) -> np.ndarray:
    """Zero, then the running totals."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=bounds[1:])
    return bounds


def owners(bounds: np.ndarray) -> np.ndarray:
    """For each entry of a ragged array, the node that it belongs to."""
    return np.arange(len(bounds) - 1).repeat(bounds[1:] - bounds[:-1])


def point_between(below: np.ndarray, above: np.ndarray, shares: float | np.ndarray) -> np.ndarray:
    """These shares of the way from `below` to `above`, and always short of the latter."""
    between = below * (1 - shares) + above * shares
    return np.where((below <= between) & (between < above), between, below)  # they may be adjacent floats


def place_thresholds(
    tests: np.ndarray, below: np.ndarray, above: np.ndarray, shares: float | np.ndarray
) -> np.ndarray:
    """Three rows: thresholds between the values on either side of each test's cut, and those values."""
    between = np.where(tests["row_above"] == NO_VALUE, np.inf, point_between(below, above, shares))
    return np.array([between, below, above])


def assemble(records: Records, cuts: np.ndarray, cells: Cells, fractional: bool) -> Nodes:
    """Put the records in preorder. `cuts` is as `place_thresholds` gives it.

    What training did not settle goes to the heaviest child, the last of equals; in a `fractional` tree,
    a missing value goes to all children and an unseen category to none.

    The records outweigh the tree, so each kind is deleted as soon as it has been read.
    """
    order, number, parent, children, first_child, heaviest = preorder(records.nodes)
    fallback = np.full(len(order), NONE, np.int32) if fractional else heaviest
    summaries, starts = order_nodes(records.nodes, order)
    del records.nodes
    values = order_values(records.values, starts, order)
    del records.values, starts, order

    tests, routes = records.tests, records.routes
    column, threshold, gap, *on_missing, route_bounds = order_tests(
        tests, cuts, number, children, first_child, fallback
    )
    levels = route_child = np.empty(0, np.int32)
    if len(routes):
        owner = number[tests["node"]].repeat(tests["n_routes"])
        levels = cells(routes["row"], tests["column"].repeat(tests["n_routes"])).astype(np.int32)
        by_level = np.argsort(owner.astype(np.int64) << 32 | levels)
        levels, route_child = levels[by_level], children[first_child[owner] + routes["branch"]][by_level]
    of_tests = column, threshold, *on_missing, fallback, route_bounds, levels, route_child
    return Nodes._make([parent, *summaries, *of_tests, *values, gap])


def cut_at(nodes: Nodes, kept: np.ndarray, is_leaf: np.ndarray) -> Nodes:
    """The tree of the `kept` nodes, in which those marked `is_leaf` have lost their tests."""
    number = np.append(np.cumsum(kept, dtype=np.int32) - np.int32(1), np.int32(NONE))  # NONE stays NONE
    tests = ~is_leaf[kept]
    n_routes = np.diff(nodes.route_bounds) * (kept & ~is_leaf)
    routes = (n_routes > 0)[owners(nodes.route_bounds)]
    values = kept[owners(nodes.value_bounds)]
    return Nodes(
        number[nodes.parent[kept]],
        depth=nodes.depth[kept],
        n_rows=nodes.n_rows[kept],
        weight=nodes.weight[kept],
        impurity=nodes.impurity[kept],
        column=np.where(tests, nodes.column[kept], NONE),
        threshold=np.where(tests, nodes.threshold[kept], np.nan),
        gap=nodes.gap[kept],
        saw_missing=nodes.saw_missing[kept] & tests,
        missing_child=np.where(tests, number[nodes.missing_child[kept]], NONE),
        unseen_child=np.where(tests, number[nodes.unseen_child[kept]], NONE),
        route_bounds=to_bounds(n_routes[kept]),
        route_level=nodes.route_level[routes],
        route_child=number[nodes.route_child[routes]],
        value_bounds=to_bounds(np.diff(nodes.value_bounds)[kept]),
        value_slot=nodes.value_slot[values],
        value=nodes.value[values],
    )
