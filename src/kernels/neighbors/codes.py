"""Points as small integers: x ≈ scale · code, with a scale for each point and a measured error.

docs/neighbors.md proves the bound that these figures give, in the same names.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.neighbors.metrics import Buffer, Cosine, Metric
from fastml.kernels.neighbors.shortlist import LANES
from fastml.kernels.neighbors.sphere import ROUNDER
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    formula,
    highest,
    load,
    load_clipped,
    maximum,
    minimum,
    repeat,
    sqrt,
    stack,
    store,
    total,
    where,
    zeros,
)

LONGEST_CODE = 2.0**15  # keeps the dot product of two codes within int32
LEAST_SCALE, MOST_SCALE = 2.0**-30, 2.0**30  # keep the screen's float32 from underflow and overflow
LEAST_PRECISE_LENGTH = 2.0**-450  # below this, the squares that make up a length may underflow
ERROR_MARGIN = 2.0**-20  # of the scale; more than float64 loses in centring a point and measuring its error


class Frame(NamedTuple):
    """Points are coded as (x − centre) · unit, which changes all distances by the same factor."""

    centre: Buffer  # padded with zeros to whole vectors
    unit: float  # a power of two


class Figures(NamedTuple):
    """The columns of the table that `encode` writes."""

    scale: Any
    error: Any  # at least ‖x − scale · code‖; infinite for a point too far out to code
    squared_length: Any  # ‖x‖²
    squared_code: Any  # ‖code‖²
    code_sum: Any


def _normaliser(x: Array, n_vectors: Block) -> tuple[Block, Block]:
    """1 / ‖x‖, or 0 for a zero vector, and whether that is precise."""
    like = zeros(np.float64)

    def add_squares(vector: Block, squares: Block) -> Block:
        values = load_clipped(like, x, vector * LANES)
        return fma(values, values, squares)

    length = sqrt(total(repeat(n_vectors, add_squares, like)))
    return where(length > 0, 1 / length, 0), (length == 0) | (length > LEAST_PRECISE_LENGTH)


@formula
def _encode_point(metric: Metric, frame: Frame, x: Array, offset: Block, code: Array, figures: Array) -> None:
    """One pass finds the scale, and a second writes the code and measures what it misses."""
    like, n_vectors = zeros(np.float64), frame.centre.shape[0] // LANES
    shrink, is_precise = _normaliser(x, n_vectors) if isinstance(metric, Cosine) else (1.0, True)

    def framed(vector: Block) -> Block:
        values = load_clipped(like, x, vector * LANES) * shrink
        return (values - load(like, frame.centre, vector * LANES)) * frame.unit

    def add_size(vector: Block, sizes: Block) -> Block:
        largest, squares = sizes.each_row()
        values = framed(vector)
        return stack([maximum(abs(values), largest), fma(values, values, squares)])

    largest, squares = repeat(n_vectors, add_size, stack([like] * 2)).each_row()
    squared_length = total(squares)
    to_fit_cells = highest(largest) * (1 / np.iinfo(code.dtype).max)
    needed = maximum(to_fit_cells, sqrt(squared_length) * (1 / LONGEST_CODE))
    is_codable = (needed <= MOST_SCALE) & is_precise
    scale = minimum(maximum(needed, LEAST_SCALE), MOST_SCALE).astype(np.float32).astype(np.float64)
    inverse = 1 / scale

    def write_code(vector: Block, sums: Block) -> Block:
        errors, squares, plain = sums.each_row()
        values = where(is_codable, framed(vector), 0)
        whole = fma(values, inverse, ROUNDER) - ROUNDER
        store(code, vector * LANES, whole.astype(np.int32) + offset)
        miss = fma(whole, -scale, values)
        return stack([fma(miss, miss, errors), fma(whole, whole, squares), plain + whole])

    errors, squared_code, code_sum = map(total, repeat(n_vectors, write_code, stack([like] * 3)).each_row())
    error = where(is_codable, sqrt(errors) * (1 + metric.rounding()) + ERROR_MARGIN * scale, np.inf)
    for column, figure in enumerate(Figures(scale, error, squared_length, squared_code, code_sum)):
        figures[column] = figure


@kernel
def encode(
    metric: Metric, frame: Frame, X: np.ndarray, offset: int, codes: np.ndarray, figures: np.ndarray
) -> None:
    """Write each row's int8 or int16 code plus `offset`, as wide as the centre, and its `Figures`."""
    for row in range(len(X)):
        _encode_point(metric, frame, X[row], offset, codes[row], figures[row])
