"""Making blocks, lane-by-lane functions, and reductions. Every sum has one fixed order."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from fastml.kernels.processor import FEATURES, VECTOR_BYTES
from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import (
    BOOL,
    Block,
    builder,
    call,
    common_dtype,
    intrinsic,
    lanewise,
    llvm_type,
    scalar,
    shuffle,
    spread,
    stack,
    zip_parts,
)


@formula
def zeros(kind: Any, rows: int = 1, vectors: int = 1) -> Block:
    """A block of full vectors. `kind` is a dtype, or an array or block whose dtype to take."""
    dtype = np.dtype(kind if isinstance(kind, type | np.dtype) else kind.dtype)
    zero = spread(0, dtype, VECTOR_BYTES // dtype.itemsize)
    return replace(zero, grid=[[zero.only] * vectors] * rows)


@formula
def square_zeros(kind: Any) -> Block:
    """As many rows, of one vector each, as a vector has lanes."""
    return zeros(kind, zeros(kind).lanes)


@formula
def full(like: Block, value: Any) -> Block:
    """`value`, repeated to the shape and converted to the dtype of `like`."""
    return replace(like, grid=zip_parts(lambda _, part: part, [like, spread(value, like.dtype, like.lanes)]))


@formula
def width(block: Block) -> int:
    return block.vectors * block.lanes


@formula
def height(block: Block) -> int:
    return block.rows


@formula
def columns(like: Block) -> Block:
    """One row of int32 holding 0, 1, 2 and so on across the width of `like`."""
    dtype = np.dtype(np.int32)
    numbers = np.arange(width(like)).reshape(like.vectors, like.lanes).tolist()
    return Block(dtype, like.lanes, [[llvm_type(dtype, like.lanes)(run) for run in numbers]])


@formula
def fma(a: Any, b: Any, c: Any) -> Block:
    """a·b + c, with a single rounding where the processor has the instruction."""
    return intrinsic("fmuladd", a, b, c)


@formula
def sqrt(x: Block) -> Block:
    return intrinsic("sqrt", x)


@formula
def quick_sqrt(x: Block) -> Block:
    """Within a unit in the last place for finite x, and clear of the slow divider where it can be."""
    if x.dtype != np.float32 or x.lanes != 16 or "avx512f" not in FEATURES:
        return sqrt(x)
    x, every_lane = maximum(np.finfo(np.float32).tiny, x), ir.IntType(16)(-1)
    inverse = lanewise(
        lambda part: call("llvm.x86.avx512.rsqrt14.ps.512", part.type, part, part, every_lane), x
    )
    root = x * inverse
    return fma(fma(-root, root, x), 0.5 * inverse, root)  # one step of Newton's method


@formula
def where(mask: Block, chosen: Any, otherwise: Any) -> Block:
    dtype = common_dtype([chosen, otherwise])
    lanes = max(getattr(operand, "lanes", 0) for operand in (mask, chosen, otherwise))
    operands = [mask, spread(chosen, dtype, lanes), spread(otherwise, dtype, lanes)]
    return Block(dtype, lanes, zip_parts(builder().select, operands))


@formula
def minimum(a: Any, b: Any) -> Block:
    """Gives `b` where either is NaN."""
    return where(a < b, a, b)


@formula
def maximum(a: Any, b: Any) -> Block:
    """Gives `b` where either is NaN."""
    return where(a > b, a, b)


def _pairwise(combine: Callable, blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    half = len(blocks) // 2
    return combine(_pairwise(combine, blocks[:half]), _pairwise(combine, blocks[half:]))


def _reduce(combine: Callable, block: Block) -> Block:
    vector = _pairwise(combine, [replace(block, grid=[[part]]) for part in block.parts])
    while vector.lanes > 1:
        half, part = vector.lanes // 2, vector.only
        halves = [shuffle(part, part, range(start, start + half)) for start in (0, half)]
        vector = combine(*(Block(block.dtype, half, [[picked]]) for picked in halves))
    return scalar(block.dtype, builder().extract_element(vector.only, ir.IntType(32)(0)))


@formula
def total(block: Block) -> Block:
    return _reduce(operator.add, block)


@formula
def lowest(block: Block) -> Block:
    return _reduce(minimum, block)


@formula
def highest(block: Block) -> Block:
    return _reduce(maximum, block)


@formula
def add_rows(block: Block) -> Block:
    """The sum of the rows, as one row."""
    return _pairwise(operator.add, list(block.each_row()))


def _swap_corners(upper: Block, lower: Block, span: int) -> tuple[Block, Block]:
    """Seen as a 2 × 2 matrix of runs of `span` lanes, transpose every such matrix along the two rows."""
    lanes = upper.lanes
    first = [lane + (lanes - span if lane & span else 0) for lane in range(lanes)]
    second = [pick + span for pick in first]
    return (
        lanewise(lambda a, b: shuffle(a, b, first), upper, lower),
        lanewise(lambda a, b: shuffle(a, b, second), upper, lower),
    )


@formula
def transpose(square: Block) -> Block:
    rows = list(square.each_row())
    for span in (1 << level for level in range(square.lanes.bit_length() - 1)):
        for r in range(square.lanes):
            if not r & span:
                rows[r], rows[r + span] = _swap_corners(rows[r], rows[r + span], span)
    return stack(rows)


@formula
def row_totals(square: Block) -> Block:
    """One vector whose lane r is the sum of row r: a transpose that adds as it goes."""
    rows, span = list(square.each_row()), 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows, span = [operator.add(*_swap_corners(*pair, span)) for pair in pairs], 2 * span
    return rows[0]


@formula
def bits(mask: Block) -> Block:
    """A one-row mask, at most 64 lanes wide, as a uint64 with the first lane lowest."""
    packed = (builder().bitcast(part, ir.IntType(mask.lanes)) for part in mask.parts)
    words = (scalar(np.uint64, builder().zext(word, ir.IntType(64))) for word in packed)
    return reduce(operator.or_, (word << (v * mask.lanes) for v, word in enumerate(words)))


@formula
def any_true(mask: Block) -> Block:
    return bits(_pairwise(operator.or_, [Block(BOOL, mask.lanes, [[part]]) for part in mask.parts])) != 0


@formula
def lowest_bit(word: Block) -> Block:
    """The position of the lowest set bit of a non-zero 64-bit word."""
    return scalar(np.int64, call("llvm.cttz.i64", ir.IntType(64), word.only, ir.IntType(1)(1)))
