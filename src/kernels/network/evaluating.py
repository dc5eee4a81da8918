"""The kernel that gives a fitted network's outputs, choices of class and losses.

Examples are taken a few dozen at a time, each in a column. A few examples, and sparse ones in the first
layer, go row by row instead, which skips the weights of every input that is zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.csr import SparseRows
from fastml.kernels.network.activations import Activation, bend
from fastml.kernels.network.fitted import FittedLayer, run_on_columns, run_on_row
from fastml.kernels.network.outputs import Examples, OutputSheet, apply_link, compare, likeliest, sheet_in
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import (
    Array,
    Block,
    fma,
    formula,
    load_clipped,
    minimum,
    repeat,
    span,
    store,
    store_clipped,
    total,
    when,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.machine import flush_subnormals, set_float_mode

FEW_ROWS = 3


class FittedNetwork(NamedTuple):
    n_layers: Any
    coefs: Any  # a tuple of matrices in C order; entries beyond the layers are not read
    intercepts: Any
    activation: Activation
    link: Any


class Room(NamedTuple):
    """Work space, which need not be cleared."""

    units: Any  # two matrices, which layers read and write in turn, with a column for each example
    rows: Any  # a row for each example
    nonzeros: Any  # of one of those rows
    positions: Any
    panel: Any
    sheet: Any


class Answers(NamedTuple):
    """Each has an entry for each example, or is empty if it is not wanted."""

    outputs: Any  # a spare first column gets one minus the single output
    choices: Any  # the likeliest class
    losses: Any


class Group(NamedTuple):
    """The rows of X that are in the room."""

    X: Any
    start: Any
    size: Any
    by_rows: Any  # the number of layers that take them row by row


@kernel
def evaluate(
    network: FittedNetwork, examples: Examples, rows: np.ndarray, room: Room, answers: Answers
) -> bool:
    """Returns False if a cell may not be finite. Only the losses need targets, and `rows` to find them."""
    caller_mode, flaws, X, n_rows = flush_subnormals(), 0.0, examples.X, _count_rows(examples.X)
    for start in range(0, n_rows, room.rows.shape[0]):
        count = minimum(room.rows.shape[0], n_rows - start)
        by_rows = network.n_layers if count <= FEW_ROWS else _count_sparse_layers(X)
        group = Group(X, start, count, by_rows)
        _fetch(group, room)
        for number in range(network.n_layers):
            coefs, intercepts = network.coefs[number], network.intercepts[number]
            flaws += _run_layer(network, number, coefs, intercepts, group, room)
        _answer(network, network.coefs[network.n_layers - 1].shape[1], examples, rows, group, room, answers)
    set_float_mode(caller_mode)
    return flaws == 0


@formula
def _count_rows(X: Any) -> Block:
    return X.starts.shape[0] - 1 if isinstance(X, SparseRows) else X.shape[0]


@formula
def _count_sparse_layers(X: Any) -> int:
    return int(isinstance(X, SparseRows))


def _inputs_of(number: Any, count: Block, room: Room) -> Array:
    lanes = width(zeros(room.units))
    return room.units[number & 1][:, : (count + lanes - 1) // lanes * lanes]


@formula
def _fetch(group: Group, room: Room) -> None:
    """Copy dense rows to where the first layer reads."""
    (X, start, count, by_rows), like = group, zeros(room.units)
    if isinstance(X, SparseRows):
        return
    some, inputs = X[start : start + count], _inputs_of(0, count, room)[: X.shape[1]]
    with when((by_rows == 0) & (X.strides[1] == X.dtype.itemsize)):
        copy_transposed(some, inputs)
    with when((by_rows == 0) & (X.strides[1] != X.dtype.itemsize)):
        for column in span(0, X.shape[1]):
            for row in span(0, count, width(like)):
                store(inputs, (column, row), load_clipped(like, some.T[column], row))
    with when(by_rows > 0):
        for row in span(0, count):
            for column in span(0, X.shape[1]):
                room.rows[row, column] = some[row, column]


@formula
def _run_layer(
    network: FittedNetwork, number: Block, coefs: Array, intercepts: Array, group: Group, room: Room
) -> Block:
    """Returns 0, or NaN if an input may not be finite: any that is not spoils every one of the outputs."""
    X, start, count, by_rows = group
    is_hidden, n_outputs, like = number < network.n_layers - 1, coefs.shape[1], zeros(room.units)
    layer = FittedLayer(coefs, intercepts, where(is_hidden, network.activation.slope, 1))
    outputs = _inputs_of(number + 1, count, room)[:n_outputs]

    with when(number >= by_rows):
        run_on_columns(layer, _inputs_of(number, count, room), outputs, room.panel)
    with when(number < by_rows):
        reads_sparse = (number == 0) & isinstance(X, SparseRows)
        for row in span(0, count):
            result = room.rows[row : row + 1]
            if isinstance(X, SparseRows):
                with when(reads_sparse):
                    run_on_row(layer, *X.stored(start + row), result)
            with when(~reads_sparse):
                run_on_row(layer, *_nonzeros(room.rows[row, : coefs.shape[0]], room), result)
            outputs[0, row] = result[0, 0]
    flaw = repeat(count, lambda row, found: fma(outputs[0, row], 0, found), total(like))
    with when(number + 1 == by_rows):
        copy_transposed(room.rows[:count], outputs)
    with when(is_hidden):
        on_rows = room.rows[:count, : (n_outputs + width(like) - 1) // width(like) * width(like)]
        with when(number + 1 < by_rows):
            bend(network.activation, on_rows)
        with when(number + 1 >= by_rows):
            bend(network.activation, outputs)
    return flaw


def _nonzeros(row: Array, room: Room) -> tuple[Array, Array]:
    def keep(position: Block, count: Block) -> Block:
        room.positions[count], room.nonzeros[count] = position, row[position]
        return count + (row[position] != 0)

    count = repeat(row.shape[0], keep, 0 * row.shape[0])
    return room.positions[:count], room.nonzeros[:count]


@formula
def _answer(
    network: FittedNetwork,
    n_outputs: Block,
    examples: Examples,
    rows: Array,
    group: Group,
    room: Room,
    answers: Answers,
) -> None:
    _, start, count, _ = group
    scores, lanes = _inputs_of(network.n_layers, count, room)[:n_outputs], width(zeros(room.units))
    for first in span(0, count, lanes):
        some = slice(start + first, start + minimum(first + lanes, count))
        sheet = sheet_in(room.sheet, n_outputs, n_outputs)._replace(scores=scores[:, first : first + lanes])
        apply_link(network.link, sheet)
        with when(answers.outputs.shape[0] > 0):
            _write_outputs(sheet, answers.outputs[some])
        with when(answers.choices.shape[0] > 0):
            store_clipped(answers.choices[some], 0, likeliest(sheet))
        with when(answers.losses.shape[0] > 0):
            store_clipped(answers.losses[some], 0, compare(network.link, examples, rows[some], sheet))


def _write_outputs(sheet: OutputSheet, outputs: Array) -> None:
    is_single = sheet.outputs.shape[0] == 1
    with when(~is_single):
        copy_transposed(sheet.outputs, outputs)
    with when(is_single):
        for row in span(0, outputs.shape[0]):
            outputs[row, 0] = 1 - sheet.outputs[0, row]
            outputs[row, outputs.shape[1] - 1] = sheet.outputs[0, row]
