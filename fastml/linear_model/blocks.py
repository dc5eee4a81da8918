"""What a pass computes on one block of rows: each function sets up a kernel's buffers and calls it.

θ has a row for each score, with the intercept first.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.csr import SparseRows
from fastml.kernels.linear import losses, moments, scoring, sparse_products
from fastml.kernels.linear.products import CLASS_TILE_ROWS, SHORT_RUN_BYTES
from fastml.kernels.tile import aligned_zeros, lane_count, round_up

LANES = lane_count(np.float64)
ROW_STEP = 16  # rows are taken in multiples of this, which is whole vectors at every width
EQUAL_WEIGHTS = np.empty(0)

# Rows that a kernel works on at once: as many as stay in the first or second level of cache.
ROW_MAJOR_BYTES, PANEL_BYTES, MOST_ROWS = 12_000, 500_000, 1024
# In column-major order, a few columns go in short runs. Many come from memory faster in long ones.
MOST_SHORT_RUNS, LONG_RUN_BYTES = 40, 4096
MOST_UNALIGNED_CELLS = 500  # aligning a buffer this small takes longer than it saves


def buffer(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    return aligned_zeros(shape, dtype) if math.prod(shape) > MOST_UNALIGNED_CELLS else np.zeros(shape, dtype)


class Gradient(NamedTuple):
    loss: float
    slopes: np.ndarray  # shaped as θ


def table_of(X: Any) -> Any:
    return X if isinstance(X, np.ndarray) else SparseRows(X.data, X.indices, X.indptr)


def scratch_cells(X: Any) -> int:
    """For a pass with one score: of dense X, the rows taken at once."""
    if not isinstance(X, np.ndarray):
        return sparse_products.SCRATCH_CELLS
    if len(X) <= ROW_STEP:
        return ROW_STEP
    if X.strides[1] == X.itemsize:
        return min(round_up(ROW_MAJOR_BYTES // (X.shape[1] * X.itemsize) + 1, ROW_STEP), MOST_ROWS)
    run_bytes = SHORT_RUN_BYTES if X.shape[1] <= MOST_SHORT_RUNS else LONG_RUN_BYTES
    return round_up(min(run_bytes // X.itemsize, len(X)), ROW_STEP)


def new_panel(depth: int, n_columns: int, dtype: Any = np.float64) -> np.ndarray:
    """An odd number of vectors wide, so that a column's cells do not crowd into a few sets of the cache."""
    lanes = lane_count(dtype)
    return buffer((depth, round_up(n_columns, lanes) | lanes), dtype)


class Coefficients(NamedTuple):
    """θ as the kernels read it, prepared once for all blocks."""

    coef: np.ndarray  # a row for each score
    intercepts: np.ndarray
    padded: np.ndarray | None  # for the matrix tile: a column for each score, with the intercepts last

    @property
    def n_scores(self) -> int:
        return len(self.coef)


def prepare(coef: np.ndarray, intercept: Any, for_one_row: bool = False) -> Coefficients:
    """`coef` has a row for each score, or is that row itself."""
    coef = coef if coef.ndim == 2 else coef[None]
    n_scores, n_columns = coef.shape
    intercepts = np.empty(n_scores)
    intercepts[:] = intercept
    if n_scores == 1 or for_one_row:
        dtype = None if coef.dtype == np.float32 else np.float64
        return Coefficients(np.ascontiguousarray(coef, dtype), intercepts, None)
    padded = buffer((n_columns + 1, round_up(n_scores, LANES)))
    padded[:-1, :n_scores], padded[-1, :n_scores] = coef.T, intercepts
    return Coefficients(padded[:-1, :n_scores].T, intercepts, padded)


def prepare_theta(theta: np.ndarray) -> Coefficients:
    return prepare(theta[:, 1:], theta[:, 0])


