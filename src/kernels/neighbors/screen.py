"""The screened scan: integer dot products rule out most rows, and only the survivors are measured.

A row survives if scale·(query scale·dot + allowance) − handicap > floor. docs/neighbors.md proves that
every row within a query's limit does.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.neighbors.codes import Figures
from fastml.kernels.neighbors.metrics import Buffer, Metric, measure
from fastml.kernels.neighbors.scan import fetch, gather
from fastml.kernels.neighbors.shortlist import LANES, Shortlists, clear, offer
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS
from fastml.kernels.tile import copy_transposed, lane_count, multiply, zero_tile
from fastml.kernels.vector import (
    Block,
    any_true,
    bits,
    branch,
    fma,
    formula,
    load_column,
    load_row,
    lowest_bit,
    maximum,
    minimum,
    span,
    sqrt,
    stack,
    when,
    where,
    zeros,
)
from fastml.kernels.vector.integer import dot_bytes, dot_pairs

PANEL_ROWS = 64  # a multiple of every processor's tile, so that a fitted model can move between them
TILE_WIDTH = TILE_VECTORS * lane_count(np.int32)
BATCH = 8  # survivors measured together, one a lane
BATCH_VECTORS = BATCH // LANES
MOST_REACH = 2.0**50
GAVE_UP = np.inf  # as a floor


class Screen(NamedTuple):
    panels: Buffer  # (panels, words, PANEL_ROWS) int32, each word four bytes or two int16
    terms: Buffer  # (panels, scale | handicap, PANEL_ROWS) float32
    offset: Any  # added to each byte to make it unsigned; 0 for int16
    unit: float
    error_ratio: float  # no row's error is more than this many times its scale
    length_ratio: float  # nor its length, nor its code's times the scale
    usual_length: float
    step: int  # from one panel to the next


class Sieves(NamedTuple):
    """What a block of queries brings to the screen, and its scratch."""

    words: Buffer  # their codes, as int32
    figures: Buffer
    terms: Buffer  # (scale | allowance | floor, queries) float32
    survivors: Buffer  # (queries, BATCH), not yet measured
    counts: Buffer  # all survivors so far
    masks: Buffer  # (TILE_ROWS,) the survivors of one tile, as bits
    panel: Buffer  # (padded columns, BATCH)


@formula
def rounded_down(value: Any) -> Any:
    """Far enough below `value` to stay below it when both are rounded to float32."""
    return value - 2.0**-22 * abs(value) - 2.0**-120


@kernel
def pack(
    words: np.ndarray, figures: np.ndarray, panels: np.ndarray, terms: np.ndarray
) -> tuple[float, float]:
    """Lay out coded rows for the screen. Returns their greatest error and length, each over its scale."""
    error_ratio = squared_ratio = 0.0
    for panel in range(len(panels)):
        first = panel * PANEL_ROWS
        copy_transposed(words[first : first + PANEL_ROWS], panels[panel])
        for position in range(PANEL_ROWS):
            scale, handicap = 0.0, np.inf  # padding never survives
            if first + position < len(words):
                own_scale, error, _, squared_code, _ = figures[first + position]
                handicap = -np.inf  # a row too far out to code always does
                if error < np.inf:
                    scale = own_scale
                    handicap = rounded_down((scale * scale * squared_code - error * error) / 2)
                    error_ratio, squared_ratio = (
                        max(error_ratio, error / scale),
                        max(squared_ratio, squared_code),
                    )
            terms[panel, 0, position], terms[panel, 1, position] = scale, handicap
    return error_ratio, np.sqrt(squared_ratio) + error_ratio


@formula
def _tighten(metric: Any, screen: Screen, sieves: Sieves, query: Block, limit: Block) -> None:
    """Set a query's terms from its limit."""
    own = Figures(*(sieves.figures[query, column] for column in range(len(Figures._fields))))
    squared_reach = metric.squared_reach(limit) * screen.unit * screen.unit * (1 + metric.rounding())
    reach = sqrt(squared_reach) + own.error
    # The query's own error counts once for each unit of reach, or of the row's length: take the shorter.
    is_far = reach > screen.usual_length
    allowance = reach * screen.error_ratio + where(is_far, own.error * screen.length_ratio, 0)
    squared_length = where(is_far, own.squared_length, own.scale * own.scale * own.squared_code)
    floor = (squared_length * (1 - metric.rounding()) - where(is_far, squared_reach, reach * reach)) / 2

    excess = own.scale * screen.offset * own.code_sum  # what unsigned bytes add to each dot product
    largest_product = own.scale * screen.length_ratio * sqrt(own.squared_code) + abs(excess)
    allowance = allowance - excess + 2.0**-20 * (largest_product + allowance)
    is_bounded = reach < MOST_REACH
    sieves.terms[0, query] = own.scale
    sieves.terms[1, query] = where(is_bounded, allowance, 0)
    sieves.terms[2, query] = where(is_bounded, rounded_down(floor), -np.inf)


