"""All that least squares needs to know of some rows: the Gram matrix of (1, X, Y)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.backends.rows import Rows
from fastml.linear_model import columns, passes, samples

EXACT_SUMS_NOISE = 64 * np.finfo(float).eps  # the square root of their relative error


class Sums(NamedTuple):
    gram: np.ndarray  # one or two matrices that add up to the weighted Gram matrix of (1, X, Y) − shift
    shift: np.ndarray
    n_terms: int  # the columns of (1, X)
    n_rows: int  # of non-zero weight
    rounding: Any  # the relative error that X's dtype allows, or that of each of its columns
    intercept: bool

    @property
    def n_targets(self) -> int:
        return len(self.shift) - self.n_terms

    def select(self, terms: np.ndarray, targets: np.ndarray | None = None) -> "Sums":
        """The sums of fewer columns of X, and of all targets or these. Both are positions in (1, X, Y)."""
        targets = np.arange(self.n_terms, len(self.shift)) if targets is None else targets
        chosen = np.concatenate([[0], terms, targets])
        return self._replace(
            gram=self.gram.take(chosen, 1).take(chosen, 2),
            shift=self.shift[chosen],
            n_terms=1 + len(terms),
            rounding=self.rounding[terms - 1] if np.ndim(self.rounding) else self.rounding,
        )

    def norms(self) -> np.ndarray:
        return np.sqrt(self.gram[0].diagonal())

    def noise(self) -> np.ndarray:
        """For each term."""
        norms, noise, columns = self.norms(), np.zeros(self.n_terms), slice(1, self.n_terms)
        noise[1:] = column_noise(norms[columns], norms[0] * abs(self.shift[columns]), self.rounding)
        return noise


def column_noise(norms: np.ndarray, offset_norms: np.ndarray, rounding: Any) -> np.ndarray:
    """The norm of the errors that each column could have, from its dtype and from our own arithmetic.

    `norms` are of the columns once shifted, and `offset_norms` of what was subtracted.
    """
    return rounding * (norms + offset_norms) + EXACT_SUMS_NOISE * norms


def measure(rows: AnyRows, intercept: bool, dtype: type = np.float64, penalty: float = 0) -> Sums:
    """In one quick pass. Sums in float32 are not checked: they may overflow where float64 would not."""
    sums = passes.over_chunks(rows, partial(_measure_quickly, intercept, dtype), _add_quick_sums)
    if dtype is np.float64:
        passes.require_in_range(sums.gram[0], rows.features, penalty)
    return sums


def measure_exactly(rows: AnyRows, intercept: bool, earlier: Sums | None = None, penalty: float = 0) -> Sums:
    """To about 30 digits, on top of any `earlier` sums."""
    choose_shift = partial(_shift_by, lambda values: columns.Ranges.of(values).exact_shift(), intercept)
    shift = earlier.shift if earlier else samples.glimpse(rows, choose_shift)
    sums = passes.over_chunks(rows, partial(_measure_about, shift, intercept, exact=True), _add_exact_sums)
    passes.require_in_range(sums.gram[0], rows.features, penalty)
    return _add_exact_sums(earlier._replace(gram=widen(earlier.gram)), sums) if earlier else sums


def widen(gram: np.ndarray) -> np.ndarray:
    """A copy as a stack of two matrices."""
    stack = np.zeros((2, *gram.shape[1:]))
    stack[: len(gram)] = gram
    return stack


def _shift_by(centres_of: Callable[[Any], np.ndarray], intercept: bool, glimpse: Rows) -> np.ndarray:
    X, Y = glimpse.features.values, glimpse.alongside[0]
    tables = [X] if Y is None else [X, Y]
    if not intercept:
        return np.zeros(1 + sum(table.shape[1] for table in tables))
    return np.concatenate([[0.0], *map(centres_of, tables)])


def _measure_quickly(intercept: bool, dtype: type, chunk: Rows) -> Sums:
    shift = samples.glimpse(chunk, partial(_shift_by, columns.rounded_means, intercept))
    return _measure_about(shift, intercept, chunk, dtype)


def _measure_about(
    shift: np.ndarray, intercept: bool, chunk: Rows, dtype: type = np.float64, exact: bool = False
) -> Sums:
    features, weights = chunk.features, chunk.alongside[1]
    n_rows = features.n_rows if weights is None else int(np.count_nonzero(weights))
    gram = passes.gram(chunk, shift, dtype, exact)
    return Sums(gram, shift, 1 + features.n_columns, n_rows, features.rounding, intercept)


def _add_quick_sums(first: Sums, second: Sums) -> Sums:
    """Each chunk has a shift of its own, which spares a round trip. The heavier one's is kept."""
    light, heavy = sorted([first, second], key=lambda sums: sums.gram[0, 0, 0])
    gap, totals = light.shift - heavy.shift, light.gram[0, 0]
    moved = np.outer(gap, totals + totals[0] * gap / 2)
    return heavy._replace(
        gram=heavy.gram + light.gram + (moved + moved.T),
        n_rows=heavy.n_rows + light.n_rows,
        rounding=np.maximum(heavy.rounding, light.rounding),
    )


def _add_exact_sums(first: Sums, second: Sums) -> Sums:
    return first._replace(
        gram=passes.add_exactly(first.gram, second.gram),
        n_rows=first.n_rows + second.n_rows,
        rounding=np.maximum(first.rounding, second.rounding),
    )
