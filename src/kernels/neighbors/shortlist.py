"""The top-k: each query's best rows so far, by distance and then by row, whatever order they arrive in.

A short list stays sorted, by insertion without branches. A long one, or all within a radius, is a pile:
rows are appended, and the pile is sorted and cut back to k whenever it reaches 2k.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.metrics import Buffer, Metric, finish, limit_for
from fastml.kernels.neighbors.sorting import SPARE_LINES, precedes, sort_line
from fastml.kernels.tile import lane_count, round_up
from fastml.kernels.vector import (
    Array,
    Block,
    any_true,
    bits,
    columns,
    formula,
    full,
    highest,
    load,
    load_clipped,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    span,
    stack,
    store,
    total,
    where,
    zeros,
)
from fastml.kernels.vector.lanes import lane, shift_in

LANES = lane_count(np.float64)
MOST_KEPT_SORTED = 200  # beyond this, piles are faster
UNLIMITED = 1 << 61  # as k, a search by radius; as a row, an empty place
ANY_DISTANCE = np.array([np.inf])


class Shortlists(NamedTuple):
    distances: Buffer  # (queries, places); piles have spare lines, to sort through
    rows: Buffer
    counts: Buffer  # rows taken in; a radius search counts on past the last place
    limits: Buffer  # a greater total cannot enter
    ties: Buffer  # a total this great can at best tie with the worst
    k: int
    radii: Buffer  # one for each query, or one for all

    def part(self, start: int, stop: int) -> "Shortlists":
        """A view of some queries' lists. The spare lines of piles are still the last."""
        own = slice(start, stop)
        distances, rows, radii = self.distances[start:], self.rows[start:], radii_of(self.radii, own)
        return Shortlists(distances, rows, self.counts[own], self.limits[own], self.ties[own], self.k, radii)

    def like(self, chosen: np.ndarray, places: int = 0) -> "Shortlists":
        """Empty lists in which to search again for the chosen queries."""
        return empty_lists(len(chosen), self.k, radii_of(self.radii, chosen), places or self.rows.shape[1])

    def take_back(self, chosen: np.ndarray, again: "Shortlists") -> None:
        """Replace the chosen queries' lists with those of their second search."""
        self.distances[chosen] = again.distances[: len(chosen)]
        self.rows[chosen] = again.rows[: len(chosen)]
        self.counts[chosen] = again.counts


def radii_of(radii: np.ndarray, queries: slice | np.ndarray) -> np.ndarray:
    return radii[queries] if len(radii) > 1 else radii


def count_places(k: int) -> int:
    """That a list for k rows needs."""
    return round_up(k, LANES) if k <= MOST_KEPT_SORTED else 2 * k


def empty_lists(n_queries: int, k: int, radii: np.ndarray = ANY_DISTANCE, places: int = 0) -> Shortlists:
    """Room for k rows a query, or for `places` within a radius. A search starts by clearing it."""
    n_lines = n_queries if k <= MOST_KEPT_SORTED else n_queries + SPARE_LINES
    shape = n_lines, places or count_places(k)
    counts, limits, ties = np.empty(n_queries, np.int64), np.empty(n_queries), np.empty(n_queries)
    return Shortlists(np.empty(shape), np.empty(shape, np.int64), counts, limits, ties, k, radii)


@formula
def clear(metric: Metric, lists: Shortlists, query: Block) -> None:
    for place in span(0, where(lists.k <= MOST_KEPT_SORTED, lists.k, 0), LANES):
        store(lists.distances[query], place, full(zeros(np.float64), np.inf))
        store(lists.rows[query], place, full(zeros(np.int64), UNLIMITED))
    lists.counts[query], lists.ties[query] = 0, np.inf
    lists.limits[query] = limit_for(metric, _worst(lists, query)[0])


