"""All that least squares needs to know of some rows: the Gram matrix of (1, X, Y)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.rows import Rows
from fastml.linear_model import passes, samples

EXACT_SUMS_NOISE = 64 * np.finfo(float).eps  # the square root of their relative error


class Sums(NamedTuple):
    gram: np.ndarray  # one or two matrices that add up to the weighted Gram matrix of (1, X, Y) − shift
    shift: np.ndarray
    n_terms: int  # the columns of (1, X)
    n_rows: int  # of non-zero weight
    rounding: float  # the relative error that X's dtype allows
    intercept: bool

    @property
    def n_targets(self) -> int:
        return len(self.shift) - self.n_terms

    def norms(self) -> np.ndarray:
        return np.sqrt(self.gram[0].diagonal())

    def noise(self) -> np.ndarray:
        norms = self.norms()
        noise = column_noise(norms, norms[0] * abs(self.shift), self.rounding)
        noise[0] = 0
        return noise


def rounding_of(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) / 2


def column_noise(norms: np.ndarray, offset_norms: np.ndarray, rounding: float) -> np.ndarray:
    """The norm of the errors that each column could have, from its dtype and from our own arithmetic.

    `norms` are of the columns once shifted, and `offset_norms` of what was subtracted.
    """
    return rounding * (norms + offset_norms) + EXACT_SUMS_NOISE * norms


def measure(rows: Rows, intercept: bool, glimpse: Rows, dtype: type = np.float64, penalty: float = 0) -> Sums:
    """In one quick pass. Sums in float32 are not checked: they may overflow where float64 would not."""
    shift = _choose_shift(glimpse, intercept, samples.rounded_means)
    gram = passes.gram(rows, shift, dtype)
    if dtype is np.float64:
        passes.require_in_range(gram[0], rows.features, penalty)
    return _describe(rows, gram, shift, intercept)


def measure_exactly(rows: Rows, intercept: bool, earlier: Sums | None = None, penalty: float = 0) -> Sums:
    """To about 30 digits, on top of any `earlier` sums."""
    shift = earlier.shift if earlier else _choose_shift(samples.glimpse(rows), intercept, samples.exact_shift)
    gram = passes.gram(rows, shift, exact=True)
    passes.require_in_range(gram[0], rows.features, penalty)
    sums = _describe(rows, gram, shift, intercept)
    if earlier is None:
        return sums
    return sums._replace(
        gram=passes.add_exactly(widen(earlier.gram), gram),
        n_rows=earlier.n_rows + sums.n_rows,
        rounding=max(earlier.rounding, sums.rounding),
    )


def widen(gram: np.ndarray) -> np.ndarray:
    """A copy as a stack of two matrices."""
    stack = np.zeros((2, *gram.shape[1:]))
    stack[: len(gram)] = gram
    return stack


def _choose_shift(glimpse: Rows, intercept: bool, centres_of: Callable[[Any], np.ndarray]) -> np.ndarray:
    X, Y = glimpse.features.values, glimpse.alongside[0]
    tables = [X] if Y is None else [X, Y]
    if not intercept or not X.shape[0]:
        return np.zeros(1 + sum(table.shape[1] for table in tables))
    return np.concatenate([[0.0], *map(centres_of, tables)])


def _describe(rows: Rows, gram: np.ndarray, shift: np.ndarray, intercept: bool) -> Sums:
    features, weights = rows.features, rows.alongside[1]
    n_rows = features.n_rows if weights is None else int(np.count_nonzero(weights))
    return Sums(gram, shift, 1 + features.n_columns, n_rows, rounding_of(features.dtype), intercept)
