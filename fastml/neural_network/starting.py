"""The weights that training starts from."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastml.neural_network.packing import Weights, require_shapes


def random_weights(sizes: tuple[int, ...], activation: str, random: np.random.RandomState) -> Weights:
    """Glorot and Bengio's uniform draws, taken in scikit-learn's order so that a seed gives its start."""
    weights = Weights([], [])
    for inputs, outputs in pairwise(sizes):
        bound = np.sqrt((2 if activation == "logistic" else 6) / (inputs + outputs))
        drawn = random.uniform(-bound, bound, (inputs + 1, outputs))
        weights.coefs.append(drawn[:-1])
        weights.intercepts.append(drawn[-1])
    return weights


def checked_weights(
    coefs: Any, intercepts: Any, sizes: tuple[int, ...], dtype: np.dtype, source: str
) -> Weights:
    """The user's own weights, or an earlier fit's. `source` names them in errors."""
    weights = Weights(*([np.asarray(array, dtype) for array in arrays] for arrays in (coefs, intercepts)))
    require_shapes([array.shape for array in weights.coefs + weights.intercepts], sizes, source)
    return weights
