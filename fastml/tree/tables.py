"""X as trees read it: numbers and category codes, by columns to grow and by rows to predict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy import sparse

from fastml.inputs import Features, is_chunked, read_features
from fastml.inputs.frames import as_frame, column_names, column_numbers
from fastml.inputs.targets import is_missing
from fastml.kernels.tree.walk import read_cells
from fastml.tree.categories import Column, encode, holds_words, name_of, recode, select_columns

ROWS_WORTH_A_COPY = 1 << 14  # a frame this short is copied whole sooner than it is taken apart

Categories = list[np.ndarray | None]


class Columns:
    """Columns of different dtypes, left where they are. Like an array, it can be sliced into a block."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        self.columns = columns
        self.shape = len(columns[0]), len(columns)
        self.size = self.shape[0] * self.shape[1]
        self.dtype = np.result_type(np.float32, *{column.dtype for column in columns})

    def __getitem__(self, index: Any) -> Any:
        rows, wanted = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(wanted, slice):
            parts = [column[rows] for column in self.columns[wanted]]
            return np.array(parts, float_dtype(np.result_type(*{part.dtype for part in parts}))).T
        rows, wanted = np.broadcast_arrays(rows, wanted)
        cells = np.empty(rows.shape)
        for position in np.unique(wanted):
            chosen = wanted == position
            cells[chosen] = self.columns[position][rows[chosen]]
        return cells


