"""Points of the unit sphere from their latitudes and longitudes, with the same bits on every processor."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.vector import Block, formula, where

ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the lowest bits
MOST_RADIANS = 1e8  # up to here, whole quarter turns times QUARTER_HIGH or QUARTER_MIDDLE are exact

# π/2 in three parts. The cosine of the float nearest to it is what that float falls short by.
QUARTER_HIGH = float(np.float32(math.pi / 2))
QUARTER_MIDDLE = float(np.float32(math.pi / 2 - QUARTER_HIGH))
QUARTER_LOW = math.pi / 2 - QUARTER_HIGH - QUARTER_MIDDLE + math.cos(math.pi / 2)

# The Taylor series after their first terms, by descending powers of the angle's square.
COSINE_SERIES = [(-1) ** n / math.factorial(2 * n) for n in range(8, 0, -1)]
SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1)]


def _series(square: Block, coefficients: Sequence[Any]) -> Block:
    """By Horner's rule, unfused."""
    return reduce(lambda value, coefficient: value * square + coefficient, coefficients) * square


def _cosine_and_sine(angle: Block) -> tuple[Block, Block]:
    rounded = angle * (2 / math.pi) + ROUNDER
    quarters, quadrant = rounded - ROUNDER, rounded.view(np.int64)
    rest = angle - quarters * QUARTER_HIGH - quarters * QUARTER_MIDDLE - quarters * QUARTER_LOW
    square = rest * rest
    cosine, sine = 1 + _series(square, COSINE_SERIES), rest + rest * _series(square, SINE_SERIES)
    is_odd, is_opposite = (quadrant & 1) != 0, (quadrant & 2) != 0
    cosine, sine = where(is_odd, -sine, cosine), where(is_odd, cosine, sine)
    return where(is_opposite, -cosine, cosine), where(is_opposite, -sine, sine)


@formula
def on_sphere(latitude: Block, longitude: Block) -> tuple[Block, Block, Block]:
    (across, up), (x, y) = _cosine_and_sine(latitude), _cosine_and_sine(longitude)
    return across * x, across * y, up


@kernel
def locate(angles: np.ndarray, points: np.ndarray) -> None:
    """Write the three coordinates of each pair of float64 angles."""
    for row in range(len(points)):
        points[row, 0], points[row, 1], points[row, 2] = on_sphere(angles[row, 0], angles[row, 1])
