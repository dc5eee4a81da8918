"""The matrix tile, which every dense product is made of, and the buffers and copies that feed it."""

import ctypes
import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.processor import TILE_ROWS, TILE_VECTORS, VECTOR_BYTES
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    formula,
    load_clipped,
    load_row,
    minimum,
    repeat,
    span,
    square_zeros,
    stack,
    store_clipped,
    transpose,
    width,
    zeros,
)

CACHE_LINE_BYTES = 64


@formula
def zero_tile(kind: Any, vectors: int = TILE_VECTORS) -> Block:
    return zeros(kind, TILE_ROWS, vectors)


@formula
def multiply(
    tile: Block,
    left: Array,
    right: Array,
    row: Any,
    column: Any,
    step: Callable = fma,
    is_padded: bool = False,
    meanwhile: Callable | None = None,
) -> Block:
    """tile + left[row : row + height] @ right[:, column : column + width], left in registers for the caller.

    `left` may have any strides; unless it `is_padded`, rows past its end repeat its last. `right` has
    adjacent columns, padded to the tile's width. `step(a, b, total)` adds one product.
    `meanwhile(k)` runs at each step of the sum, to prefetch what the next tiles will need.
    """
    left_rows = [
        left[row + r if is_padded else minimum(row + r, left.shape[0] - 1)] for r in range(tile.rows)
    ]

    def add_products(k: Block, sums: Block) -> Block:
        if meanwhile is not None:
            meanwhile(k)
        right_row = load_row(tile, right, (k, column))
        pairs = zip(left_rows, sums.each_row(), strict=True)
        return stack([step(left_row[k], right_row, partial) for left_row, partial in pairs])

    return repeat(left.shape[1], add_products, tile)


@formula
def copy_transposed(source: Array, target: Array) -> None:
    """target = source.T, converted to its dtype, with zeros where it is the larger. Columns are adjacent."""
    like = square_zeros(target)
    for row in span(0, target.shape[1], width(like)):
        for column in span(0, target.shape[0], width(like)):
            store_clipped(target, (column, row), transpose(load_clipped(like, source, (row, column))))


@kernel
def transpose_into(source: np.ndarray, target: np.ndarray) -> None:
    """`copy_transposed`, for Python to call."""
    copy_transposed(source, target)


def lane_count(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def aligned_buffers(dtype: np.dtype, *shapes: tuple[int, int]) -> list[np.ndarray]:
    """Uncleared matrices from one allocation, each on a vector boundary if all rows are whole vectors."""
    sizes = [rows * columns * dtype.itemsize for rows, columns in shapes]
    memory = np.empty(sum(sizes) + CACHE_LINE_BYTES, np.uint8)
    starts = accumulate(sizes, initial=_first_line(memory))
    return [
        np.ndarray(shape, dtype, memory.data, start) for shape, start in zip(shapes, starts, strict=False)
    ]


def _first_line(memory: np.ndarray) -> int:
    return -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % CACHE_LINE_BYTES


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, since a vector that straddles two costs two loads."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory.data, _first_line(memory))
