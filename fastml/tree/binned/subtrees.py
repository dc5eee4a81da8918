"""Finishes the small nodes of a binned tree: each one's rows meet in one place, for the grower in memory."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import Chunks, ThisProcess
from fastml.backends.threads import count_threads
from fastml.kernels.tree.growth import COLUMN, COMMON, Stem, join_records
from fastml.kernels.tree.segments import transpose
from fastml.tree.binned.segments import Parcel
from fastml.tree.growth import Schedule
from fastml.tree.nodes import Records, to_bounds
from fastml.tree.problem import Plan, Problem, Stock, Targets, make_rows, state_problem

CODES_AN_ITEM = 4  # columns start on whole items
GUESSING_ROWS, COMMON_COUNT = 16, 4  # a code met this often among so many rows gets no items


class Forest(NamedTuple):
    """What all subtrees have in common."""

    plan: Plan
    n_classes: np.ndarray
    n_levels: np.ndarray
    n_codes: np.ndarray
    n_bins: np.ndarray

    def pose(self, targets: Targets, n_rows: int, by_column: np.ndarray | None) -> Problem:
        """The problem of these codes, for nodes of up to `n_rows`; without codes, that of the crown."""
        columns = np.zeros(len(self.n_codes), COLUMN)
        columns["n_codes"], columns["missing_code"] = self.n_codes, self.n_bins
        columns["count"], columns["common_key"] = self.n_codes > 1, self.n_codes
        if by_column is None:
            return state_problem(targets, self.plan, self.n_levels, 0, Stock(columns, None, None), True)
        columns["start"] = np.arange(len(columns)) * (by_column.shape[1] // CODES_AN_ITEM)
        common, is_common = _guess_common(by_column[:, : len(targets.values)])
        is_common &= (common < self.n_bins) & (self.n_levels == 0)
        columns["common_key"][is_common] = common[is_common]
        items = by_column.reshape(-1).view(np.uint64)
        return state_problem(targets, self.plan, self.n_levels, n_rows, Stock(columns, items, None), True)


def _guess_common(by_column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    some = by_column[:, :: max(1, by_column.shape[1] // GUESSING_ROWS)][:, :GUESSING_ROWS]
    matches = (some[:, :, None] == some[:, None]).sum(axis=2)
    return some[np.arange(len(some)), matches.argmax(axis=1)], matches.max(axis=1) >= COMMON_COUNT


def grow_groups(
    forest: Forest, groups: list[list[Stem]], packed: Chunks[list[Parcel]], most_at_once: int
) -> list[Records]:
    """Grow each group of subtrees from its parcel of every chunk."""
    site = packed.site
    if isinstance(site, ThisProcess):
        site, parcels = ThisProcess(min(site.threads, most_at_once)), [*map(list, zip(*packed, strict=True))]
    else:  # a worker must be sent its own parcels alone
        held = site.map(operator.getitem, [(chunk, n) for n in range(len(groups)) for chunk in packed])
        parcels = [held[start : start + len(packed)] for start in range(0, len(held), len(packed))]
    return site.each(
        partial(_grow_group, forest), [(stems, *some) for stems, some in zip(groups, parcels, strict=True)]
    )


def _grow_group(forest: Forest, stems: list[Stem], *parcels: Parcel) -> Records:
    codes, values, weights = zip(*(parcel.rows for parcel in parcels), strict=True)
    targets = Targets(
        np.concatenate(values), None if weights[0] is None else np.concatenate(weights), forest.n_classes
    )
    n_rows = len(targets.values)
    by_column = np.empty((len(forest.n_codes), n_rows + -n_rows % CODES_AN_ITEM), np.uint16)
    for part, start in zip(codes, to_bounds(np.array([*map(len, codes)])), strict=False):
        transpose(part, by_column, start)

    sizes = np.array([parcel.sizes for parcel in parcels])
    problem = forest.pose(targets, int(sizes.sum(axis=0).max()), by_column)
    schedule = Schedule(problem, forest.plan, count_threads(None))
    starts = to_bounds(sizes.ravel())[:-1].reshape(sizes.shape)
    for stem, firsts, counts in zip(stems, starts.T, sizes.T, strict=True):
        bounds = to_bounds(counts)
        ids = (firsts - bounds[:-1]).astype(np.int32).repeat(counts) + np.arange(bounds[-1], dtype=np.int32)
        schedule.grow(make_rows(ids, targets, forest.plan.criterion), stem._replace(name=~stem.name))

    records = Records(*join_records(schedule.writers))
    for side in "row_below", "row_above":
        is_common = records.tests[side] == COMMON
        records.tests[side][is_common] = problem.columns["common_key"][records.tests["column"][is_common]]
    return records
