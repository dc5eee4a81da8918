"""The screened scan: integer dot products rule out most rows, and only the survivors are measured."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.bound import FLOOR, HANDICAP, PANEL_ROWS, SCALE, Screen, scores, tighten
from fastml.kernels.neighbors.metrics import Buffer, Metric, measure
from fastml.kernels.neighbors.scan import fetch, gather
from fastml.kernels.neighbors.shortlist import LANES, Shortlists, clear, note, offer
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import lane_count, multiply, zero_tile
from fastml.kernels.vector import (
    Array,
    Block,
    any_true,
    bits,
    branch,
    formula,
    load_column,
    lowest_bit,
    maximum,
    minimum,
    span,
    stack,
    when,
    zeros,
)
from fastml.kernels.vector.integer import HAS_BYTE_DOT, dot_bytes, dot_pairs

TILE_WIDTH = TILE_VECTORS * lane_count(np.int32)
BATCH = 8  # survivors measured together, one a lane; a power of two
BATCH_VECTORS = BATCH // LANES
SURVIVOR_PRICE = 8  # about how many rows the plain scan measures in the time of one survivor
GAVE_UP = np.inf  # as a floor, which no row passes
# Every row survives until a list is full, so the first panel is sifted a few rows at a time, given as bits.
FIRST_WINDOWS = np.array([0xFF, 0xFF00, 0xFFFF0000, ~0xFFFFFFFF])
WHOLE_PANEL = ~0


class Sieves(NamedTuple):
    """A block of queries on its way through the screen."""

    points: Buffer  # (queries, columns)
    words: Buffer  # their codes, as int32
    figures: Buffer
    terms: Buffer  # (queries, SCALE | ALLOWANCE | FLOOR) float32
    survivors: Buffer  # (queries, BATCH), waiting to be measured
    counts: Buffer  # all survivors so far
    masks: Buffer  # (TILE_ROWS,) the survivors of one tile, as bits
    gathered: Buffer  # (padded columns, BATCH)


@formula
def _sift(screen: Screen, sieves: Sieves, panel: Block, column: Block, first: Block, window: Block) -> Block:
    """Test a tile of rows for a tile of queries. Fills `masks`, and returns a bit for each that is not 0."""
    words = sieves.words[:, : screen.panels.shape[1]]  # without the padding
    operands = zero_tile(np.int32), words, screen.panels[panel], first, column
    by_bytes, by_pairs = (partial(multiply, *operands, step) for step in (dot_bytes, dot_pairs))
    if HAS_BYTE_DOT:  # the usual codes come first, since LLVM keeps its registers for that arm
        dots = branch(screen.offset != 0, by_bytes, by_pairs)
    else:
        dots = branch(screen.offset == 0, by_pairs, by_bytes)
    tile = scores(dots.astype(np.float32), screen.terms[panel], column, sieves.terms, first)
    floors = load_column(tile, sieves.terms.T[FLOOR], first)

    no_bits = first * 0  # a run-time integer, as `branch` needs

    def note_survivors() -> Block:
        query_bits = no_bits
        for r, passed in enumerate((tile > floors).each_row()):
            sieves.masks[r] = mask = bits(passed).astype(np.int64) & (window >> column)
            query_bits |= ((mask != 0) & (first + r < words.shape[0])).astype(np.int64) << r
        return query_bits

    best = stack([reduce(maximum, row.each_vector()) for row in tile.each_row()])
    return branch(~any_true(best > floors), lambda: no_bits, note_survivors)


@formula
def _fetch_share(screen: Screen, panel: Block, first: Block, n_queries: Block) -> None:
    """Prefetch one tile's share of a panel, so that reading it overlaps the work on the panel before."""
    n_words = screen.panels.shape[1]
    share = n_words * TILE_ROWS // n_queries + 1
    start = first // TILE_ROWS * share
    for word in span(start, minimum(start + share, n_words)):
        fetch(screen.panels[panel, word, :PANEL_ROWS])
    with when(first == 0):
        for term in (SCALE, HANDICAP):
            fetch(screen.terms[panel, term, :PANEL_ROWS])


@formula
def _tighten(metric: Metric, screen: Screen, sieves: Sieves, lists: Shortlists, query: Block) -> None:
    tighten(metric, screen, sieves.figures[query], lists.limits[query], sieves.terms[query])


@formula
def _add_survivor(X: Array, sieves: Sieves, query: Block, row: Block) -> Block:
    """Start fetching the row, and put it in the query's batch. Returns whether that is now full."""
    count = sieves.counts[query]
    fetch(X[row])
    sieves.survivors[query, count & (BATCH - 1)] = row
    sieves.counts[query] = count + 1
    return ((count + 1) & (BATCH - 1)) == 0


@formula
def _note_batch(metric: Metric, sieves: Sieves, lists: Shortlists, query: Block, count: Block) -> Block:
    like = zeros(np.float64, 1, BATCH_VECTORS)
    return note(lists, like, count, lambda _: measure(metric, like, sieves.gathered, 0, sieves.points[query]))


@inline
def _measure_batch(metric: Metric, X: np.ndarray, sieves: Sieves, lists: Shortlists, query: int) -> None:
    n_waiting = (sieves.counts[query] - 1) % BATCH + 1
    rows = sieves.survivors[query, :n_waiting]
    gather(X, rows, sieves.gathered)
    offer(metric, lists, query, _note_batch(metric, sieves, lists, query, n_waiting), rows)


@kernel
def screened_scan(
    metric: Metric, X: np.ndarray, screen: Screen, sieves: Sieves, lists: Shortlists, patience: int
) -> int:
    """Offer each query its survivors. Returns how many queries gave up, leaving their lists unfinished.

    One gives up when its survivors, beyond the first `patience`, have cost more than a plain scan would have.
    """
    n_queries, n_panels, n_given_up = len(sieves.points), len(screen.panels), 0
    for query in range(n_queries):
        clear(metric, lists, query)
        _tighten(metric, screen, sieves, lists, query)
        sieves.counts[query] = 0

    n_repeats = len(FIRST_WINDOWS) - 1
    for visit in range(n_repeats + n_panels):
        n_seen = max(0, visit - n_repeats)
        panel, next_panel = n_seen * screen.step % n_panels, (n_seen + 1) * screen.step % n_panels
        window = WHOLE_PANEL if n_seen else FIRST_WINDOWS[visit]
        most_survivors = patience + n_seen * PANEL_ROWS // SURVIVOR_PRICE
        for first in range(0, n_queries, TILE_ROWS):
            _fetch_share(screen, next_panel, first, n_queries)
            for column in range(0, PANEL_ROWS, TILE_WIDTH):
                query_bits = _sift(screen, sieves, panel, column, first, window)
                while query_bits:
                    query, row_bits = first + lowest_bit(query_bits), sieves.masks[lowest_bit(query_bits)]
                    query_bits &= query_bits - 1
                    while row_bits:
                        row = panel * PANEL_ROWS + column + lowest_bit(row_bits)
                        row_bits &= row_bits - 1
                        if not _add_survivor(X, sieves, query, row):
                            continue
                        if sieves.counts[query] > most_survivors:
                            sieves.terms[query, FLOOR] = GAVE_UP
                            n_given_up += 1
                            break
                        _measure_batch(metric, X, sieves, lists, query)
                        _tighten(metric, screen, sieves, lists, query)
        if n_given_up == n_queries:
            break

    for query in range(n_queries):
        if sieves.counts[query] % BATCH:
            _measure_batch(metric, X, sieves, lists, query)
    return n_given_up
