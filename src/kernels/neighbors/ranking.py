"""The ranked scan: Euclidean distances in float32 put the rows in order, and only the first few are measured.

Lanes hold a *group* of queries, so the rows are read where they lie, and sorting takes no branches. A *key*
is a float32 total whose lowest bits give way to the row's place in its run. docs/neighbors.md has the proof.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.neighbors.metrics import Euclidean
from fastml.kernels.neighbors.scan import gather
from fastml.kernels.neighbors.shortlist import LANES
from fastml.kernels.neighbors.sorting import in_order, merged, precedes
from fastml.kernels.tile import CACHE_LINE_BYTES, lane_count, multiply
from fastml.kernels.vector import (
    Array,
    Block,
    any_true,
    branch,
    columns,
    fma,
    formula,
    full,
    load,
    minimum,
    prefetch,
    repeat,
    span,
    sqrt,
    stack,
    store,
    when,
    where,
    zeros,
)

GROUP = lane_count(np.float32)
TILE = 8  # rows whose keys are sorted together
RUN = 1 << 12  # rows that keys can tell apart
NO_KEY = (1 << 31) - 1
SPARE_KEYS = 3  # at least so many beyond k, so that a few ties with the k-th do no harm
ROUNDING = 2.0**-23  # twice what float32 loses in one step
LEAST_TOTAL, MOST_TOTAL = 2.0**-100, 2.0**120  # well clear of float32's underflow and overflow
GAVE_UP = -1  # as a query's first row
STRETCH = 64  # columns that are measured at a time, so that they stay in the nearest cache
MOST_COLUMNS = 1 << 14  # beyond this, the buffers would take many MB
MOST_KEPT_CELLS = 1 << 18  # of a table whose float32 copy is kept from one group to the next
TILES_AHEAD = 4  # that are prefetched


class Buffers(NamedTuple):
    """Each line has a value for each query of the group."""

    keys: Array  # the run's least, ascending
    places: Array  # those of one tile's rows in their run, in two lines' room
    ceilings: Array  # one line: no row with a greater key can enter
    slack: Array  # one line: what rounding the query, and a row as long, may add to a distance
    members: Array  # one line: 0, 1, 2 and so on
    distances: Array  # (k + 1): the lists, with room for a newcomer
    rows: Array
    points: Array  # (columns): the queries
    rounded: Array  # the same in float32
    gathered: Array  # (STRETCH): some columns of a row for each query
    tiles: Array  # (tiles, columns, TILE): rows in float32; all of them if there is room, or else one tile


def scratch_for(X: np.ndarray, k: int) -> np.ndarray:
    """Enough bytes for `Buffers`, with their padding."""
    n_rows, n_columns = X.shape
    is_kept = X.itemsize > 4 and n_rows <= RUN and n_rows * n_columns <= MOST_KEPT_CELLS
    query_bytes = 12 * n_columns + 20 * k + 8 * STRETCH + 256
    return np.empty(GROUP * query_bytes + 4 * n_columns * (is_kept * n_rows + TILE), np.uint8)


def _carve(room: tuple) -> Buffers:
    """From one array, since a small search would notice the time taken to make and pass several."""
    memory, n_columns, k = room

    def lines(count: Block | int, kind: type) -> Array:
        nonlocal memory
        size = np.dtype(kind).itemsize
        buffer = replace(memory, dtype=np.dtype(kind), shape=(count, GROUP), strides=(GROUP * size, size))
        memory = memory[count * GROUP * size :]
        return buffer

    return Buffers(
        keys=lines((k + SPARE_KEYS + TILE - 1) // TILE * TILE, np.int32),
        places=lines(2, np.int32),
        ceilings=lines(1, np.int32),
        slack=lines(1, np.float64),
        members=lines(1, np.int64),
        distances=lines(k + 1, np.float64),
        rows=lines(k + 1, np.int64),
        points=lines((n_columns + LANES - 1) // LANES * LANES, np.float64),
        rounded=lines(n_columns, np.float32),
        gathered=lines(STRETCH, np.float64),
        tiles=replace(
            memory,
            dtype=np.dtype(np.float32),
            shape=(memory.shape[0] // (4 * TILE * n_columns), n_columns, TILE),
            strides=(4 * TILE * n_columns, 4 * TILE, 4),
        ),
    )


def _line(buffer: Array, line: Block | int = 0) -> Block:
    """In 64-bit lanes."""
    like = zeros(np.float64 if buffer.dtype.kind == "f" else np.int64, 1, GROUP // LANES)
    return load(like, buffer, (line, 0))


@formula
def _open_group(room: tuple, queries: Array) -> None:
    own, like = _carve(room), zeros(np.float64, 1, GROUP // LANES)
    store(own.members, (0, 0), columns(like))
    gather(queries, own.members[0, : queries.shape[0]], own.points)

    def round_column(column: Block, squares: Block) -> Block:
        values = _line(own.points, column)
        store(own.rounded, (column, 0), values)
        return fma(values, values, squares)

    store(own.slack, (0, 0), 2 * ROUNDING * sqrt(repeat(queries.shape[1], round_column, like)))
    store(own.ceilings, (0, 0), full(zeros(np.int32), NO_KEY - 1))


def _as_float32(tile: Array, copy: Array, is_copied: Block) -> Array:
    """The tile itself, or else a view of its copy."""
    if tile.dtype == np.float32:
        return tile
    like, n_columns = zeros(np.float64, 1, TILE // LANES), tile.shape[1]

    def by_lines(lines: Array) -> None:
        for line in span(0, n_columns):
            store(copy, (line, 0), load(like, lines, (line, 0)))

    def by_cells() -> None:
        for column in span(0, n_columns):
            for row in range(TILE):
                copy[column, row] = tile[row, column]

    if isinstance(tile.strides[1], int):  # compiling for C order, where all the cells are adjacent
        with when(~is_copied):
            by_lines(replace(tile, strides=(TILE * tile.strides[1], tile.strides[1])))
        return replace(copy, shape=tile.shape, strides=(4 * n_columns, 4))
    with when(~is_copied):
        branch(tile.strides[0] == tile.dtype.itemsize, lambda: by_lines(tile.T), by_cells)
    return copy.T


def _add_square(x: Block, q: Block, total: Block) -> Block:
    return fma(q - x, q - x, total)


@formula
def _rank(room: tuple, X: Array, start: Block, is_repeat: Block) -> None:
    """Keep the least keys of a run of rows, of those within the ceilings."""
    own, like = _carve(room), zeros(np.int32)
    n_keys, is_kept = own.keys.shape[0], X.shape[0] <= minimum(own.tiles.shape[0] * TILE, RUN)
    for place in span(0, n_keys):
        store(own.keys, (place, 0), load(like, own.ceilings, (0, 0)) + 1)

    def merge_at(step: Block, newcomers: Block) -> Block:
        held = load(newcomers, own.keys, (step * TILE, 0))
        keys = merged(list(held.each_row()), list(newcomers.each_row()))
        store(own.keys, (step * TILE, 0), stack(keys[:TILE]))
        return stack(keys[TILE:])

    def fetch_ahead(column: Block) -> None:
        prefetch(X, (row + TILES_AHEAD * TILE, column * TILE if isinstance(X.strides[1], int) else column))

    for first in span(0, minimum(X.shape[0] - start, RUN), TILE):
        row = minimum(start + first, X.shape[0] - TILE)  # a last tile goes back over rows already seen
        places = columns(zeros(np.int64, 1, TILE // LANES)) + (row - start)
        store(own.places, (0, 0), where(places < first, NO_KEY, places))
        copy = own.tiles[where(is_kept, first // TILE, 0)]
        tile = _as_float32(X[row : row + TILE], copy, is_kept & is_repeat)
        totals = multiply(zeros(np.float32, TILE), tile, own.rounded, 0, 0, _add_square, True, fetch_ahead)
        keys = [
            total & (NO_KEY + 1 - RUN) | own.places[0, r]
            for r, total in enumerate(totals.view(np.int32).each_row())
        ]
        with when(any_true(reduce(minimum, keys) < load(like, own.keys, (n_keys - 1, 0)))):
            last = minimum(first, n_keys - TILE) // TILE  # the rest are still empty
            merge_at(last, repeat(last, merge_at, stack(in_order(keys))))


@formula
def _any_hopeful(room: tuple, place: Block) -> Block:
    own = _carve(room)
    last = own.keys.shape[0] - 1
    return (place <= last) & any_true(_line(own.keys, minimum(place, last)) <= _line(own.ceilings))


@formula
def _measure(room: tuple, X: Array, start: Block, place: Block, end: Block) -> None:
    """Put the rows whose keys are at `place` at the `end` of the lists, with their true distances."""
    own, metric = _carve(room), Euclidean(X.shape[1])
    keys = _line(own.keys, place)
    is_hopeful = keys <= _line(own.ceilings)
    store(own.rows, (end, 0), start + where(is_hopeful, keys & (RUN - 1), 0))

    def add_stretch(stretch: Block, sums: Block) -> Block:
        first = stretch * STRETCH
        some = X[:, first : minimum(first + STRETCH, X.shape[1])]
        gather(some, own.rows[end], own.gathered)

        def add_column(column: Block, sums: Block) -> Block:
            return metric.add(sums, _line(own.gathered, column), _line(own.points, first + column), column)

        return repeat(some.shape[1], add_column, sums)

    total = repeat((X.shape[1] + STRETCH - 1) // STRETCH, add_stretch, zeros(np.float64, 1, GROUP // LANES))
    distances = minimum(metric.finish(total), np.inf)  # NaN would not sort
    store(own.distances, (end, 0), where(is_hopeful, distances, np.inf))


@formula
def _exchange(room: tuple, place: Block) -> Block:
    """Swap the entries at `place` with those before them that they precede. Returns whether any moved."""
    own = _carve(room)
    later, earlier = ([_line(own.distances, at), _line(own.rows, at)] for at in (place, place - 1))
    moves = precedes(*later, *earlier)
    with when(any_true(moves)):
        for buffer, second, first in zip([own.distances, own.rows], later, earlier, strict=True):
            store(buffer, (place - 1, 0), stack([where(moves, second, first), where(moves, first, second)]))
    return any_true(moves)


@formula
def _tighten(room: tuple) -> None:
    """Lower the ceilings to the greatest key of a row as near as the k-th."""
    own, (_, n_columns, k) = _carve(room), room
    reach = _line(own.distances, k - 1) + _line(own.slack)
    total = reach * reach * (1 + (n_columns + 8) * ROUNDING) + LEAST_TOTAL
    key = total.astype(np.float32).view(np.int32).astype(np.int64) | (RUN - 1)
    store(own.ceilings, (0, 0), minimum(where(total < MOST_TOTAL, key, NO_KEY), _line(own.ceilings)))


@formula
def _close_run(room: tuple) -> Block:
    """A query gives up if even its last key was hopeful, as others may be. Returns whether any goes on."""
    own = _carve(room)
    ceilings = _line(own.ceilings)
    ceilings = where(_line(own.keys, own.keys.shape[0] - 1) <= ceilings, GAVE_UP, ceilings)
    store(own.ceilings, (0, 0), ceilings)
    return any_true(ceilings != GAVE_UP)


@formula
def _close_group(room: tuple, distances: Array, rows: Array) -> Block:
    own, k = _carve(room), room[2]

    def unload(query: Block, n_given_up: Block) -> Block:
        for place in span(0, k):
            distances[query, place], rows[query, place] = own.distances[place, query], own.rows[place, query]
        gave_up = (own.ceilings[0, query] == GAVE_UP) | (own.distances[k - 1, query] == np.inf)
        rows[query, 0] = where(gave_up, GAVE_UP, own.rows[0, query])
        return n_given_up + gave_up.astype(np.int64)

    return repeat(rows.shape[0], unload, k * 0)


@kernel
def ranked_scan(
    X: np.ndarray, queries: np.ndarray, k: int, distances: np.ndarray, rows: np.ndarray, scratch: np.ndarray
) -> int:
    """Write each query's k nearest rows. Returns how many gave up, as any that is not finite does.

    X has at least k rows and a whole tile. `distances` and `rows` are (queries, k or more).
    """
    room = scratch[-np.int64(scratch.ctypes.data) % CACHE_LINE_BYTES :], X.shape[1], k
    n_given_up = 0
    for first in range(0, len(queries), GROUP):
        group, count = slice(first, min(first + GROUP, len(queries))), 0
        _open_group(room, queries[group])
        for start in range(0, len(X), RUN):
            _rank(room, X, start, first > 0)
            place = 0
            while _any_hopeful(room, place):
                end = min(count, k)
                _measure(room, X, start, place, end)
                while end and _exchange(room, end):
                    end -= 1
                place, count = place + 1, count + 1
                if count >= k:
                    _tighten(room)
            if not _close_run(room):
                break
        n_given_up += _close_group(room, distances[group], rows[group])
    return n_given_up
