"""The weights that training starts from."""

from itertools import pairwise
from typing import Any

import numpy as np

from fastml.neural_network.packing import Weights


def random_weights(sizes: tuple[int, ...], activation: str, random: np.random.RandomState) -> Weights:
    """Glorot and Bengio's uniform draws, taken in scikit-learn's order so that a seed gives its start."""
    weights = Weights([], [])
    for inputs, outputs in pairwise(sizes):
        bound = np.sqrt((2 if activation == "logistic" else 6) / (inputs + outputs))
        drawn = random.uniform(-bound, bound, (inputs + 1, outputs))
        weights.coefs.append(drawn[:-1])
        weights.intercepts.append(drawn[-1])
    return weights


def checked_weights(coefs: Any, intercepts: Any, sizes: tuple[int, ...], source: str) -> Weights:
    """The user's own weights, or an earlier fit's. `source` names them in errors."""
    if coefs is None or intercepts is None:
        raise ValueError("Pass coefs_init and intercepts_init together.")
    weights = Weights(*([np.asarray(array, float) for array in arrays] for arrays in (coefs, intercepts)))
    found = [[array.shape for array in arrays] for arrays in weights]
    wanted = [list(pairwise(sizes)), [(size,) for size in sizes[1:]]]
    if found != wanted:
        raise ValueError(
            f"{source} have shapes {found[0]} and {found[1]}, but X, hidden_layer_sizes and y "
            f"call for {wanted[0]} and {wanted[1]}."
        )
    if not weights.are_finite():
        raise ValueError(f"{source} contain NaN or infinity.")
    return weights
