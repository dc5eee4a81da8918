"""The screen's test, which every row within a query's limit passes:

    row scale · (query scale · dot + allowance) − handicap > floor

`dot` is the product of the two codes. The handicap belongs to the row; the allowance and the floor belong to
the query, and tighten as its list improves. docs/neighbors.md has the proof, in the same names.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.neighbors.codes import Figures
from fastml.kernels.neighbors.metrics import Buffer, Cosine, Euclidean
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, Block, fma, formula, load_column, load_row, sqrt, where

PANEL_ROWS = 64  # a multiple of every processor's tile, so that a fitted model can move between them
SCALE, HANDICAP = 0, 1  # a row's terms
ALLOWANCE, FLOOR = 1, 2  # a query's terms, after its SCALE
MOST_REACH = 2.0**50  # beyond this, float32 could overflow
FLOAT32_MARGIN = 2.0**-20  # twice what the test's roundings can lose, relative to its operands
ROUNDING_MARGIN = 2.0**-22  # four times what one rounding to float32 can lose
UNDERFLOW_MARGIN = 2.0**-120  # well above the least normal float32


class Screen(NamedTuple):
    """The coded training rows."""

    panels: Buffer  # (panels, words, PANEL_ROWS) int32, each word four bytes or two int16
    terms: Buffer  # (panels, SCALE | HANDICAP, PANEL_ROWS) float32
    offset: Any  # added to each byte to make it unsigned; 0 for int16
    unit: float
    error_ratio: float  # no row's error is more than this many times its scale
    length_ratio: float  # nor is its length, nor its code's length times the scale
    usual_length: float
    step: int  # from one panel to the next that is visited


@formula
def rounded_down(value: Any) -> Any:
    """Far enough below `value` to stay below it when both are rounded to float32."""
    return value - ROUNDING_MARGIN * abs(value) - UNDERFLOW_MARGIN


@kernel
def pack(words: np.ndarray, figures: np.ndarray, panels: np.ndarray, terms: np.ndarray) -> tuple:
    """Lay out coded rows as panels, with their terms. Returns their error ratio and length ratio."""
    error_ratio = most_squared_code = 0.0
    for panel in range(len(panels)):
        first = panel * PANEL_ROWS
        copy_transposed(words[first : first + PANEL_ROWS], panels[panel])
        for position in range(PANEL_ROWS):
            if first + position >= len(words):
                terms[panel, HANDICAP, position] = np.inf  # padding never passes
                continue
            scale, error, _, squared_code, _ = figures[first + position]
            if error == np.inf:
                terms[panel, HANDICAP, position] = -np.inf  # a row too far out to code always does
                continue
            terms[panel, SCALE, position] = scale
            terms[panel, HANDICAP, position] = rounded_down((scale**2 * squared_code - error**2) / 2)
            error_ratio = max(error_ratio, error / scale)
            most_squared_code = max(most_squared_code, squared_code)
    return error_ratio, np.sqrt(most_squared_code) + error_ratio


@formula
def tighten(metric: Euclidean | Cosine, screen: Screen, figures: Array, limit: Block, terms: Array) -> None:
    """Set a query's terms from its figures and its limit."""
    query = Figures(*(figures[column] for column in range(len(Figures._fields))))
    squared_radius = metric.squared_radius(limit) * screen.unit * screen.unit * (1 + metric.rounding())
    reach = sqrt(squared_radius) + query.error

    # The query's own error is paid for in proportion to the reach, or to the row's length: take the shorter.
    is_far = reach > screen.usual_length
    allowance = reach * screen.error_ratio + where(is_far, query.error * screen.length_ratio, 0)
    squared_length = where(is_far, query.squared_length, query.scale * query.scale * query.squared_code)
    floor = (squared_length * (1 - metric.rounding()) - where(is_far, squared_radius, reach * reach)) / 2

    excess = query.scale * screen.offset * query.code_sum  # what unsigned bytes add to each dot product
    largest_product = query.scale * screen.length_ratio * sqrt(query.squared_code) + abs(excess)
    allowance += FLOAT32_MARGIN * (largest_product + allowance) - excess

    is_bounded = reach < MOST_REACH
    terms[SCALE] = query.scale
    terms[ALLOWANCE] = where(is_bounded, allowance, 0)
    terms[FLOOR] = where(is_bounded, rounded_down(floor), -np.inf)


def scores(dots: Block, row_terms: Array, column: Block, query_terms: Array, first: Block) -> Block:
    """The left side of the test, for a tile of queries from `first` and of rows from `column`."""
    row_scales = load_row(dots, row_terms[SCALE], column)
    handicaps = load_row(dots, row_terms[HANDICAP], column)
    query_scales = load_column(dots, query_terms.T[SCALE], first)
    allowances = load_column(dots, query_terms.T[ALLOWANCE], first)
    return fma(fma(dots, query_scales, allowances), row_scales, -handicaps)
