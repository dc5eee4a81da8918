"""Arithmetic to about 32 digits, on numbers held as the unrounded sum of two float64."""

from typing import Any

from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import Block, intrinsic

Doubled = tuple[Any, Any]  # the rounded value, and what rounding left out


@formula
def fused(a: Any, b: Any, c: Any) -> Block:
    """a·b + c, rounded once even where the processor has no such instruction."""
    return intrinsic("fma", a, b, c)


@formula
def exact_sum(a: Any, b: Any) -> Doubled:
    """Takes NumPy arrays too, as does `add`."""
    high = a + b
    taken = high - a
    return high, (a - (high - taken)) + (b - taken)


@formula
def add(a: Doubled, b: Doubled) -> Doubled:
    high, low = exact_sum(a[0], b[0])
    return exact_sum(high, low + (a[1] + b[1]))


@formula
def times(a: Doubled, b: Doubled) -> Doubled:
    high = a[0] * b[0]
    return high, fused(a[0], b[1], fused(a[1], b[0], fused(a[0], b[0], -high)))


@formula
def negated(a: Doubled) -> Doubled:
    return -a[0], -a[1]


@formula
def reciprocal(a: Doubled) -> Doubled:
    high = 1 / a[0]
    return high, (fused(-high, a[0], 1) - high * a[1]) * high