def float_dtype(dtype: np.dtype) -> type:
    """float32 where that holds every value of `dtype`, else float64."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


@dataclass(frozen=True)
class Table(Features):
    """`values` may also be `Columns`. `categories` has each column's levels, or None for numbers."""

    categories: Categories | None = None

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray | Columns)

    @property
    def n_levels(self) -> np.ndarray:
        """For each column, at least 1 if it holds categories, else 0."""
        if self.categories is None:
            return np.zeros(self.n_columns, np.int32)
        counts = [0 if levels is None else max(len(levels), 1) for levels in self.categories]
        return np.array(counts, np.int32)

    def block(self, rows: slice = slice(None)) -> Any:
        """Aligned as well, since the kernels count strides in cells."""
        block = super().block(rows)
        return block if self.is_sparse or block.flags.aligned else block.copy("K")

    def cut(self, rows: slice) -> "Table":
        """A view of some rows of a dense table."""
        is_array = isinstance(self.values, np.ndarray)
        values = self.values[rows] if is_array else Columns([column[rows] for column in self.values.columns])
        return replace(self, values=values, first_row=rows.start)

    def with_categories(self, categories: Categories | None) -> "Table":
        """The same rows, with codes that are positions in these lists, which hold all of their levels."""
        if categories is None or categories is self.categories:
            return self
        columns = self.values.columns if isinstance(self.values, Columns) else self.values.T
        recoded = [
            column if levels is None else recode(column, position, own, levels)
            for position, (column, own, levels) in enumerate(
                zip_longest(columns, self.categories or [], categories)
            )
        ]
        return replace(self, values=Columns(recoded), categories=categories)

    def column_block(self, columns: slice) -> np.ndarray:
        block = self.values[:, columns]
        return np.require(block, float_dtype(block.dtype), "A")

    def each_column(self, positions: Iterable[int]) -> Iterator[np.ndarray]:
        """Those columns as dense vectors, one at a time."""
        values = self.values.tocsc() if self.is_sparse else self.values
        for position in positions:
            if self.is_sparse:
                column, stored = np.zeros(self.n_rows), slice(*values.indptr[position : position + 2])
                column[values.indices[stored]] = values.data[stored]
                yield column
            else:
                yield values[:, position : position + 1][:, 0]

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values at these rows, in the column that goes with each place along their last axis."""
        if not self.is_sparse:
            return np.asarray(self.values[rows, columns], np.float64)
        return read_cells(
            self.kernel_rows(), np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(columns, np.int32)
        )

    def kernel_rows(self, rows: slice = slice(None)) -> Any:
        """Those rows in the form that the walk reads."""
        block = self.block(rows)
        if isinstance(block, np.ndarray):
            return block
        values, columns = np.ascontiguousarray(block.data), np.ascontiguousarray(block.indices, np.int32)
        return values, columns, block.indptr.astype(np.int64)


def read_table(X: Any, categorical_features: Any) -> Table:
    """Read training rows, and find the levels of their category columns."""
    by_dtype = isinstance(categorical_features, str)
    is_named = not by_dtype and categorical_features is not None and len(categorical_features) > 0
    columns, names = _split(X, has_categories=is_named)
    if not columns:
        return _read_numbers(X)
    if is_named:
        is_category = select_columns(categorical_features, len(columns), names).tolist()
    else:
        is_category = [by_dtype and holds_words(column) for column in columns]

    categories: Categories = [None] * len(columns)
    arrays = []
    for position, column in enumerate(columns):
        if is_category[position]:
            categories[position], codes = encode(column, position)
            arrays.append(codes)
        else:
            arrays.append(_numbers(column, position))
    return Table(Columns(arrays), names, categories if any(is_category) else None)


def read_rows(X: Any, categories: Categories | None, check: Callable[[int, Any], None]) -> Table:
    """Read rows for a fitted tree, matching categories by value. `check` is given the width and names."""
    if type(X) is np.ndarray and categories is None and X.ndim == 2 and X.size and X.dtype.kind == "f":
        check(X.shape[1], None)  # the commonest case, in the fewest steps
        return Table(X)
    is_small_frame = type(X) is not np.ndarray and is_into_dataframe(X) and len(X) <= ROWS_WORTH_A_COPY
    has_categories = categories is not None
    columns, names = ([], None) if is_small_frame and not has_categories else _split(X, has_categories)
    if not columns:
        table = _read_numbers(X)
        check(table.n_columns, table.names)
        return table
    check(len(columns), names)
    arrays = [
        _numbers(column, position) if levels is None else encode(column, position, levels)[1]
        for position, (column, levels) in enumerate(zip_longest(columns, categories or []))
    ]
    return Table(Columns(arrays), names, categories)


def _read_numbers(X: Any) -> Table:
    features = read_features(X)
    return Table(features.values, features.names)


def _split(X: Any, has_categories: bool) -> tuple[list[Column], np.ndarray | None]:
    """The columns and their names; no columns if X is better read, or refused, as one matrix."""
    if type(X) is np.ndarray and X.dtype.kind in "fiub" and not has_categories:
        return [], None
    if is_chunked(X):
        return [], None
    if sparse.issparse(X):
        if has_categories:
            raise ValueError("categorical_features cannot be used with sparse X. Pass a dense table.")
        return [], None
    if not has_categories and _is_small_plain_frame(X):
        return [], None
    if (frame := as_frame(X)) is not None:
        dtypes = set(frame.schema.dtypes())
        is_matrix = len(dtypes) == 1 and dtypes.pop().is_numeric() and not has_categories
        if is_matrix or not len(frame):
            return [], None
        return list(frame.iter_columns()), column_names(frame)
    values = np.where(X.mask, np.array(None), X.data) if np.ma.is_masked(X) else np.asarray(X)
    if values.dtype.kind in "US" and not isinstance(X, np.ndarray):
        values = np.array(X, dtype=object)  # NumPy would spell the numbers among the words
    if values.ndim != 2 or not values.size or not (has_categories or values.dtype.kind in "OUST"):
        return [], None
    return list(values.T), None


def _is_small_plain_frame(X: Any) -> bool:
    """True for a short pandas frame of NumPy numbers."""
    if not is_pandas_dataframe(X) or len(X) > ROWS_WORTH_A_COPY:
        return False
    return all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(X.dtypes))


def _numbers(column: Column, position: int) -> np.ndarray:
    """A numeric column in its own memory and dtype, unless it has missing values to turn into NaN."""
    try:
        values = column.to_numpy() if isinstance(column, nw.Series) else column
        if values.dtype.kind in "fiub":
            return values
        if isinstance(column, nw.Series):
            return column_numbers(column)
        if values.dtype.kind not in "OUST":
            raise ValueError(f"it holds {values.dtype} values")
        return np.array([np.nan if is_missing(value) else float(value) for value in values.tolist()])
    except ValueError as error:
        name = name_of(column, position)
        raise ValueError(
            f"Column {name!r} of X is not numeric, and is not one of the tree's categorical_features."
        ) from error
