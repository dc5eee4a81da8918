"""The Gram matrices of `gram.py` for sparse X, which is not shifted. Work goes by pairs of stored cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.csr import SparseRows
from fastml.kernels.vector import Array, Block, fma, formula, span
from fastml.kernels.vector.doubled import add, fused


class SparseRow(NamedTuple):
    """Scratch for the stored cells of one row of A. Both are as long as A is wide."""

    columns: Any
    cells: Any


@formula
def _add_plainly(gram: Array, i: Block, j: Block, left: Block, right: Block) -> None:
    gram[i, j] = fma(left, right, gram[i, j])


@formula
def _add_exactly(sums: Array, i: Block, j: Block, left: Block, right: Block) -> None:
    product = left * right
    sums[0, i, j], sums[1, i, j] = add(
        (sums[0, i, j], sums[1, i, j]), (product, fused(left, right, -product))
    )


@formula
def _add_rows(
    X: SparseRows, Y: Array, roots: Array, scratch: SparseRow, sums: Array, add_product: Callable
) -> None:
    columns, cells = scratch
    n_targets = Y.shape[1]
    ones_column = cells.shape[0] - n_targets - 1
    for row in span(0, roots.shape[0]):
        first, root = X.starts[row].astype(int), roots[row]
        stored = X.starts[row + 1] - first
        columns[stored], cells[stored] = ones_column, root
        for i in span(0, stored):
            columns[i], cells[i] = X.columns[first + i], X.values[first + i] * root
        for i in span(1, n_targets + 1):
            columns[stored + i], cells[stored + i] = ones_column + i, Y[row, i - 1] * root
        for i in span(0, stored + 1 + n_targets):
            column, cell = columns[i], cells[i]
            for j in span(0, i + 1):
                add_product(sums, column, columns[j], cell, cells[j])


@kernel
def add_sparse_grams(
    X: SparseRows, Y: np.ndarray, roots: np.ndarray, scratch: SparseRow, grams: np.ndarray
) -> None:
    for q in range(len(grams)):
        _add_rows(X, Y, roots[q], scratch, grams[q], _add_plainly)


@kernel
def add_exact_sparse_gram(
    X: SparseRows, Y: np.ndarray, roots: np.ndarray, scratch: SparseRow, sums: np.ndarray
) -> None:
    _add_rows(X, Y, roots, scratch, sums, _add_exactly)
