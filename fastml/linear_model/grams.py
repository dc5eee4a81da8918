"""The Gram matrix of one block of rows: each function sets up a kernel's buffers and calls it.

Results stay as the kernels leave them, a padded lower triangle, until `unfold` is called on their total.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastml.kernels.linear import gram, narrow_gram, paired, panels, sparse_gram
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import lane_count, round_up
from fastml.linear_model.blocks import EQUAL_WEIGHTS, buffer, new_panel, table_of

PANEL_ROWS = 64  # also bounds the rounding error of the exact sums, and of those in float32
BAND_CELLS = 1 << 20
MOST_DEEP_COLUMNS = 400  # up to which a panel twice as deep stays in cache, and suits `paired` better
# Up to which `narrow_gram` measures faster, for X in row-major and in column-major order.
MOST_NARROW_COLUMNS = {np.float64: (64, 64), np.float32: (90, 200) if paired.PAYS else (400, 400)}


def grams(
    X: Any,
    Y: np.ndarray | None,
    roots: np.ndarray | None,
    shift: np.ndarray,
    dtype: Any = np.float64,
    exact: bool = False,
) -> np.ndarray:
    """AᵀA for A = root·((1, X, Y) − shift), once for each row of `roots`, summed at first in `dtype`.

    If `exact` there is one row of roots, and the result is two matrices whose sum has about 30 digits.
    """
    sums = new_sums(2 if exact else 1 if roots is None else len(roots), len(shift), dtype)
    add_grams(X, Y, roots, shift, dtype, exact, sums, (0, len(shift)))
    return sums


def new_sums(count: int, size: int, dtype: Any) -> np.ndarray:
    padded = round_up(size, TILE_ROWS)
    return buffer((count, padded, round_up(padded, lane_count(dtype))))


def bands(size: int, threads: int) -> list[tuple[int, int]]:
    """Ranges of a large matrix's rows that take equal work, and stay in cache. They change no bit."""
    count = round_up(1 + size * size // (2 * BAND_CELLS), threads)
    edges = {int(size * math.sqrt(band / count)) // TILE_ROWS * TILE_ROWS for band in range(count)}
    return list(pairwise([*sorted(edges), size]))


def add_grams(
    X: Any,
    Y: np.ndarray | None,
    roots: np.ndarray | None,
    shift: np.ndarray,
    dtype: Any,
    exact: bool,
    sums: np.ndarray,
    band: tuple[int, int],
) -> None:
    """Adds what `grams` returns. Only dense X of many columns takes a `band` short of the whole."""
    (n_rows, n_columns), size = X.shape, len(shift)
    Y = np.empty((n_rows, 0)) if Y is None else Y
    shift, target_shift = shift[1 : 1 + n_columns], shift[1 + n_columns :]
    if not isinstance(X, np.ndarray):
        _add_sparse(X, Y - target_shift, np.ones((1, n_rows)) if roots is None else roots, shift, sums, exact)
        return

    roots = EQUAL_WEIGHTS[None] if roots is None else roots
    if exact:
        space = _workspace(shift, target_shift, min(PANEL_ROWS, round_up(n_rows, 16)), dtype, band)
        gram.add_exact_gram(X, Y, roots[0], space, sums)
    elif size <= MOST_NARROW_COLUMNS[dtype][X.strides[1] != X.itemsize]:
        narrow_gram.add_grams(X, Y, roots, _narrow_workspace(shift, target_shift, dtype), sums)
    else:
        is_deep = paired.PAYS and dtype is np.float64 and size <= MOST_DEEP_COLUMNS
        gram.add_grams(X, Y, roots, _workspace(shift, target_shift, PANEL_ROWS << is_deep, dtype, band), sums)


def _add_sparse(
    X: Any, Y: np.ndarray, roots: np.ndarray, shift: np.ndarray, sums: np.ndarray, exact: bool
) -> None:
    if shift.any():  # only columns without zeros are shifted, so X stays as sparse
        X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(shift[None])
        X.sort_indices()
    size = X.shape[1] + 1 + Y.shape[1]
    scratch = sparse_gram.SparseRow(np.empty(size, np.intp), np.empty(size))
    if exact:
        sparse_gram.add_exact_sparse_gram(table_of(X), Y, roots[0], scratch, sums)
    else:
        sparse_gram.add_sparse_grams(table_of(X), Y, roots, scratch, sums)


def _workspace(
    shift: np.ndarray, target_shift: np.ndarray, depth: int, dtype: Any, band: tuple[int, int]
) -> panels.Workspace:
    lines = new_panel(depth + 2, round_up(len(shift) + 1 + len(target_shift), TILE_ROWS), dtype)
    padded_shift = np.zeros(lines.shape[1], dtype)
    padded_shift[: len(shift)] = shift
    return panels.Workspace(padded_shift, target_shift, lines[2:], np.empty(depth, dtype), lines[:2], *band)


def _narrow_workspace(shift: np.ndarray, target_shift: np.ndarray, dtype: Any) -> narrow_gram.Workspace:
    lanes, size = lane_count(dtype), len(shift) + 1 + len(target_shift)
    depth, tiles_across = narrow_gram.STEPS * lanes, -(-size // narrow_gram.SIDE)
    padded_shift = np.zeros(len(shift) + lanes, dtype)
    padded_shift[: len(shift)] = shift
    panel = new_panel(size + max(lanes, narrow_gram.SIDE), depth, dtype)
    totals = np.zeros((tiles_across * (tiles_across + 1) // 2, narrow_gram.TILE_CELLS))
    return narrow_gram.Workspace(padded_shift, target_shift, panel, np.zeros(depth, dtype), totals)


def unfold(sums: np.ndarray, n_columns: int, size: int) -> np.ndarray:
    """The symmetric matrices over (1, X, Y) that the results of `grams` stand for."""
    matrices = np.empty((*sums.shape[:-2], size, size))
    gram.unfold(sums.reshape(-1, *sums.shape[-2:]), n_columns, matrices.reshape(-1, size, size))
    return matrices
