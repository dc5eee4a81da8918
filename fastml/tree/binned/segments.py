"""What a bundle does for the growth. No task changes its arguments, so one that is lost can be run again.

A node's rows in a bundle are a segment: their ids, ascending. src/kernels/tree/totals.pxi has the results.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.segments import CensusTaker, Counter, divide
from fastml.tree.binned.bins import Bins
from fastml.tree.binned.bundles import Bundle, Coded
from fastml.tree.problem import Plan, list_weighted

ROOT = 0  # its key
N_ROWS, WEIGHT, HEAD = 0, 1, 2  # in a census
MEAN, LOW, HIGH, COST = (slice(HEAD + field, None, 4) for field in range(4))  # of each output


class Layout(NamedTuple):
    """The shapes of censuses and histograms."""

    code_bounds: np.ndarray
    n_slots: int
    is_number: bool
    is_poisson: bool
    is_weighted: bool

    @classmethod
    def of(cls, bins: Bins, n_classes: np.ndarray, plan: Plan, is_weighted: bool) -> "Layout":
        is_poisson = plan.criterion == "poisson"
        is_number = is_poisson or plan.criterion == "squared_error"
        return cls(bins.code_bounds, int(n_classes.sum()), is_number, is_poisson, is_weighted)

    @property
    def census_length(self) -> int:
        return HEAD + self.n_slots * (4 if self.is_number else 1)

    @property
    def word(self) -> np.dtype:
        return np.dtype(np.int64 if self.is_number or self.is_weighted else np.int32)

    @property
    def histogram_length(self) -> int:
        return int(self.code_bounds[-1]) * self.n_slots * (1 + self.is_number + self.is_weighted)


class Division(NamedTuple):
    """How to divide a node's segment among its children, whose keys run on from `first_child`."""

    key: int
    column: int
    child_of: np.ndarray  # for each code
    n_children: int
    first_child: int


class Order(NamedTuple):
    """Asks for a node's histogram."""

    key: int
    scale: np.ndarray


class Report(NamedTuple):
    histograms: np.ndarray
    censuses: dict[int, np.ndarray]  # by the chunk's position


class Parcel(NamedTuple):
    """A bundle's rows of some nodes, one node after another."""

    rows: Coded
    positions: list[int]
    sizes: np.ndarray  # by node and chunk


Placement = dict[int, np.ndarray]  # a bundle's segments, by the keys of their nodes


def place_in_root(bundle: Bundle) -> Placement:
    return {ROOT: list_weighted(len(bundle.rows.codes), bundle.rows.weights)}


def place_in_children(
    kept: list[int], divisions: list[Division], bundle: Bundle, before: Placement
) -> Placement:
    placement = {key: before[key] for key in kept}
    for key, column, child_of, n_children, first_child in divisions:
        children = divide(bundle.rows.codes, before[key], column, child_of, n_children)
        placement.update(enumerate(children, first_child))
    return placement


def report(
    layout: Layout, orders: list[Order], keys: Sequence[int], bundle: Bundle, placement: Placement
) -> Report:
    """The histograms that are ordered, and the censuses of the nodes with these keys."""
    codes, targets, weights = bundle.rows
    counter = Counter(codes, layout.code_bounds, layout.n_slots, targets, weights, layout.is_poisson)
    histograms = np.zeros((len(orders), layout.histogram_length), layout.word)
    for (key, scale), histogram in zip(orders, histograms, strict=True):
        counter.count(placement[key], scale, histogram)
    censuses = np.zeros((len(keys), len(bundle.positions), layout.census_length))
    for key, by_chunk in zip(keys, censuses, strict=True):
        counter.take_censuses(placement[key], placement[key].searchsorted(bundle.bounds), by_chunk)
    return Report(histograms, dict(zip(bundle.positions, censuses.swapaxes(0, 1), strict=True)))


def add_reports(total: Report, part: Report) -> Report:
    np.add(total.histograms, part.histograms, out=total.histograms)
    total.censuses.update(part.censuses)
    return total


def merge_censuses(layout: Layout, by_chunk: dict[int, np.ndarray]) -> np.ndarray:
    """A node's cost is that within each chunk, plus the cost of the chunks' means taken as its rows."""
    by_node = np.stack([by_chunk[position] for position in range(len(by_chunk))], axis=1)
    totals = by_node.sum(axis=1)
    for parts, total in zip(by_node, totals, strict=True) if layout.is_number else []:
        parts, between = parts[parts[:, N_ROWS] > 0], np.zeros(layout.census_length)
        means = CensusTaker(parts[:, MEAN].copy(), parts[:, WEIGHT].copy(), layout.is_poisson)
        means.take_censuses(np.arange(len(parts), dtype=np.int32), np.array([0, len(parts)]), between[None])
        total[MEAN], total[COST] = between[MEAN], total[COST] + between[COST]
        total[LOW], total[HIGH] = parts[:, LOW].min(axis=0), parts[:, HIGH].max(axis=0)
    return totals


def pack(groups: list[list[int]], bundle: Bundle, placement: Placement) -> list[Parcel]:
    """A parcel for each group of nodes, in one pass over the bundle."""
    parcels = []
    for keys in groups:
        sizes = np.diff([placement[key].searchsorted(bundle.bounds) for key in keys])
        rows = bundle.rows.take(np.concatenate([placement[key] for key in keys]))
        parcels.append(Parcel(rows, bundle.positions, sizes))
    return parcels
