"""Dot products of small integers packed into int32 lanes. Each is a `step` for the matrix tile."""

from typing import Any

import numpy as np

from fastml.kernels.processor import FEATURES, NAME
from fastml.kernels.vector.values import Block, builder, call, lanewise, llvm_type, shuffle

WORD = np.dtype(np.int32)

# Whether one instruction adds four byte products to each lane. Elsewhere bytes are no faster than pairs.
HAS_BYTE_DOT = {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(NAME) in FEATURES


def _add_products(left: Any, right: Any, total: Any, left_dtype: type, right_dtype: type) -> Any:
    """Widen, multiply and add neighbours: portable, and the pattern that LLVM turns into `pmaddwd`."""
    lanes = total.type.count
    a = Block(WORD, lanes, [[left]]).view(left_dtype).astype(WORD)
    b = Block(WORD, lanes, [[right]]).view(right_dtype).astype(WORD)
    products, group = (a * b).only, a.lanes // lanes
    sums, *others = (shuffle(products, products, range(first, a.lanes, group)) for first in range(group))
    for other in others:
        sums = builder().add(sums, other)
    return builder().add(total, sums)


def dot_bytes(signed: Any, unsigned: Block, total: Block) -> Block:
    """total + the dot product of each lane's four int8 with its four uint8."""

    def emit(left: Any, right: Any, partial: Any) -> Any:
        if not HAS_BYTE_DOT:
            return _add_products(left, right, partial, np.int8, np.uint8)
        as_bytes = llvm_type(np.dtype(np.int8), 4 * total.lanes)
        operands = builder().bitcast(right, as_bytes), builder().bitcast(left, as_bytes)
        return call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", partial.type, partial, *operands)

    return lanewise(emit, signed, unsigned, total)


def dot_pairs(left: Any, right: Block, total: Block) -> Block:
    """total + the dot product of each lane's two int16 with its two int16."""

    def emit(a: Any, b: Any, partial: Any) -> Any:
        return _add_products(a, b, partial, np.int16, np.int16)

    return lanewise(emit, left, right, total)