@formula
def _insert(distances: Array, rows: Array, last: Block, distance: Block, row: Block) -> None:
    """Put an entry in its place among those up to `last`. Each that it precedes moves up one."""
    like = zeros(np.int64)
    keys = replace(distances, dtype=like.dtype)  # the bits of distances, never negative, sort as integers
    key, row = full(like, distance.view(np.int64)), full(like, row)

    def update(vector: Block, carried: Block) -> Block:
        place, (keys_before, rows_before) = vector * LANES, carried.each_row()
        held_keys, held_rows = load(like, keys, place), load(like, rows, place)
        moves = precedes(key, row, held_keys, held_rows)
        later_keys, later_rows = maximum(held_keys, key), where(moves, held_rows, row)
        # A `where` here would become a masked store, and the next insertion's load would stall on it.
        store(keys, place, minimum(shift_in(keys_before, later_keys), held_keys))
        store(rows, place, where(moves, shift_in(rows_before, later_rows), held_rows))
        return stack([later_keys, later_rows])

    repeat(last // LANES + 1, update, stack([key, row]))


@inline
def _ascends(rows: np.ndarray) -> bool:
    place = 1
    while place < len(rows) and rows[place - 1] < rows[place]:
        place += 1
    return place >= len(rows)


@kernel
def sort_piles(lists: Shortlists, by_row: bool) -> None:
    """Sort each pile that had room enough. One that falls short of k is filled up with empty places."""
    for query, count in enumerate(lists.counts):
        had_room = count <= lists.rows.shape[1]
        if had_room and not (by_row and _ascends(lists.rows[query, :count])):
            sort_line(lists.distances, lists.rows, query, count, lists.k, by_row)
        if lists.k != UNLIMITED:
            for place in range(count, lists.k):
                lists.distances[query, place], lists.rows[query, place] = np.inf, UNLIMITED


@kernel
def unload(lists: Shortlists, starts: np.ndarray, distances: np.ndarray, rows: np.ndarray) -> None:
    """Copy each pile, as far as it had room, to its start in two flat arrays. `distances` may be empty."""
    for query, start in enumerate(starts):
        stop = start + min(lists.counts[query], lists.rows.shape[1])
        their_distances, their_rows = distances[start:stop], rows[start:stop]
        for place in range(len(their_distances)):
            their_distances[place] = lists.distances[query, place]
        for place in range(len(their_rows)):
            their_rows[place] = lists.rows[query, place]


@formula
def _worst(lists: Shortlists, query: Block) -> tuple[Block, Block]:
    """The distance and row that a newcomer has to precede."""
    is_full = lists.counts[query] >= lists.k
    place = query, where(is_full, lists.k - 1, 0)
    radius = lists.radii[minimum(query, lists.radii.shape[0] - 1)]
    return where(is_full, lists.distances[place], radius), where(is_full, lists.rows[place], UNLIMITED)


@formula
def _hopeful(lists: Shortlists, query: Block, totals: Block, rows: Array, worst_row: Block) -> Block:
    """A bit for each lane that may enter. Losing ties are dropped here, since duplicates make many."""
    earlier = load_clipped(totals.view(np.int64), rows, 0) < worst_row
    close = (totals <= lists.limits[query]) & ((totals < lists.ties[query]) | earlier)
    return bits(close & (columns(totals) < rows.shape[0])).astype(np.int64)


@formula
def _kth_least(totals: Block, count: Block, k: Block) -> Block:
    """Of the first `count` lanes, found by counting how many lie below each."""
    totals = where(columns(totals) < count, totals, np.inf)

    def compare(position: Block, ranks: Block) -> Block:
        return where(lane(totals, position) < totals, ranks + 1, ranks)

    return highest(where(repeat(count, compare, full(totals.view(np.int64), 0)) < k, totals, 0))


@formula
def _count_within(metric: Metric, totals: Block, count: Block, limit: Block, radius: Block) -> Block:
    """How many of the first `count` lanes are at most `radius` away."""
    is_within = (columns(totals) < count) & (totals <= limit) & (metric.finish(totals) <= radius)
    return total(where(is_within, full(totals.view(np.int64), 1), 0))


@inline
def offer(metric: Metric, lists: Shortlists, query: int, totals: Block, rows: np.ndarray) -> None:
    """Show a query some training rows, whose totals are in the first lanes."""
    if not any_true(totals <= lists.limits[query]):
        return
    worst, worst_row = _worst(lists, query)
    count, k = lists.counts[query], lists.k
    if k == UNLIMITED and count > lists.rows.shape[1]:  # out of room, so only the count is of use
        lists.counts[query] += _count_within(metric, totals, len(rows), lists.limits[query], worst)
        return
    if count == 0 and k < len(rows) // 2:  # an empty list would take them all, and most only to drop them
        kth = finish(metric, _kth_least(totals, len(rows), k))
        lists.limits[query] = min(lists.limits[query], limit_for(metric, kth))
    waiting = _hopeful(lists, query, totals, rows, worst_row)
    while waiting:
        position = lowest_bit(waiting)
        waiting &= waiting - 1
        its_total, row = lane(totals, position), rows[position]
        distance = finish(metric, its_total)
        if not precedes(distance, row, worst, worst_row):
            lists.ties[query] = min(lists.ties[query], its_total)
        elif k <= MOST_KEPT_SORTED:
            _insert(lists.distances[query], lists.rows[query], min(count, k - 1), distance, row)
            count += 1
        else:
            if count < lists.rows.shape[1]:
                lists.distances[query, count], lists.rows[query, count] = distance, row
            count += 1
            if count == k or count == 2 * k:
                sort_line(lists.distances, lists.rows, query, count, k, False)
                count = k
    lists.counts[query] = count
    lists.limits[query] = limit_for(metric, _worst(lists, query)[0])
