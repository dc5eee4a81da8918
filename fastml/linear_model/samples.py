"""Smaller tables that passes take from their blocks, and what can be told from a glimpse of the rows."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from fastml.backends.rows import Rows
from fastml.inputs import Features

GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples fall evenly, and never in step with a period in the data
RUN_ROWS = 8  # adjacent rows share their cache lines in column-major order
GLIMPSED_ROWS = 512
COPY_EFFORT = 4  # of a sampled cell


def total_weight(rows: Rows) -> float:
    weights = rows.alongside[1]
    return rows.features.n_rows if weights is None else weights.sum()


def sample(rows: Rows, count: float) -> Rows:
    """A copy of about `count` rows, spread over every block, less any of weight 0."""
    share = min(1, count / rows.features.n_rows)

    def run(X: Any, y: np.ndarray | None, weights: np.ndarray | None) -> tuple:
        picked = np.arange(X.shape[0]) if share == 1 else _spread_runs(X.shape[0], share)
        if weights is not None:
            picked = picked[weights[picked] > 0]
        return tuple(None if part is None else part[picked] for part in (X, y, weights))

    tables, *alongside = zip(*rows.each(run, COPY_EFFORT * share), strict=True)
    joined = tuple(None if parts[0] is None else np.concatenate(parts) for parts in alongside)
    return replace(rows, features=Features(_stack(tables), rows.features.names), alongside=joined)


def some_columns(rows: Rows, columns: np.ndarray) -> Rows:
    """All the rows, with a copy of only these columns."""
    effort = 1 if rows.features.is_sparse else COPY_EFFORT * len(columns) / rows.features.n_columns
    values = _stack(rows.each(lambda X, *_: X[:, columns], effort))
    return replace(
        rows, features=Features(values if sparse.issparse(values) else np.ascontiguousarray(values))
    )


def _stack(tables: Any) -> Any:
    return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.concatenate(tables)


@lru_cache(maxsize=4)  # blocks are nearly all of one size
def _spread_runs(n_rows: int, share: float) -> np.ndarray:
    """One run of rows from each of several equal stretches."""
    stretches = np.arange(max(1, round(n_rows * share / RUN_ROWS)))
    within = stretches * GOLDEN_RATIO % 1 * (1 - share)
    starts = ((stretches + within) * (n_rows / len(stretches))).astype(np.intp)
    picked = (starts[:, None] + np.arange(RUN_ROWS)).ravel()
    return picked[picked < n_rows]


def glimpse(rows: Rows) -> Rows:
    """Enough rows to tell where each column lies and how far it spreads."""
    if rows.features.n_rows <= GLIMPSED_ROWS and rows.alongside[1] is None:
        return replace(rows, features=Features(rows.features.block()))
    return sample(rows, GLIMPSED_ROWS)


def constant_columns(rows: Rows) -> np.ndarray:
    """Marks the columns that hold one non-zero value in all rows of any weight."""
    seen = glimpse(rows).features.values
    if not seen.shape[0]:
        return np.zeros(seen.shape[1], bool)
    low, high = _ranges(seen)
    constant = (low == high) & (low != 0)
    if constant.any():
        suspects = sample(some_columns(rows, np.flatnonzero(constant)), rows.features.n_rows)
        constant[constant] = np.equal(*_ranges(suspects.features.values))
    return constant


def _ranges(values: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = values.min(axis=0), values.max(axis=0)
    return (low.toarray(), high.toarray()) if sparse.issparse(values) else (low, high)


def rounded_means(values: np.ndarray) -> np.ndarray:
    """The columns' means in their own dtype, in which a kernel may subtract them."""
    return values.mean(axis=0, dtype=float).astype(values.dtype)


def exact_shift(values: Any) -> np.ndarray:
    """What to subtract from each column so that an offset costs no digits, and the subtraction none either.

    That is the column's middle if its values are within a factor of two of each other, and else zero.
    """
    if not values.shape[0]:
        return np.zeros(values.shape[1])
    low, high = _ranges(values)
    middle = 0.5 * low + 0.5 * high
    return np.where(1.5 * (high - low) < abs(middle), middle, 0.0)


def usual_sizes(values: Any, otherwise: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude, leaving out the top hundredth of its non-zero cells."""
    cells = abs(sparse.csc_array(values))
    cells.eliminate_zeros()
    counts, usual = np.diff(cells.indptr), otherwise.copy()
    ascending = cells.data[np.lexsort([cells.data, np.arange(len(counts)).repeat(counts)])]
    places = cells.indptr[:-1] + (counts - 1) * 99 // 100
    usual[counts > 0] = ascending[places[counts > 0]]
    return usual
