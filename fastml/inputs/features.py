"""X: arrays, frames and sparse matrices, read in place wherever kernels can."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastml.inputs.frames import (
    as_frame,
    column_names,
    column_roundings,
    frame_numbers,
    is_chunked,
    plain_numbers,
    refuse_non_numbers,
    rounding_of,
)
from fastml.inputs.targets import is_missing

FLOATS = FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
CELLS_CHECKED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Features:
    """A non-empty table of numbers that has not yet been checked for NaN or infinity.

    That check rides on a kernel's first pass: where a result is not finite, call `require_finite`.
    """

    values: Any  # a 2-D array of any real dtype and layout, or a canonical float CSR array
    names: np.ndarray | None = None
    first_row: int = field(default=0, kw_only=True)  # in the table that this is a chunk of
    given_rounding: Any = field(default=None, kw_only=True)  # noted before a conversion could hide it

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]

    @property
    def n_cells(self) -> int:
        """Of a sparse table, those that are stored."""
        return self.values.size

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def cells_per_row(self) -> float:
        return max(1, self.values.size / self.n_rows)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the blocks: float32 stays, all else is read as float64."""
        return FLOAT32 if self.values.dtype.type is np.float32 else FLOAT64

    @property
    def rounding(self) -> Any:
        """The relative error that the user's dtype allows: one for all columns, or one for each."""
        return rounding_of(self.values.dtype) if self.given_rounding is None else self.given_rounding

    def block(self, rows: slice = slice(None)) -> Any:
        """Those rows as floats, adjacent in memory along one axis at least; a view where X is so already."""
        if self.is_sparse:
            return _csr_view(self.values, rows)
        block = self.values[rows]
        # Kernels take cells at any address, and an array that has come over a network is seldom aligned.
        size, strides = block.itemsize, block.strides
        if block.dtype == self.dtype and size in strides and not sum(strides) % size:
            return block
        return block.astype(self.dtype)

    def column_name(self, position: int) -> object:
        return position if self.names is None else self.names[position]

    def require_finite(self, allow_nan: bool = False) -> None:
        """Raise an error that names the first cell holding infinity or, unless allowed, NaN."""
        step = max(1, int(CELLS_CHECKED_AT_ONCE / self.cells_per_row))
        for start in range(0, self.n_rows, step):
            block = self.block(slice(start, start + step))
            cells = block.data if self.is_sparse else block
            bad = np.isinf(cells) if allow_nan else ~np.isfinite(cells)
            if bad.any():
                where = [axis[bad] for axis in block.tocoo().coords] if self.is_sparse else bad.nonzero()
                self._refuse_cell(start + int(where[0][0]), int(where[1][0]))

    def _refuse_cell(self, row: int, column: int) -> None:
        place = f"in column {self.column_name(column)!r}, row {self.first_row + row}"
        if np.isnan(self.values[row, column]):
            raise ValueError(
                f"Input X contains NaN, {place}. Fill missing values first: "
                "make_pipeline(SimpleImputer(), model)."
            )
        raise ValueError(f"Input X contains infinity or a value too large for {self.dtype}, {place}.")


def read_features(X: Any) -> Features:
    """Read a table of numbers. A plain array skips scikit-learn's checks, which outlast a small call."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return Features(X)
    if (values := plain_numbers(X)) is not None:
        return Features(values, column_names(X))
    if is_chunked(X):
        raise ValueError("A Dask collection cannot be used here. Pass its rows in memory, with compute().")
    if sparse.issparse(X):
        return Features(_canonical_csr(X))
    if (frame := as_frame(X)) is not None:
        return Features(_real_matrix(frame_numbers(frame)), column_names(frame))
    if np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    return Features(_real_matrix(X))


def read_with_rounding(X: Any) -> Features:
    """`read_features` for a model that tells a column's rounding from its signal."""
    features, roundings = read_features(X), None if type(X) is np.ndarray else column_roundings(X)
    if roundings is None:
        return replace(features, given_rounding=features.rounding)
    return replace(features, given_rounding=roundings if np.ptp(roundings) else float(roundings[0]))


def is_float_csr(X: Any) -> bool:
    is_csr = sparse.issparse(X) and X.format == "csr" and X.ndim == 2
    return is_csr and all(X.shape) and X.dtype in FLOATS


def _real_matrix(X: Any) -> np.ndarray:
    values = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind in "mM":
        refuse_non_numbers(0, f"it holds {values.dtype} values")
    numbers = np.empty(values.shape, order="F")
    for position, column in enumerate(values.T):
        try:
            missing = np.fromiter(map(is_missing, column), bool, len(column))
            numbers[missing, position], numbers[~missing, position] = np.nan, column[~missing]
        except ValueError as error:
            refuse_non_numbers(position, str(error))
    return numbers


def _canonical_csr(X: Any) -> sparse.csr_array:
    if not is_float_csr(X):
        X = check_array(X, "csr", dtype=[FLOAT64, FLOAT32], ensure_all_finite=False, input_name="X")
    matrix = sparse.csr_array(X)
    matrix.check_format()  # kernels trust the indices
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _csr_view(matrix: sparse.csr_array, rows: slice) -> sparse.csr_array:
    """Slice rows without the copy that SciPy's own slicing and constructor make."""
    start, stop, _ = rows.indices(matrix.shape[0])
    if stop - start == matrix.shape[0]:
        return matrix
    first, last = matrix.indptr[start], matrix.indptr[stop]
    view = copy(matrix)
    view.data, view.indices = matrix.data[first:last], matrix.indices[first:last]
    view.indptr = matrix.indptr[start : stop + 1] - first
    view.resize((stop - start, matrix.shape[1]))
    return view
