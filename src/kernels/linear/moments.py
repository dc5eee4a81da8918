"""Weighted sums of the columns and of their squares: the first row and the diagonal of a Gram matrix."""

from typing import Any

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.csr import SparseRows
from fastml.kernels.linear.losses import ClassSpace
from fastml.kernels.linear.products import add_class_slopes, add_slopes, rows_at_once
from fastml.kernels.linear.tables import pack
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, Block, fma, formula, load_clipped, minimum, span, store, when, zeros


def _add_square(cell: Block, factor: Block, total: Block) -> Block:
    return fma(cell * factor, cell, total)  # in this order, a factor of 0 silences any cell


@formula
def _add_dense(X: Array, factors: Array, space: ClassSpace, sums: Array, squares: Array) -> None:
    for start in span(0, X.shape[0], space.panel.shape[0]):
        stop = minimum(start + space.panel.shape[0], X.shape[0])
        pack(X[start:stop], space.panel)
        copy_transposed(factors[:, start:stop], space.scores)
        add_class_slopes(X, start, stop, space.scores, space.panel, sums)
        add_class_slopes(X, start, stop, space.scores, space.panel, squares, _add_square)


@formula
def _add_in_place(X: Array | SparseRows, factors: Array, scratch: Array, sums: Array, squares: Array) -> None:
    n_rows, depth, vector = factors.shape[0], rows_at_once(X, scratch), zeros(scratch)
    for start in span(0, n_rows, depth):
        stop = minimum(start + depth, n_rows)
        for row in span(start, stop, vector.lanes):
            store(scratch, row - start, load_clipped(vector, factors, row))
        with when(squares.shape[0] > 0):
            add_slopes(X, start, stop, scratch, squares, True)
        add_slopes(X, start, stop, scratch, sums)


@formula
def _add_sparse(X: SparseRows, factors: Array, sums: Array, squares: Array) -> None:
    for row in span(0, factors.shape[0]):
        columns, cells = X.stored(row)
        for i in span(0, cells.shape[0]):
            column, cell = columns[i], cells[i]
            for q in span(0, factors.shape[1]):
                sums[column, q] = fma(cell, factors[row, q], sums[column, q])
                squares[column, q] = _add_square(cell, factors[row, q], squares[column, q])


@kernel
def add_moments(
    X: np.ndarray, factors: np.ndarray, space: ClassSpace, sums: np.ndarray, squares: np.ndarray
) -> None:
    """sums += Xᵀ·factorsᵀ and squares += (X²)ᵀ·factorsᵀ, both padded along each axis."""
    _add_dense(X, factors, space, sums, squares)


@kernel
def add_single_moments(
    X: Any, factors: np.ndarray, scratch: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """The same for one row of factors, with X read where it lies. Empty `squares` are skipped."""
    _add_in_place(X, factors, scratch, sums, squares)


@kernel
def add_sparse_moments(X: SparseRows, factors: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    """sums += Xᵀ·factors and squares += (X²)ᵀ·factors."""
    _add_sparse(X, factors, sums, squares)
