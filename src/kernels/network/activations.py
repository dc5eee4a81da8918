"""Hidden units: activations, their derivatives, and dropout."""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.elementary import sigmoid, tanh
from fastml.kernels.network.randomness import scramble
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    columns,
    load,
    maximum,
    span,
    store,
    when,
    where,
    width,
    zeros,
)


class Activation(NamedTuple):
    """Either max(z, slope·z), or an S-shaped curve that rises from `floor` to 1."""

    is_curved: Any = False
    slope: Any = 1.0
    floor: Any = 0.0


ACTIVATIONS = {
    "identity": Activation(),
    "relu": Activation(slope=0.0),
    "leaky_relu": Activation(slope=0.01),
    "logistic": Activation(is_curved=True),
    "tanh": Activation(is_curved=True, floor=-1.0),
}


class Dropout(NamedTuple):
    """Whether a unit is kept depends on `key` plus its row, and on its column, and on nothing else."""

    keep: Any
    key: Any


def rectify(z: Block, slope: Block) -> Block:
    return maximum(slope * z, z)


def bend(activation: Activation, units: Array) -> None:
    """Apply a curved activation in place. It is too long to unroll over a tile, and gains nothing there."""
    like = zeros(units)
    with when(activation.is_curved):
        for row in span(0, units.shape[0]):
            for column in span(0, units.shape[1], width(like)):
                store(units, (row, column), _curve(activation, load(like, units, (row, column))))


def _curve(activation: Activation, z: Block) -> Block:
    return branch(activation.floor == 0, lambda: sigmoid(z), lambda: tanh(z))


def times_derivative(activation: Activation, delta: Block, a: Block, keep: Block) -> Block:
    """delta·g′, from the output a = g / keep: g′ is a(1 − a) for the logistic and (1 + a)(1 − a) for tanh."""
    return branch(
        ~activation.is_curved,
        lambda: where(a > 0, delta, delta * activation.slope),
        lambda: delta * ((a * keep - activation.floor) * (1 - a * keep)),
    )


def drop(dropout: Dropout, first_column: Block, values: Array) -> None:
    """Zero the dropped units' outputs, or their deltas, and scale the others by 1 / keep."""
    like = zeros(values)
    with when(dropout.keep < 1):
        threshold = (dropout.keep * 2.0**32).astype(np.uint32)
        for row in span(0, values.shape[0]):
            row_key = scramble(dropout.key + row)
            for column in span(0, values.shape[1], width(like)):
                draws = scramble(scramble(columns(like) + (first_column + column)) ^ row_key)
                kept = load(like, values, (row, column)) * (1 / dropout.keep)
                store(values, (row, column), where(draws < threshold, kept, 0))
