"""Sorting long lists of neighbours: runs are dealt into buckets until they are short enough for insertion."""

import numpy as np

from fastml.kernels.compiling import routine
from fastml.kernels.vector import Array, Block, formula, maximum, minimum, repeat, span, stack, where

# The last lines of the arrays being sorted are scratch, each for one purpose.
COPY, BUCKET_PLACES, RUN_ENDS = -1, -2, -3
SPARE_LINES = 3
SHORT_RUN = 12
LARGEST = np.finfo(np.float64).max


@formula
def precedes(distance: Block, row: Block, other_distance: Block, other_row: Block) -> Block:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


def merged(first: list[Block], second: list[Block]) -> list[Block]:
    """Two ascending lists as one, lane by lane: Batcher's network. Their length is a power of two."""
    if len(first) == 1:
        return [minimum(*first, *second), maximum(*first, *second)]
    evens, odds = merged(first[::2], second[::2]), merged(first[1::2], second[1::2])
    pairs = (merged([odd], [even]) for odd, even in zip(odds, evens[1:], strict=False))
    return [evens[0], *(key for pair in pairs for key in pair), odds[-1]]


def in_order(keys: list[Block]) -> list[Block]:
    half = len(keys) // 2
    return merged(in_order(keys[:half]), in_order(keys[half:])) if half else keys


def _key(value: Block) -> Block:
    return minimum(value.astype(np.float64), LARGEST)  # infinity would have no bucket


def _extent(values: Array) -> tuple[Block, Block]:
    def widen(place: Block, ends: Block) -> Block:
        low, high = ends.each_row()
        return stack([minimum(values[place], low), maximum(values[place], high)])

    low, high = repeat(values.shape[0], widen, stack([values[0]] * 2)).each_row()
    return _key(low), _key(high)


@formula
def _deal(distances: Array, rows: Array, line: Block, start: Block, stop: Block, by_row: Block) -> None:
    """Deal a run into one bucket for each entry, evenly over its distances or, if they all tie, its rows."""
    n_lines, size = rows.shape[0], stop - start
    run_distances, run_rows = distances[line, start:stop], rows[line, start:stop]
    copied_distances, copied_rows = distances[n_lines + COPY], rows[n_lines + COPY]
    places, run_ends = rows[n_lines + BUCKET_PLACES], rows[n_lines + RUN_ENDS]

    (least, most), (first_row, last_row) = _extent(run_distances), _extent(run_rows)
    by_row |= least == most
    low, high = where(by_row, first_row, least), where(by_row, last_row, most)

    def bucket(entry: Block) -> Block:
        key = where(by_row, _key(copied_rows[entry]), _key(copied_distances[entry]))
        return ((key - low) / (high - low) * (size - 1)).astype(np.int64)

    def open_bucket(number: Block, place: Block) -> Block:
        end = place + places[number]
        places[number] = place
        run_ends[place] = end  # an empty bucket's is overwritten by the next one's
        return end

    for entry in span(0, size):
        copied_distances[entry], copied_rows[entry] = run_distances[entry], run_rows[entry]
        places[entry] = 0
    for entry in span(0, size):
        places[bucket(entry)] += 1
    repeat(size, open_bucket, start)
    for entry in span(0, size):
        number = bucket(entry)
        place = places[number]
        distances[line, place], rows[line, place] = copied_distances[entry], copied_rows[entry]
        places[number] = place + 1


@routine
def sort_line(
    distances: np.ndarray, rows: np.ndarray, line: int, count: int, wanted: int, by_row: bool
) -> None:
    """Put in order the `wanted` least of a line's first `count` entries: by distance and row, or `by_row`."""
    run_ends, dealt = rows[RUN_ENDS], 0
    run_ends[0] = count
    while dealt < min(wanted, count):
        if run_ends[dealt] - dealt > SHORT_RUN:
            _deal(distances, rows, line, dealt, run_ends[dealt], by_row)
        else:
            dealt = run_ends[dealt]

    own_distances, own_rows = distances[line], rows[line]
    for entry in range(1, dealt):
        distance, row, place = own_distances[entry], own_rows[entry], entry
        while place:
            other_distance, other_row = own_distances[place - 1], own_rows[place - 1]
            if not (row < other_row if by_row else precedes(distance, row, other_distance, other_row)):
                break
            own_distances[place], own_rows[place] = other_distance, other_row
            place -= 1
        own_distances[place], own_rows[place] = distance, row
