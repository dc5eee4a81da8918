"""The top-k: each query's best rows so far, by distance and then by row, whatever order they arrive in.

A short list stays sorted, by insertion without branches. A long one, or all within a radius, is a pile:
rows are appended, and the pile is sorted and cut back to k whenever it reaches 2k.

Rows are offered a *run* at a time: `note` keeps the totals of its strips, and `offer` lists the best of them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.metrics import Buffer, Metric, finish, limit_for
from fastml.kernels.neighbors.sorting import SPARE_LINES, precedes, sort_line
from fastml.kernels.tile import aligned_buffers, lane_count, round_up
from fastml.kernels.vector import (
    Array,
    Block,
    bits,
    branch,
    columns,
    formula,
    full,
    highest,
    load,
    load_clipped,
    lowest,
    lowest_bit,
    maximum,
    minimum,
    repeat,
    span,
    stack,
    store,
    when,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.lanes import count_bits, lane, shift_in

LANES = lane_count(np.float64)
STRIP_VECTORS = 4  # enough independent sums to hide the latency of an addition
STRIP = STRIP_VECTORS * LANES
RUN_STRIPS = 32
LONGEST_RUN = RUN_STRIPS * STRIP
MOST_WAITING = 24  # once so many rows are marked, they are listed, so that the rest meet a tighter limit
RANKING_PRICE = 3  # about how many insertions take as long as `_kth_least`
MOST_KEPT_SORTED = 200  # beyond this, piles are faster
FEWEST_ALIGNED = 32  # in a shorter list, vectors that straddle cache lines hardly slow an insertion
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
    totals: Buffer  # (LONGEST_RUN,) scratch, for the run on offer
    marks: Buffer  # (RUN_STRIPS,) scratch: for each of its strips, a bit for each row that waits to enter

    def part(self, start: int, stop: int) -> "Shortlists":
        """A view of some queries' lists. The spare lines of piles are still the last."""
        own = slice(start, stop)
        return self._replace(
            distances=self.distances[start:],
            rows=self.rows[start:],
            counts=self.counts[own],
            limits=self.limits[own],
            ties=self.ties[own],
            radii=radii_of(self.radii, own),
        )

    def like(self, chosen: np.ndarray, places: int = 0) -> "Shortlists":
        """Empty lists in which to search again for the chosen queries."""
        return empty_lists(len(chosen), self.k, radii_of(self.radii, chosen), places or self.rows.shape[1])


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
    scratch = np.empty(LONGEST_RUN), np.empty(RUN_STRIPS, np.int64)
    if FEWEST_ALIGNED <= k <= MOST_KEPT_SORTED:
        distances, rows = aligned_buffers(limits.dtype, shape, shape)
    else:
        distances, rows = np.empty(shape), np.empty(shape)
    return Shortlists(distances, rows.view(np.int64), counts, limits, ties, k, radii, *scratch)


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


