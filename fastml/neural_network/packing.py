"""Between a network's weights as users see them and as the kernels lay them out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from fastml.kernels.network.layout import lay_out, panel_at, spaced
from fastml.kernels.network.packing import copy_layer
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import aligned_buffers, aligned_zeros, lane_count, round_up

# Packed arrays to reuse, each beside a weak reference to what holds it, if anything does.
Spares = list[tuple[Callable[[], Any] | None, np.ndarray]]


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
        self.panels = [
            (number, panel_at(layer, position, min))
            for number, layer in enumerate(self.layers)
            for position in range(layer.n_panels)
        ]
        last = self.layers[-1]
        self.n_cells = last.first_cell + last.padded_outputs * last.panel_rows
        self.n_rows = last.first_row + last.n_panels * last.panel_rows
        self.panel_width = max(panel.width for _, panel in self.panels)
        self.unit_columns = spaced(last.target + last.padded_outputs, dtype)
        self.delta_columns = spaced(last.delta + last.padded_outputs, dtype)
        self.sheet_shape = (3 * last.padded_outputs + 1, lane_count(dtype))
        self.later_products = sum(layer.inputs * layer.padded_outputs for layer in self.layers[1:])

    def products_per_row(self, cells_per_row: float) -> float:
        """Multiplications in one row's forward pass."""
        return cells_per_row * self.layers[0].padded_outputs + self.later_products

    def blank(self, spare: Spares) -> np.ndarray:
        """An array laid out like the weights, not cleared: a spare one, if there is any."""
        with suppress(IndexError):  # a copy of the model, on another thread, has taken the last
            for _ in range(len(spare)):
                holder, array = spare.pop(0)
                if holder is None or holder() is None:
                    return array
                spare.append((holder, array))
        return aligned_buffers(self.dtype, (1, self.n_cells))[0][0]

    def pack(self, weights: Weights, packed: np.ndarray) -> np.ndarray:
        for number, arrays in enumerate(zip(*weights, strict=True)):
            coefs, biases = (np.ascontiguousarray(array, self.dtype) for array in arrays)
            copy_layer(self.table, number, packed, coefs, biases, True)
        return packed

    def unpack(self, packed: np.ndarray) -> Weights:
        weights = Weights([], [])
        for number, layer in enumerate(self.layers):
            weights.coefs.append(coefs := np.empty((layer.inputs, layer.outputs), self.dtype))
            weights.intercepts.append(biases := np.empty(layer.outputs, self.dtype))
            copy_layer(self.table, number, packed, coefs, biases, False)
        return weights

    def units(self, n_rows: int) -> np.ndarray:
        units = aligned_zeros((round_up(n_rows, TILE_ROWS), self.unit_columns), self.dtype)
        for layer in self.layers:
            units[:, layer.source] = 1
        return units


layout_for = lru_cache(maxsize=16)(Layout)


class PackedMoments(Sequence[Weights]):
    """Moments as a fit left them, for the next to copy. They are unpacked to be read or pickled.

    The next call takes its arrays from `spare`, since fresh memory would cost more than one batch does.
    """

    def __init__(self, layout: Layout, arrays: Sequence[np.ndarray], spare: Spares) -> None:
        self.layout, self.arrays, self.spare = layout, arrays, spare
        spare += [(ref(self), array) for array in arrays]

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, position: Any) -> Any:
        return self.layout.unpack(self.arrays[position])

    def __reduce__(self) -> tuple:
        return list, ([*self],)


def suit(moments: Sequence[Weights], sizes: tuple[int, ...]) -> bool:
    """Whether they are those of a network with these layers."""
    if isinstance(moments, PackedMoments):
        return moments.layout.sizes == sizes
    return all(moment.sizes == sizes for moment in moments)
