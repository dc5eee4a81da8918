"""Back-propagation of the deltas, for a few dozen rows at a time."""

from fastml.kernels.network.activations import Dropout, drop, times_derivative
from fastml.kernels.network.layout import Network, deltas_of, each_panel, each_tile, layer_at, outputs_of
from fastml.kernels.network.products import Operands, paired
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, load, minimum, span, store


def backward(
    network: Network, units: Array, deltas: Array, turned: Array, operands: Operands, dropout: Dropout
) -> None:
    """δˡ = δˡ⁺¹ (Wˡ)ᵀ ⊙ g′(aˡ), down to the first hidden layer. `turned` is room for one panel of (Wˡ)ᵀ."""
    n_layers = network.layers.shape[0]
    for descent in span(1, n_layers):
        upper, lower = (layer_at(network.layers, n_layers - descent - below) for below in (0, 1))
        above = paired(deltas_of(upper, deltas)[:, : upper.outputs], 1, operands.left)
        outputs, result = outputs_of(lower, units), deltas_of(lower, deltas)

        for panel in each_panel(lower):
            stop = minimum(panel.column + panel.width, upper.inputs)
            for source in each_panel(upper):
                weights = source.of(network.weights)[1:][panel.column : stop]
                copy_transposed(weights, turned[source.column :][: source.width, : panel.width])
            right = paired(turned[: upper.outputs, : panel.width], 0, operands.right)
            for zero, row in each_tile(units.shape[0], panel.width, units):
                product, at = operands.multiply(zero, above, right, row), (row, panel.column)
                a = load(zero, outputs, at)
                store(result, at, times_derivative(network.activation, product, a, dropout.keep))
        drop(dropout, lower.delta, result)
