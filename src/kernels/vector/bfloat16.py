"""Products of bfloat16 numbers, which travel two to a 32-bit lane."""

import numpy as np
from llvmlite import ir

from fastml.kernels.processor import FEATURES, NAME
from fastml.kernels.vector.values import Block, builder, call, spread, zip_parts

HAS_BFLOAT16 = NAME == "avx512" and "avx512bf16" in FEATURES


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_Bfloat(), 32)


def pair(first: Block, second: Block) -> Block:
    """Round two float32 blocks to bfloat16, halves away from zero, and pack them lane by lane."""
    low, high = (block.view(np.uint32) + 0x8000 for block in (first, second))
    return ((low >> 16) | (high & 0xFFFF0000)).view(np.float32)


def add_pair_products(a: Block, b: Block, total: Block) -> Block:
    """total + a₁b₁ + a₂b₂ in float32, for lanes made by `pair`."""

    def emit(sums: ir.Value, *factors: ir.Value) -> ir.Value:
        pairs = (builder().bitcast(factor, _PAIRS) for factor in factors)
        return call("llvm.x86.avx512bf16.dpbf16ps.512", sums.type, sums, *pairs)

    return Block(total.dtype, total.lanes, zip_parts(emit, [total, spread(a, b.dtype, b.lanes), b]))
