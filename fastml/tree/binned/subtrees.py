"""Finishes the small nodes of a binned tree: each one's rows meet in one place, for the grower in memory."""

import math
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import ThisProcess
from fastml.backends.memory import room
from fastml.backends.threads import count_threads
from fastml.kernels.tree.growth import COLUMN, COMMON, Stem, join_records
from fastml.kernels.tree.segments import transpose
from fastml.tree.binned.crown import Bud, Levels
from fastml.tree.binned.segments import Parcel, pack
from fastml.tree.growth import Schedule
from fastml.tree.nodes import Records, to_bounds
from fastml.tree.problem import Plan, Problem, Stock, Targets, make_rows, state_problem

USUAL_GROUP_COUNT = 32  # enough to share out evenly
LOADS_A_THREAD, BUNDLES_A_LOAD = 4, 2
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


def grow_subtrees(forest: Forest, levels: Levels, most_rows: int, row_bytes: int) -> list[Records]:
    """Grow all that is left unsearched, in groups that each take a parcel from every bundle."""
    groups, site = _group(levels.unsearched, most_rows), levels.bundles.site
    keys = [[bud.key for bud in group] for group in groups]
    stems = [[bud.stem for bud in group] for group in groups]
    packed = levels.bundles.map(partial(pack, keys), levels.placements)
    sizes = [sum(bud.n_rows for bud in group) for group in groups]
    if isinstance(site, ThisProcess):
        threads = max(1, min(site.threads, room() // (2 * row_bytes * max(sizes))))
        return ThisProcess(threads).each(partial(_grow_group, forest), [*zip(stems, *packed, strict=True)])

    # Picking out a worker's parcels takes a task for each bundle, so it is sent many groups at once.
    loads = _deal(sizes, max(LOADS_A_THREAD * site.count_slots(), len(packed) // BUNDLES_A_LOAD))
    held = iter(site.map(_pick, [(parcels, load) for load in loads for parcels in packed]))
    calls = [(_pick(stems, load), *islice(held, len(packed))) for load in loads]
    return [*chain(*site.each(partial(_grow_load, forest), calls))]


def _deal(sizes: list[int], n_loads: int) -> list[list[int]]:
    """Give each group in turn to the lightest load."""
    totals = np.zeros(min(n_loads, len(sizes)))
    loads: list[list[int]] = [[] for _ in totals]
    for position, size in enumerate(sizes):
        loads[totals.argmin()].append(position)
        totals[totals.argmin()] += size
    return loads


def _pick(items: list, positions: list[int]) -> list:
    return [items[position] for position in positions]


def _group(buds: list[Bud], most_rows: int) -> list[list[Bud]]:
    """Pack small nodes together, the largest first, so that each group is worth its overhead."""
    full = min(most_rows, sum(bud.n_rows for bud in buds) / USUAL_GROUP_COUNT)
    groups: list[list[Bud]] = []
    n_rows = math.inf
    for bud in sorted(buds, key=lambda bud: -bud.n_rows):
        if n_rows + bud.n_rows > full:
            groups.append([])
            n_rows = 0
        groups[-1].append(bud)
        n_rows += bud.n_rows
    return groups


def _grow_load(forest: Forest, stems: list[list[Stem]], *parcels: list[Parcel]) -> list[Records]:
    return [_grow_group(forest, *group) for group in zip(stems, *parcels, strict=True)]


def _grow_group(forest: Forest, stems: list[Stem], *parcels: Parcel) -> Records:
    codes, values, weights = zip(*(parcel.rows for parcel in parcels), strict=True)
    targets = Targets(
        np.concatenate(values), None if weights[0] is None else np.concatenate(weights), forest.n_classes
    )
    n_rows = len(targets.values)
    by_column = np.empty((len(forest.n_codes), n_rows + -n_rows % CODES_AN_ITEM), np.uint16)
    for part, start in zip(codes, to_bounds(np.array([*map(len, codes)])), strict=False):
        transpose(part, by_column, start)

    sizes, starts = _locate(parcels)
    problem = forest.pose(targets, int(sizes.sum(axis=1).max()), by_column)
    schedule = Schedule(problem, forest.plan, count_threads(None))
    for stem, firsts, counts in zip(stems, starts, sizes, strict=True):
        bounds = to_bounds(counts)
        ids = (firsts - bounds[:-1]).astype(np.int32).repeat(counts) + np.arange(bounds[-1], dtype=np.int32)
        schedule.grow(make_rows(ids, targets, forest.plan.criterion), stem._replace(name=~stem.name))

    records = Records(*join_records(schedule.writers))
    for side in "row_below", "row_above":
        is_common = records.tests[side] == COMMON
        records.tests[side][is_common] = problem.columns["common_key"][records.tests["column"][is_common]]
    return records


def _locate(parcels: tuple[Parcel, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each node and chunk, in the table's order: how many rows the joined parcels have, and where."""
    starts, first = [], 0
    for parcel in parcels:
        starts.append(first + to_bounds(parcel.sizes.ravel())[:-1].reshape(parcel.sizes.shape))
        first += len(parcel.rows.codes)
    order = np.argsort(np.concatenate([parcel.positions for parcel in parcels]))
    return np.hstack([parcel.sizes for parcel in parcels])[:, order], np.hstack(starts)[:, order]