@formula
def _sift(screen: Screen, sieves: Sieves, panel: Block, column: Block, first: Block) -> Block:
    """Screen a tile of rows for a tile of queries. Returns a bit for each query that has survivors."""
    words = sieves.words[:, : screen.panels.shape[1]]  # without the padding
    operands = zero_tile(np.int32), words, screen.panels[panel], first, column
    dots = branch(
        screen.offset != 0, lambda: multiply(*operands, dot_bytes), lambda: multiply(*operands, dot_pairs)
    ).astype(np.float32)
    scales, handicaps = (load_row(dots, screen.terms[panel, term], column) for term in range(2))
    own_scales, allowances, floors = (load_column(dots, sieves.terms[term], first) for term in range(3))
    scores = fma(fma(dots, own_scales, allowances), scales, -handicaps)

    def note_survivors() -> Block:
        flags: Any = 0
        for r, passed in enumerate((scores > floors).each_row()):
            sieves.masks[r] = mask = bits(passed)
            flags |= ((mask != 0) & (first + r < sieves.words.shape[0])).astype(np.int64) << r
        return flags

    best = stack([reduce(maximum, row.each_vector()) for row in scores.each_row()])
    return branch(~any_true(best > floors), lambda: first * 0, note_survivors)


@formula
def _fetch_share(screen: Screen, panel: Block, first: Block, n_queries: Block) -> None:
    """Prefetch one tile's share of a panel, so that reading it overlaps the work on the panel before."""
    n_words = screen.panels.shape[1]
    share = n_words * TILE_ROWS // n_queries + 1
    start = first // TILE_ROWS * share
    for word in span(start, minimum(start + share, n_words)):
        fetch(screen.panels[panel, word, :PANEL_ROWS])
    with when(first == 0):
        for term in range(2):
            fetch(screen.terms[panel, term, :PANEL_ROWS])


@inline
def _measure_survivors(
    metric: Metric,
    X: np.ndarray,
    queries: np.ndarray,
    lists: Shortlists,
    sieves: Sieves,
    query: int,
    count: int,
) -> None:
    rows = sieves.survivors[query, :count]
    gather(X, rows, sieves.panel)
    totals = measure(metric, zeros(np.float64, 1, BATCH_VECTORS), sieves.panel, 0, queries[query])
    offer(metric, lists, query, totals, rows)


@kernel
def screened_scan(
    metric: Metric,
    X: np.ndarray,
    screen: Screen,
    queries: np.ndarray,
    lists: Shortlists,
    sieves: Sieves,
    patience: int,
) -> int:
    """Offer each query its survivors. Returns how many queries gave up, leaving their lists unfinished.

    One gives up when its survivors pass `patience` and an eighth of the rows seen.
    """
    for query in range(len(queries)):
        clear(metric, lists, query)
        _tighten(metric, screen, sieves, query, lists.limits[query])
        sieves.counts[query] = 0
    panel = n_given_up = 0
    for n_seen in range(len(screen.panels)):
        following = (panel + screen.step) % len(screen.panels)
        for first in range(0, len(queries), TILE_ROWS):
            _fetch_share(screen, following, first, len(queries))
            for column in range(0, PANEL_ROWS, TILE_WIDTH):
                flags = _sift(screen, sieves, panel, column, first)
                while flags:
                    query, mask = first + lowest_bit(flags), sieves.masks[lowest_bit(flags)]
                    flags &= flags - 1
                    while mask:
                        count = sieves.counts[query] = sieves.counts[query] + 1
                        row = panel * PANEL_ROWS + column + lowest_bit(mask)
                        sieves.survivors[query, (count - 1) % BATCH] = row
                        fetch(X[row])
                        mask &= mask - 1
                        if count % BATCH:
                            continue
                        if count > patience + n_seen * PANEL_ROWS // 8:
                            sieves.terms[2, query], n_given_up = GAVE_UP, n_given_up + 1
                            break
                        _measure_survivors(metric, X, queries, lists, sieves, query, BATCH)
                        _tighten(metric, screen, sieves, query, lists.limits[query])
        if n_given_up == len(queries):
            break
        panel = following
    for query in range(len(queries)):
        count = sieves.counts[query] % BATCH
        if count:
            _measure_survivors(metric, X, queries, lists, sieves, query, count)
    return n_given_up
