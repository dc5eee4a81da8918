"""The kernel that gives a network's outputs and losses."""

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.network.forward import each_sheet, forward, gather
from fastml.kernels.network.layout import Network
from fastml.kernels.network.outputs import Examples, compare
from fastml.kernels.network.products import Operands
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, formula, store_clipped, when
from fastml.kernels.vector.machine import flush_subnormals, set_float_mode


@kernel
def evaluate(
    network: Network,
    examples: Examples,
    rows: np.ndarray,
    units: np.ndarray,
    space: np.ndarray,
    outputs: np.ndarray,
    losses: np.ndarray,
) -> bool:
    """Write the outputs for those rows and, unless `losses` is empty, their weighted losses.

    Works on as many rows at a time as `units` has. Returns whether every cell read was finite.
    """
    caller_mode, flaws = flush_subnormals(), 0.0
    for start in range(0, rows.shape[0], units.shape[0]):
        own = slice(start, start + units.shape[0])
        flaws += gather(examples.X, rows[own], network, units)
        _evaluate_slice(network, examples, rows[own], units, space, outputs[own], losses[own])
    set_float_mode(caller_mode)
    return flaws == 0


@formula
def _evaluate_slice(
    network: Network,
    examples: Examples,
    rows: Array,
    units: Array,
    space: Array,
    outputs: Array,
    losses: Array,
) -> None:
    units = units[: rows.shape[0]]
    forward(network, examples.X, rows, units, Operands(None, None), None)
    for some, sheet in each_sheet(network, units, space):
        copy_transposed(sheet.outputs, outputs[some])
        with when(losses.shape[0] > 0):
            store_clipped(losses[some], 0, compare(network.link, examples, rows[some], sheet))
