"""Atomic counters, spinning, and the floating-point mode."""

import platform
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import BOOL, INDEX, Array, Block, builder, call, llvm_type, scalar, spread

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FLUSH_SUBNORMALS = 0x8040  # the flush-to-zero and denormals-are-zero bits of MXCSR


def _counter(counters: Array, index: Block) -> Any:
    return counters.checked(counters.address(index, llvm_type(INDEX)))


@formula
def acquire(counters: Array, index: Block) -> Block:
    """Read an int64 counter, and see all that was written before its `release`."""
    return scalar(INDEX, builder().load_atomic(_counter(counters, index), "acquire", 8))


@formula
def release(counters: Array, index: Block, value: Block) -> None:
    builder().store_atomic(spread(value, INDEX, 0).only, _counter(counters, index), "release", 8)


@formula
def advance_from(counters: Array, index: Block, value: Block) -> Block:
    """Add one to a counter if it holds `value`, and say whether it did."""
    address = _counter(counters, index)
    old = spread(value, INDEX, 0)
    outcome = builder().cmpxchg(address, old.only, (old + 1).only, "acq_rel", "acquire")
    return scalar(BOOL, builder().extract_value(outcome, 1))


@formula
def pause() -> None:
    if IS_X86:
        call("llvm.x86.sse2.pause", ir.VoidType())


@formula
def yield_core() -> None:
    call("SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32))


@formula
def set_float_mode(mode: Block) -> None:
    if IS_X86:
        call("llvm.x86.sse.ldmxcsr", ir.VoidType(), cgutils.alloca_once_value(builder(), mode.only))


@formula
def flush_subnormals() -> Block:
    """Treat subnormals as zero on this thread, since x86 crawls on them. Returns the mode to put back."""
    slot = cgutils.alloca_once_value(builder(), spread(0, np.dtype(np.uint32), 0).only)
    if IS_X86:
        call("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    mode = scalar(np.uint32, builder().load(slot))
    set_float_mode(mode | FLUSH_SUBNORMALS)
    return mode
