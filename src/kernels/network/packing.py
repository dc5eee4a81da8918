"""Copies a layer between the arrays that users see and its panels."""

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.layout import each_panel, layer_at
from fastml.kernels.vector import (
    Array,
    Block,
    formula,
    load,
    load_clipped,
    minimum,
    span,
    store,
    store_clipped,
    when,
    width,
    zeros,
)

ROWS_AT_ONCE = 8  # so that both forms are read and written in runs


@kernel
def copy_layer(
    layers: np.ndarray, number: int, packed: np.ndarray, coefs: np.ndarray, biases: np.ndarray, packs: bool
) -> None:
    """Into `packed`, with zeros for the padding, if it `packs`; else out of it."""
    _copy_layer(layers, number, packed, coefs, biases, packs)


@formula
def _copy_layer(
    layers: Array, number: Block, packed: Array, coefs: Array, biases: Array, packs: Block
) -> None:
    layer, like = layer_at(layers, number), zeros(packed)

    def copy_row(panel_row: Array, first_column: Block, array: Array, *row: Block) -> None:
        for column in span(0, panel_row.shape[0], width(like)):
            place = (*row, first_column + column)
            with when(packs):
                store(panel_row, column, load_clipped(like, array, place))
            with when(~packs):
                store_clipped(array, place, load(like, panel_row, column))

    for panel in each_panel(layer):
        copy_row(panel.of(packed)[0], panel.column, biases)
    for first in span(1, layer.panel_rows, ROWS_AT_ONCE):
        for panel in each_panel(layer):
            for row in span(first, minimum(first + ROWS_AT_ONCE, layer.panel_rows)):
                copy_row(panel.of(packed)[row], panel.column, coefs, row - 1)
