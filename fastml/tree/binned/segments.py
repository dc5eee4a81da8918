"""What a chunk does for the growth. No task changes its arguments, so one that is lost can be run again.

A node's rows in a chunk are a segment: their ids, ascending. src/kernels/tree/totals.pxi has the results.
"""

from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.segments import CensusTaker, Counter, divide
from fastml.tree.binned.bins import Bins, Encoder
from fastml.tree.problem import Plan, Sample, list_weighted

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
    def histogram_length(self) -> int:
        return int(self.code_bounds[-1]) * self.n_slots * (1 + self.is_number + self.is_weighted)


class Coded(NamedTuple):
    """Rows with the code of each cell's bin."""

    codes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None

    def take(self, ids: np.ndarray) -> "Coded":
        weights = None if self.weights is None else self.weights.take(ids)
        return Coded(self.codes.take(ids, axis=0), self.targets.take(ids, axis=0), weights)


class Division(NamedTuple):
    """How to divide a node's segment among its children, whose keys run on from `first_child`."""

    key: int
    column: int
    child_of: np.ndarray  # for each code
    n_children: int
    first_child: int


class Placement(NamedTuple):
    """Where a chunk's rows stand after a step."""

    segments: dict[int, np.ndarray]  # by the node's key
    censuses: np.ndarray  # of the nodes that the step made


def encode_chunk(chunk: Sample, encoder: Encoder) -> Coded:
    return Coded(encoder.encode(chunk.table), chunk.targets, chunk.weights)


def place_in_root(layout: Layout, chunk: Coded) -> Placement:
    ids = list_weighted(len(chunk.codes), chunk.weights)
    return Placement({0: ids}, _take_censuses(layout, chunk, [ids]))


def place_in_children(
    layout: Layout, kept: list[int], divisions: list[Division], chunk: Coded, before: Placement
) -> Placement:
    children: dict[int, np.ndarray] = {}
    for key, column, child_of, n_children, first_child in divisions:
        parts = divide(chunk.codes, before.segments[key], column, child_of, n_children)
        children |= dict(enumerate(parts, first_child))
    censuses = _take_censuses(layout, chunk, list(children.values()))
    return Placement({key: before.segments[key] for key in kept} | children, censuses)


def _take_censuses(layout: Layout, chunk: Coded, segments: list[np.ndarray]) -> np.ndarray:
    targets = CensusTaker(chunk.targets, chunk.weights, layout.is_poisson)
    censuses = np.zeros((len(segments), layout.census_length))
    for segment, census in zip(segments, censuses, strict=True):
        if len(segment):
            targets.take_census(segment, census)
    return censuses


def merge_censuses(layout: Layout, by_chunk: list[np.ndarray]) -> np.ndarray:
    """A node's cost is that within each chunk, plus the cost of the chunks' means taken as its rows."""
    by_node = np.stack(by_chunk, axis=1)
    totals = by_node.sum(axis=1)
    for parts, total in zip(by_node, totals, strict=True) if layout.is_number else []:
        parts, between = parts[parts[:, N_ROWS] > 0], np.zeros(layout.census_length)
        means = CensusTaker(parts[:, MEAN].copy(), parts[:, WEIGHT].copy(), layout.is_poisson)
        means.take_census(np.arange(len(parts), dtype=np.int32), between)
        total[MEAN], total[COST] = between[MEAN], total[COST] + between[COST]
        total[LOW], total[HIGH] = parts[:, LOW].min(axis=0), parts[:, HIGH].max(axis=0)
    return totals


def count(
    layout: Layout, keys: list[int], scales: list[np.ndarray], chunk: Coded, placement: Placement
) -> np.ndarray:
    """The histogram of each of these nodes, on its scale."""
    counter = Counter(
        chunk.codes, layout.code_bounds, layout.n_slots, chunk.targets, chunk.weights, layout.is_poisson
    )
    histograms = np.zeros((len(keys), layout.histogram_length), np.int64)
    for key, scale, histogram in zip(keys, scales, histograms, strict=True):
        counter.count(placement.segments[key], scale, histogram)
    return histograms


class Parcel(NamedTuple):
    """A chunk's rows of some nodes, one node after another."""

    rows: Coded
    sizes: list[int]


def pack(groups: list[list[int]], chunk: Coded, placement: Placement) -> list[Parcel]:
    """A parcel for each group of nodes, in one pass over the chunk."""
    segments = [[placement.segments[key] for key in keys] for keys in groups]
    return [Parcel(chunk.take(np.concatenate(some)), [*map(len, some)]) for some in segments]
