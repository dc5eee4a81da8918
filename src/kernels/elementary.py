"""exp, log and their relatives on blocks, to within a few units in the last place. NaN stays NaN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml.kernels.vector import Block, fma, formula, maximum, minimum, where

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469057e-4


def _polynomial(x: Block, coefficients: Sequence[float]) -> Block:
    """Σ coefficients[i]·xⁱ, by Horner's rule."""
    value: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = fma(value, x, coefficient)
    return value


def _integer_dtype(x: Block) -> np.dtype:
    return np.dtype(f"i{x.dtype.itemsize}")


def _exp_parts(x: Block) -> tuple[Block, Block]:
    """Return 2ᵏ and eʳ − 1, where x = k·ln 2 + r and |r| ≤ ln 2 / 2."""
    info = np.finfo(x.dtype)
    bias = info.maxexp - 1
    x = minimum((bias + 1) * math.log(2), maximum(-bias * math.log(2), x))  # where 2ᵏ is ∞ and 0
    # Adding this rounds to an integer, and leaves that integer, biased, in the lowest bits.
    rounder = 1.5 * 2.0**info.nmant + bias
    rounded = fma(x, 1 / math.log(2), rounder)
    k = rounded - rounder
    r = fma(k, -LN2_LOW, fma(k, -LN2_HIGH, x))
    taylor = [1 / math.factorial(n) for n in range(2, 8 if x.dtype == np.float32 else 14)]
    return (rounded.view(_integer_dtype(x)) << info.nmant).view(x.dtype), fma(
        r * r, _polynomial(r, taylor), r
    )


@formula
def exp(x: Block) -> Block:
    """Results at the very ends of the dtype's range become 0 and infinity."""
    scale, fraction = _exp_parts(x)
    return scale * (fraction + 1)


@formula
def expm1(x: Block) -> Block:
    """eˣ − 1, for x below the point where eˣ overflows."""
    scale, fraction = _exp_parts(x)
    return fma(scale, fraction, scale - 1)


def _log_of_ratio(s: Block) -> Block:
    """log((1 + s) / (1 − s)) = 2(s + s³/3 + s⁵/5 + …), for |s| ≤ 3 − 2√2."""
    series = [2 / (2 * n + 1) for n in range(5 if s.dtype == np.float32 else 10)]
    return s * _polynomial(s * s, series)


@formula
def log(x: Block) -> Block:
    """For positive, normal x."""
    integer, mantissa_bits = _integer_dtype(x), np.finfo(x.dtype).nmant
    root_half = int(x.dtype.type(math.sqrt(0.5)).view(integer))
    exponent = (x.view(integer) - root_half) >> mantissa_bits
    mantissa = (x.view(integer) - (exponent << mantissa_bits)).view(x.dtype)  # in [√½, √2)
    k = exponent.astype(np.int32).astype(x.dtype)
    return fma(k, math.log(2), _log_of_ratio((mantissa - 1) / (mantissa + 1))) + (x - x)


@formula
def log1p(x: Block) -> Block:
    """log(1 + x), for x in [0, 1]."""
    large = x > math.sqrt(2) - 1  # there, take out a factor of 2
    s = where(large, x - 1, x) / where(large, x + 3, x + 2)
    logarithm = _log_of_ratio(s)
    return where(large, logarithm + math.log(2), logarithm)


@formula
def sigmoid(z: Block) -> Block:
    """1 / (1 + e⁻ᶻ)."""
    small = exp(-abs(z))
    return where(z < 0, small, 1) / (1 + small)


@formula
def logistic_loss(z: Block, y: Block) -> Block:
    """−y·log g(z) − (1 − y)·log(1 − g(z)), with g the sigmoid. LLVM shares the exp with `sigmoid(z)`."""
    return fma(-y, z, maximum(0, z)) + log1p(exp(-abs(z)))


@formula
def tanh(x: Block) -> Block:
    shrunk = expm1(-2 * abs(x))
    magnitude = -shrunk / (shrunk + 2)
    return where(x < 0, -magnitude, magnitude)
