"""Between a network's weights as users see them and as the kernels lay them out."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastml.kernels.network.activations import ACTIVATIONS
from fastml.kernels.network.layout import Network, lay_out, spaced
from fastml.kernels.network.outputs import LINKS
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import aligned_zeros, lane_count, round_up


class Weights(NamedTuple):
    """A value for each weight and bias: the weights themselves, a gradient, or an optimiser's moment."""

    coefs: list[np.ndarray]
    intercepts: list[np.ndarray]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.coefs[0]), *map(len, self.intercepts))

    def are_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.coefs + self.intercepts)

    def largest(self) -> float:
        return max(float(np.abs(array).max()) for array in self.coefs + self.intercepts)


class Model(NamedTuple):
    weights: Weights
    activation: str
    link: str

    @property
    def loss_factor(self) -> float:
        """scikit-learn reports the squared error as a mean over the outputs, though it descends their sum."""
        return 1 / len(self.weights.intercepts[-1]) if self.link == "identity" else 1


def require_shapes(found: list[tuple], sizes: tuple[int, ...], source: str) -> None:
    """`found` has the shapes of the coefs, then of the intercepts. `source` names them."""
    wanted = [*pairwise(sizes), *((size,) for size in sizes[1:])]
    if found != wanted:
        raise ValueError(f"{source} have shapes {found}, but layers of {sizes} units call for {wanted}.")


class Layout:
    """The shapes of one network's arrays in the kernels."""

    def __init__(self, sizes: tuple[int, ...], dtype: np.dtype, sparse_input: bool) -> None:
        self.sizes, self.dtype = sizes, dtype
        self.layers = lay_out(sizes, dtype, sparse_input)
        self.table = np.array(self.layers)
        self.panels = list(self._panels())
        last = self.layers[-1]
        n_rows = self.panels[-1][1] + last.panel_rows
        self.weights_shape = (n_rows, max(layer.panel_width for layer in self.layers))
        self.unit_columns = spaced(last.target + last.padded_outputs, dtype)
        self.delta_columns = spaced(last.delta + last.padded_outputs, dtype)
        self.sheet_shape = (3 * last.padded_outputs + 1, lane_count(dtype))
        self.later_products = sum(layer.inputs * layer.padded_outputs for layer in self.layers[1:])

    def _panels(self) -> Iterator[tuple[int, int, slice]]:
        """Each panel's layer, its row of biases among the weights, and its outputs."""
        for number, layer in enumerate(self.layers):
            for position, column in enumerate(range(0, layer.outputs, layer.panel_width)):
                outputs = slice(column, min(column + layer.panel_width, layer.outputs))
                yield number, layer.first_row + position * layer.panel_rows, outputs

    def products_per_row(self, cells_per_row: float) -> float:
        """Multiplications in one row's forward pass."""
        return cells_per_row * self.layers[0].padded_outputs + self.later_products

    def pack(self, weights: Weights | None) -> np.ndarray:
        """None packs as zeros."""
        packed = aligned_zeros(self.weights_shape, self.dtype)
        if weights is not None:
            for number, row, outputs in self.panels:
                coefs = weights.coefs[number][:, outputs]
                packed[row, : coefs.shape[1]] = weights.intercepts[number][outputs]
                packed[row + 1 : row + 1 + len(coefs), : coefs.shape[1]] = coefs
        return packed

    def unpack(self, packed: np.ndarray) -> Weights:
        weights = Weights(
            [np.empty((layer.inputs, layer.outputs), self.dtype) for layer in self.layers],
            [np.empty(layer.outputs, self.dtype) for layer in self.layers],
        )
        for number, row, outputs in self.panels:
            coefs = weights.coefs[number][:, outputs]
            weights.intercepts[number][outputs] = packed[row, : coefs.shape[1]]
            coefs[:] = packed[row + 1 : row + 1 + len(coefs), : coefs.shape[1]]
        return weights

    def network(self, model: Model) -> Network:
        return Network(self.table, self.pack(model.weights), ACTIVATIONS[model.activation], LINKS[model.link])

    def units(self, n_rows: int) -> np.ndarray:
        units = aligned_zeros((round_up(n_rows, TILE_ROWS), self.unit_columns), self.dtype)
        for layer in self.layers:
            units[:, layer.source] = 1
        return units


layout_for = lru_cache(maxsize=16)(Layout)
