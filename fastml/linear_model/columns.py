"""Where each column lies and how far it spreads, as far as a glimpse of the rows can tell."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import samples


class Ranges(NamedTuple):
    """Of each column. With no rows, from +∞ to −∞. Of a sparse column with a zero, only that zero."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: Any) -> "Ranges":
        if not values.shape[0]:
            return cls(np.full(values.shape[1], np.inf), np.full(values.shape[1], -np.inf))
        if isinstance(values, np.ndarray):
            return cls(values.min(axis=0), values.max(axis=0))
        full = np.flatnonzero(np.bincount(values.indices, minlength=values.shape[1]) == values.shape[0])
        low, high = np.zeros((2, values.shape[1]))
        if len(full):
            low[full], high[full] = cls.of(values[:, full].toarray())
        return cls(low, high)

    def join(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def exact_shift(self) -> np.ndarray:
        """What to subtract so that an offset costs no digits, and the subtraction none either.

        That is the column's middle if its values are within a factor of two of each other, and else zero.
        """
        middle = 0.5 * self.low + 0.5 * self.high
        return np.where(1.5 * (self.high - self.low) < abs(middle), middle, 0.0)


def glimpse_ranges(rows: AnyRows) -> Ranges:
    return samples.glimpse(rows, lambda seen: Ranges.of(seen.features.values))


def constant_columns(rows: AnyRows, glimpsed: Ranges) -> np.ndarray:
    """Marks the columns that hold one non-zero value in all rows of any weight."""
    constant = (glimpsed.low == glimpsed.high) & (glimpsed.low != 0)
    suspects = np.flatnonzero(constant)

    def run(X: Any, _: Any, weights: np.ndarray | None) -> Ranges:
        return Ranges.of(X[:, suspects] if weights is None else X[:, suspects][weights > 0])

    if len(suspects):
        low, high = rows.total(run, merge=Ranges.join)
        constant[suspects] = (low == high) & (low != 0)
    return constant


def rounded_means(values: np.ndarray) -> np.ndarray:
    """The columns' means in their own dtype, in which a kernel may subtract them. Of no rows, zeros.

    Whole numbers get a whole mean, which keeps their sums exact.
    """
    means = values.sum(axis=0, dtype=float) / max(1, len(values))
    return np.where((values == np.rint(values)).all(axis=0), np.rint(means), means).astype(values.dtype)


def usual_sizes(values: Any, otherwise: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude, leaving out the top hundredth of its non-zero cells."""
    cells = abs(sparse.csc_array(values))
    cells.eliminate_zeros()
    counts, usual = np.diff(cells.indptr), otherwise.copy()
    ascending = cells.data[np.lexsort([cells.data, np.arange(len(counts)).repeat(counts)])]
    places = cells.indptr[:-1] + (counts - 1) * 99 // 100
    usual[counts > 0] = ascending[places[counts > 0]]
    return usual
