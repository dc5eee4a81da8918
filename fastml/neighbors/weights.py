"""How much each neighbour counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.parameters import CALLABLE, NONE, one_of

Weights = str | Callable[[np.ndarray], Any] | None
WEIGHTS = one_of("uniform", "distance") | CALLABLE | NONE


def weigh(weights: Weights, distances: np.ndarray) -> np.ndarray:
    """Each neighbour's weight, shaped like `distances`, whose lines ascend."""
    if callable(weights) and len(distances):
        return _checked(weights(distances), distances.shape)
    return _inverses(distances) if weights == "distance" else np.ones(distances.shape)


def _inverses(distances: np.ndarray) -> np.ndarray:
    """In proportion to 1 / distance, except that neighbours at distance 0 share all the weight."""
    nearest = distances[:, :1]
    # A power of two near the least distance changes no share, and keeps the weights from overflowing.
    unit = np.ldexp(0.5, np.frexp(nearest)[1])
    weights = (distances == 0).astype(np.float64)
    return np.divide(unit, distances, out=weights, where=nearest > 0)


def _checked(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """What the user's function returned, as weights."""
    weights = np.ascontiguousarray(given, np.float64)
    if weights.shape != shape or not np.isfinite(weights).all():
        raise ValueError(f"The 'weights' function must return finite weights of the shape {shape}.")
    if not weights.any(axis=1).all():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this "
            "case if you are using a user-defined function."
        )
    return weights
