"""Weighted sums of the columns and of their squares: the first row and the diagonal of a Gram matrix."""

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.csr import SparseRows
from fastml.kernels.linear.losses import ClassSpace
from fastml.kernels.linear.products import add_class_slopes, add_slopes
from fastml.kernels.linear.tables import pack
from fastml.kernels.tile import copy_transposed
from fastml.kernels.vector import Array, Block, fma, formula, load_clipped, minimum, span, store, zeros


def _add_square(cell: Block, factor: Block, total: Block) -> Block:
    return fma(cell * factor, cell, total)  # in this order, a factor of 0 silences any cell


@formula
def _add_dense(X: Array, factors: Array, space: ClassSpace, sums: Array, squares: Array) -> None:
    for start in span(0, X.shape[0], space.panel.shape[0]):
        stop = minimum(start + space.panel.shape[0], X.shape[0])
        pack(X[start:stop], None, None, space.panel)
        copy_transposed(factors[:, start:stop], space.scores)
        add_class_slopes(X, start, stop, space.scores, space.panel, sums)
        add_class_slopes(X, start, stop, space.scores, space.panel, squares, _add_square)


@formula
def _add_in_place(X: Array, factors: Array, scratch: Array, sums: Array, squares: Array) -> None:
    for start in span(0, X.shape[0], scratch.shape[0]):
        stop, vector = minimum(start + scratch.shape[0], X.shape[0]), zeros(scratch)
        for row in span(start, stop, vector.lanes):
            store(scratch, row - start, load_clipped(vector, factors, row))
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
    X: np.ndarray, factors: np.ndarray, scratch: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """The same for one row of factors, with X read where it lies. `scratch` is for a few rows."""
    _add_in_place(X, factors, scratch, sums, squares)


@kernel
def add_sparse_moments(X: SparseRows, factors: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    """sums += Xᵀ·factors and squares += (X²)ᵀ·factors."""
    _add_sparse(X, factors, sums, squares)
