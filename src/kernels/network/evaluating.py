"""The kernel that gives a network's outputs and losses.

It reads the weights where the user sees them and packs each panel as it comes to it, so a call has nothing
to set up, and no copy can go stale.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.activations import Activation
from fastml.kernels.network.forward import PanelWeights, each_sheet, forward_layer, gather
from fastml.kernels.network.layout import Panel, Slice, layer_at
from fastml.kernels.network.outputs import Examples, compare
from fastml.kernels.network.products import Operands
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    formula,
    load_clipped,
    span,
    store,
    store_clipped,
    when,
    width,
    zeros,
)
from fastml.kernels.vector.machine import flush_subnormals, set_float_mode


class FittedNetwork(NamedTuple):
    layers: Any
    coefs: Any  # a tuple of matrices in C order; entries beyond the layers are not read
    intercepts: Any
    activation: Activation
    link: Any


class Room(NamedTuple):
    """Work space, which need not be cleared."""

    units: Any
    sheet: Any
    panel: Any


@kernel
def evaluate(
    network: FittedNetwork,
    examples: Examples,
    rows: np.ndarray,
    room: Room,
    outputs: np.ndarray,
    losses: np.ndarray,
) -> bool:
    """Write the outputs for those rows and, unless `losses` is empty, their weighted losses.

    Works on as many rows at a time as there are units for. Returns whether every cell read was finite.
    """
    caller_mode, flaws, slice_rows = flush_subnormals(), 0.0, room.units.shape[0]
    for start in range(0, rows.shape[0], slice_rows):
        own = slice(start, start + slice_rows)
        flaws += gather(examples.X, rows[own], network.layers, room.units)
        for number in range(network.layers.shape[0]):
            coefs, intercepts = network.coefs[number], network.intercepts[number]
            _run_layer(network, number, coefs, intercepts, examples.X, rows[own], room)
        _finish(network, examples, rows[own], room, outputs[own], losses[own])
    set_float_mode(caller_mode)
    return flaws == 0


@formula
def _run_layer(
    network: FittedNetwork, number: Block, coefs: Array, intercepts: Array, X: Any, rows: Array, room: Room
) -> None:
    layer, part, like = (
        layer_at(network.layers, number),
        Slice(X, rows, room.units[: rows.shape[0]]),
        zeros(room.panel),
    )

    def weights_of(panel: Panel, n_rows: Block) -> PanelWeights:
        weights = PanelWeights(intercepts[panel.column :], coefs[:, panel.column :], room.panel[:n_rows])
        for column in span(0, panel.width, width(like)):
            store(room.panel, (0, column), load_clipped(like, weights.biases, column))
        for row in span(1, n_rows):
            for column in span(0, panel.width, width(like)):
                store(room.panel, (row, column), load_clipped(like, weights.coefs[row - 1], column))
        return weights

    for row in span(0, rows.shape[0]):
        room.units[row, layer.source] = 1
    is_hidden = network.layers.shape[0] - 1 > number
    forward_layer(layer, network.activation, is_hidden, weights_of, part, Operands(None, None))


@formula
def _finish(
    network: FittedNetwork, examples: Examples, rows: Array, room: Room, outputs: Array, losses: Array
) -> None:
    for some, sheet in each_sheet(network.layers, network.link, room.units[: rows.shape[0]], room.sheet):
        copy_transposed(sheet.outputs, outputs[some])
        with when(losses.shape[0] > 0):
            store_clipped(losses[some], 0, compare(network.link, examples, rows[some], sheet))
