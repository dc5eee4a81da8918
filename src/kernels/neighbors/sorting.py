"""Sorting long lists of neighbours, by distance and then by row."""

import numpy as np

from fastml.kernels.compiling import routine
from fastml.kernels.vector import Array, Block, formula, maximum, minimum, repeat, span, stack, where

SPARE_LINES = 3
SHORT_RUN = 12  # left to insertion


@formula
def precedes(distance: Block, row: Block, other_distance: Block, other_row: Block) -> Block:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@formula
def _extent(keys: Array) -> tuple[Block, Block]:
    def widen(place: Block, ends: Block) -> Block:
        low, high = ends.each_row()
        return stack([minimum(keys[place], low), maximum(keys[place], high)])

    low, high = repeat(keys.shape[0], widen, stack([keys[0]] * 2)).each_row()
    return low.astype(np.float64), high.astype(np.float64)


@formula
def _deal(distances: Array, rows: Array, line: Block, start: Block, stop: Block) -> None:
    """Deal a run into one bucket for each entry, evenly over its distances or, if they all tie, its rows."""
    spare, size = rows.shape[0] - SPARE_LINES, stop - start
    own_distances, own_rows = distances[line, start:stop], rows[line, start:stop]
    old_distances, old_rows, places, run_ends = (
        distances[spare],
        rows[spare],
        rows[spare + 1],
        rows[spare + 2],
    )
    (least, most), (first_row, last_row) = _extent(own_distances), _extent(own_rows)
    all_tie = least == most
    low, extent = where(all_tie, first_row, least), where(all_tie, last_row - first_row, most - least)

    def bucket(entry: Block) -> Block:
        key = where(all_tie, old_rows[entry].astype(np.float64), old_distances[entry])
        return ((key - low) / extent * (size - 1)).astype(np.int64)

    def open_bucket(number: Block, place: Block) -> Block:
        end = place + places[number]
        places[number], run_ends[place] = place, end  # an empty bucket's end is overwritten by the next one's
        return end

    for entry in span(0, size):
        old_distances[entry], old_rows[entry], places[entry] = own_distances[entry], own_rows[entry], 0
    for entry in span(0, size):
        places[bucket(entry)] += 1
    repeat(size, open_bucket, start)
    for entry in span(0, size):
        number = bucket(entry)
        place = places[number]
        distances[line, place], rows[line, place], places[number] = (
            old_distances[entry],
            old_rows[entry],
            place + 1,
        )


@routine
def sort_line(distances: np.ndarray, rows: np.ndarray, line: int, count: int, wanted: int) -> None:
    """Put in order the `wanted` least of a line's first `count` entries. The last SPARE_LINES are scratch."""
    run_ends, start = rows[-1], 0
    run_ends[0] = count
    while start < min(wanted, count):
        if run_ends[start] - start > SHORT_RUN:
            _deal(distances, rows, line, start, run_ends[start])
        else:
            start = run_ends[start]
    own_distances, own_rows = distances[line], rows[line]
    for entry in range(1, start):
        distance, row, place = own_distances[entry], own_rows[entry], entry
        while place and precedes(distance, row, own_distances[place - 1], own_rows[place - 1]):
            own_distances[place], own_rows[place] = own_distances[place - 1], own_rows[place - 1]
            place -= 1
        own_distances[place], own_rows[place] = distance, row