def _class_space(X: Any, n_scores: int) -> losses.ClassSpace:
    n_columns = X.shape[1] if isinstance(X, np.ndarray) else 0
    depth = round_up(min(X.shape[0], 64, PANEL_BYTES // (1 + 8 * n_columns) + 1), ROW_STEP)
    scores = buffer((depth, round_up(n_scores, LANES)))
    return losses.ClassSpace(
        new_panel(depth, round_up(n_columns + 1, CLASS_TILE_ROWS)),
        scores,
        np.zeros((n_scores, depth)),
    )


def write_scores(X: Any, theta: Coefficients, out: np.ndarray) -> bool:
    """Fills `out`, which has a row for each of X's, and tells whether all the scores are finite."""
    coef, intercepts, padded = theta
    if padded is None:  # so there is one score or one row, and `out` is its own transpose in memory
        turned = out.reshape(len(coef), -1)
        return scoring.write_scores(table_of(X), coef, intercepts, np.zeros(scratch_cells(X)), turned)
    return scoring.write_class_scores(table_of(X), padded, _class_space(X, len(coef)), out)


def scores(X: Any, theta: Coefficients) -> tuple[np.ndarray, bool]:
    """The rows' scores, as a vector if each has one, and whether all are finite."""
    out = np.empty(X.shape[0] if len(theta.coef) == 1 else (X.shape[0], len(theta.coef)))
    return out, write_scores(X, theta, out)


def is_sound(X: Any) -> bool:
    """Whether kernels can trust the indices of a CSR block. Its rows need not be sorted or distinct."""
    starts, places = X.indptr, X.indices
    are_rows = len(starts) == X.shape[0] + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    unsigned = places[: starts[-1]].view(f"u{places.itemsize}")
    return are_rows and starts[-1] <= len(places) == len(X.data) and unsigned.max(initial=0) < X.shape[1]


def write_probabilities(z: np.ndarray, out: np.ndarray) -> np.ndarray:
    if z.ndim == 1:
        scoring.write_sigmoids(z, np.empty((2, LANES)), out)
    else:
        scoring.write_softmax(z, np.empty((z.shape[1], 2 * ROW_STEP)), out)
    return out


def winners(z: np.ndarray) -> np.ndarray:
    """The position of each row's likeliest class; the first where several tie."""
    if z.ndim == 1:
        return (z > 0).view(np.int8)
    positions = np.empty(len(z), np.intp)
    scoring.write_winners(z, positions)
    return positions


def gradient(X: Any, y: np.ndarray, weights: np.ndarray | None, theta: Coefficients) -> Gradient:
    """The summed loss and its slopes: squared loss for float y, logistic or softmax for class codes."""
    weights, n_columns = EQUAL_WEIGHTS if weights is None else weights, X.shape[1]
    if theta.padded is None:
        line, scratch = np.zeros(1 + n_columns + LANES), np.zeros(scratch_cells(X))
        loss, line[0] = losses.add_gradient(
            table_of(X), y, weights, theta.coef[0], theta.intercepts[0], scratch, line[1:]
        )
        return Gradient(loss, line[None, : 1 + n_columns])
    slopes = buffer((1 + round_up(n_columns, CLASS_TILE_ROWS), theta.padded.shape[1]))
    space, error_sums = _class_space(X, theta.n_scores), np.zeros((theta.n_scores, LANES))
    loss = losses.add_softmax_gradient(table_of(X), y, weights, theta.padded, space, slopes[1:], error_sums)
    slopes[0, : theta.n_scores] = error_sums.sum(axis=1)
    return Gradient(loss, slopes[: 1 + n_columns, : theta.n_scores].T)


def combine_rows(X: Any, factors: np.ndarray) -> np.ndarray:
    """factors @ X."""
    sums = np.zeros(X.shape[1] + LANES)
    moments.add_single_moments(table_of(X), factors, np.zeros(scratch_cells(X)), sums, sums[:0])
    return sums[: X.shape[1]]


def column_moments(X: Any, factors: np.ndarray) -> np.ndarray:
    """factors @ (1, X) and factors @ (1, X²), stacked."""
    n_scores, n_columns = len(factors), X.shape[1]
    if n_scores == 1:
        sums = np.zeros((2, 1 + round_up(n_columns, LANES), 1))
        moments.add_single_moments(
            table_of(X), factors[0], np.zeros(scratch_cells(X)), sums[0, 1:, 0], sums[1, 1:, 0]
        )
    elif isinstance(X, np.ndarray):
        space = _class_space(X, n_scores)
        sums = buffer((2, 1 + round_up(n_columns, CLASS_TILE_ROWS), space.scores.shape[1]))
        moments.add_moments(X, np.ascontiguousarray(factors), space, sums[0, 1:], sums[1, 1:])
    else:
        sums = np.zeros((2, 1 + n_columns, n_scores))
        moments.add_sparse_moments(table_of(X), factors.T.copy(), sums[0, 1:], sums[1, 1:])
    sums[:, 0, :n_scores] = factors.sum(axis=1)
    return sums[:, : 1 + n_columns, :n_scores].transpose(0, 2, 1)
