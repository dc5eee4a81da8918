"""The units in which a histogram holds weights and y as whole numbers. See src/kernels/tree/totals.pxi."""

import math

import numpy as np

from fastml.kernels.tree.growth import SCALE_LIMITS
from fastml.tree.binned.segments import HIGH, LOW, MEAN, WEIGHT, Layout

UNIT_BITS, LARGEST_EXPONENT, AMOUNT_LIMIT, FINEST_AMOUNT = SCALE_LIMITS
MOST_COARSENING = 64  # a node may take its parent's scale, and so its histogram, if that loses no more


def finest_scale(layout: Layout, census: np.ndarray) -> np.ndarray:
    """The units that the exact grower would give this node."""
    weight, unit_weight = census[WEIGHT], 1.0
    if layout.is_weighted:
        unit_weight = math.ldexp(1, max(math.frexp(weight)[1] - UNIT_BITS, -LARGEST_EXPONENT))
    if not layout.is_number:
        return np.array([unit_weight, 1])
    origins = np.zeros(layout.n_slots) if layout.is_poisson else census[MEAN]
    reach = np.maximum(census[HIGH] - origins, origins - census[LOW]).max()
    return np.array(
        [unit_weight, max(reach / AMOUNT_LIMIT * (weight / unit_weight), FINEST_AMOUNT), *origins]
    )


def is_fine_enough(scale: np.ndarray, finest: np.ndarray) -> bool:
    of_weight, of_y = (float(scale[field]) / float(finest[field]) for field in range(2))
    return max(of_weight, of_weight * of_y) <= MOST_COARSENING
