"""The one node store, and its assembly from what the kernels wrote."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.growth import NO_VALUE
from fastml.kernels.tree.structure import preorder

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
    gap: np.ndarray  # (nodes, 2): the training values on either side of a finite threshold
    saw_missing: np.ndarray  # whether `missing_child` was learnt from training rows
    missing_child: np.ndarray  # NONE if a missing value goes to every child
    unseen_child: np.ndarray  # for a category with no route; NONE if its row stops here
    route_bounds: np.ndarray
    route_level: np.ndarray  # ascending within a node
    route_child: np.ndarray
    value_bounds: np.ndarray
    value_slot: np.ndarray  # the output or, counting on through all outputs, the class
    value: np.ndarray  # a prediction, or a class's share; classes that no row has are left out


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
    np.cumsum(counts, out=bounds[1:])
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
    """A row for each test: a threshold between the values on either side of its cut, and those values."""
    between = np.where(tests["row_above"] == NO_VALUE, np.inf, point_between(below, above, shares))
    return np.array([between, below, above]).T


def assemble(records: Records, cuts: np.ndarray, cells: Cells, fractional: bool) -> Nodes:
    """Put the records in preorder. `cuts` has each test's threshold, then its gap.

    What training did not settle goes to the heaviest child, the last of equals; in a `fractional` tree,
    a missing value goes to all children and an unseen category to none.

    The records outweigh the tree, so each kind is deleted as soon as it has been read.
    """
    order, number, parent, children, first_child, heaviest = preorder(records.nodes)
    tested = number[records.tests["node"]]
    first_child = first_child[tested]
    fallback = np.full(len(order), NONE, np.int32) if fractional else heaviest
    del number

    fields = "depth", "size", "weight", "impurity"
    depth, n_rows, weight, impurity = (records.nodes[field][order] for field in fields)
    n_values = records.nodes["n_values"].copy()
    del records.nodes
    value_bounds, value_slot, value = _order_values(records.values, n_values, order)
    del records.values, n_values, order

    def spread(values: np.ndarray, elsewhere: float, dtype: type = np.int32) -> np.ndarray:
        """From one value for each test to one for each node."""
        result: np.ndarray = np.full((len(parent), *values.shape[1:]), elsewhere, dtype)
        result[tested] = values
        return result

    tests, routes, n_routes = records.tests, records.routes, records.tests["n_routes"]
    is_learnt = tests["missing_branch"] >= 0
    missing_child = fallback.copy()
    missing_child[tested[is_learnt]] = children[(first_child + tests["missing_branch"])[is_learnt]]
    levels = cells(routes["row"], tests["column"].repeat(n_routes)).astype(np.int32)
    by_level = np.argsort(tested.repeat(n_routes).astype(np.int64) << 32 | levels)
    return Nodes(
        parent,
        depth,
        n_rows,
        weight,
        impurity,
        column=spread(tests["column"], NONE),
        threshold=spread(np.where(n_routes > 0, np.nan, cuts[:, 0]), np.nan, np.float64),
        gap=spread(cuts[:, 1:], np.nan, np.float64),
        saw_missing=spread(is_learnt, False, bool),
        missing_child=missing_child,
        unseen_child=fallback,
        route_bounds=to_bounds(spread(n_routes, 0)),
        route_level=levels[by_level],
        route_child=children[first_child.repeat(n_routes) + routes["branch"]][by_level],
        value_bounds=value_bounds,
        value_slot=value_slot,
        value=value,
    )


def _order_values(values: np.ndarray, n_values: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, ...]:
    """The bounds, slots and values in preorder, given how many values each record of a node has."""
    counts = n_values[order]
    bounds = to_bounds(counts)
    entries = (to_bounds(n_values)[order] - bounds[:-1]).repeat(counts)
    entries += np.arange(len(entries))
    return bounds, values["slot"][entries], values["value"][entries]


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