def note(lists: Shortlists, like: Block, count: Block, totals_from: Callable[[Block], Block]) -> Block:
    """Keep the totals of a run's `count` rows, in strips shaped as `like`. Returns each lane's least."""

    def keep(strip: Block, least: Block) -> Block:
        first = strip * width(like)
        totals = where(columns(like) < (count - first).astype(np.int32), totals_from(first), np.inf)
        store(lists.totals, first, totals)
        return minimum(totals, least)

    return repeat((count + width(like) - 1) // width(like), keep, full(like, np.inf))


@formula
def _kth_least(totals: Block, k: Block) -> Block:
    """Found by counting how many lie below each."""

    def compare(position: Block, ranks: Block) -> Block:
        return where(lane(totals, position) < totals, ranks + 1, ranks)

    def ranked() -> Block:
        return highest(where(repeat(width(totals), compare, full(totals.view(np.int64), 0)) < k, totals, 0))

    return branch(k > 1, ranked, lambda: lowest(totals))


@formula
def _mark(lists: Shortlists, query: Block, like: Block, strip: Block, rows: Array, worst_row: Block) -> Block:
    """Mark and count the rows that may enter. Losing ties are dropped here, since duplicates make many."""
    totals = load(like, lists.totals, strip * width(like))
    is_close = totals <= lists.limits[query]

    def without_losing_ties() -> Block:
        is_earlier = load_clipped(like.view(np.int64), rows, strip * width(like)) < worst_row
        return bits(is_close & ((totals < lists.ties[query]) | is_earlier))

    lists.marks[strip] = marks = branch(
        lists.ties[query] == np.inf, lambda: bits(is_close), without_losing_ties
    )
    return count_bits(marks)


@formula
def _take_marked(lists: Shortlists, like: Block, rows: Array, strips: Block) -> tuple[Block, Block, Block]:
    """Unmark the first row that waits. Returns its total and row, and the bits of the strips still marked."""
    strip = lowest_bit(strips)
    marks = lists.marks[strip]
    lists.marks[strip] = others = marks & (marks - 1)
    position = strip * width(like) + lowest_bit(marks)
    return lists.totals[position], rows[position], where(others == 0, strips & (strips - 1), strips)


@formula
def _pile_within(metric: Metric, lists: Shortlists, query: Block, like: Block, rows: Array) -> None:
    """Append the run's rows that are within the radius, or only count them once there is no room."""
    radius, limit = _worst(lists, query)[0], lists.limits[query]
    their_distances, their_rows = lists.distances[query], lists.rows[query]

    def take_strip(strip: Block, count: Block) -> Block:
        def take_row(_: Block, state: Block) -> Block:
            count, marks = state.each_row()
            position = strip * width(like) + lowest_bit(marks)
            distance = finish(metric, lists.totals[position])
            with when(count < their_rows.shape[0]):
                their_distances[count], their_rows[count] = distance, rows[position]
            return stack([where(distance <= radius, count + 1, count), marks & (marks - 1)])

        marks = bits(load(like, lists.totals, strip * width(like)) <= limit).astype(np.int64)
        return next(repeat(count_bits(marks), take_row, stack([count, marks])).each_row())

    lists.counts[query] = repeat((rows.shape[0] - 1) // width(like) + 1, take_strip, lists.counts[query])


@inline
def offer(metric: Metric, lists: Shortlists, query: int, least: Block, rows: np.ndarray) -> None:
    """Show a query the training rows of the run that was just noted. `least` is what `note` returned."""
    n_hopeful_lanes = count_bits(bits(least <= lists.limits[query]))
    if not n_hopeful_lanes:
        return
    count, k = lists.counts[query], lists.k
    if k == UNLIMITED:
        _pile_within(metric, lists, query, least, rows)
        return
    if n_hopeful_lanes > k + RANKING_PRICE:  # the best rows of k lanes are enough to rule out the others
        kth = finish(metric, _kth_least(least, k))
        lists.limits[query] = min(lists.limits[query], limit_for(metric, kth))

    strip = 0
    while strip * width(least) < len(rows):
        worst, worst_row = _worst(lists, query)
        n_waiting = marked_strips = 0
        while strip * width(least) < len(rows) and n_waiting < MOST_WAITING:
            n_marked = _mark(lists, query, least, strip, rows, worst_row)
            marked_strips |= min(n_marked, 1) << strip
            n_waiting, strip = n_waiting + n_marked, strip + 1
        for _ in range(n_waiting):
            its_total, row, marked_strips = _take_marked(lists, least, rows, marked_strips)
            distance = finish(metric, its_total)
            if not precedes(distance, row, worst, worst_row):
                lists.ties[query] = min(lists.ties[query], its_total)
            elif k <= MOST_KEPT_SORTED:
                _insert(lists.distances[query], lists.rows[query], min(count, k - 1), distance, row)
                count += 1
            else:
                lists.distances[query, count], lists.rows[query, count] = distance, row
                count += 1
                if count == k or count == 2 * k:
                    sort_line(lists.distances, lists.rows, query, count, k, False)
                    count = k
        lists.counts[query] = count
        lists.limits[query] = min(lists.limits[query], limit_for(metric, _worst(lists, query)[0]))
