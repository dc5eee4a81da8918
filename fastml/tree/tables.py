"""X as trees read it: numbers and category codes, by columns to grow and by rows to predict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from fastml.inputs import Features, read_features
from fastml.inputs.frames import as_frame, column_names, column_numbers
from fastml.inputs.targets import _is_missing
from fastml.tree.categories import Column, encode, holds_words, select_columns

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
        return np.array(
            [0 if levels is None else max(len(levels), 1) for levels in self.categories], np.int32
        )

    def column_block(self, columns: slice) -> np.ndarray:
        block = self.values[:, columns]
        return np.require(block, float_dtype(block.dtype), "A")

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.asarray(self.values[rows, columns], np.float64) if len(rows) else np.empty(0)

    def kernel_rows(self, rows: slice = slice(None)) -> Any:
        """Those rows in the form that the walk reads."""
        block = self.block(rows)
        if isinstance(block, np.ndarray):
            return block
        parts = (block.data, None), (block.indices, np.int32), (block.indptr, np.int64)
        return tuple(np.ascontiguousarray(*part) for part in parts)


def read_table(X: Any, categorical_features: Any) -> Table:
    """Read training rows, and find the levels of their category columns."""
    by_dtype = isinstance(categorical_features, str)
    named = not by_dtype and categorical_features is not None and len(categorical_features) > 0
    columns, names = _split(X, named)
    if not columns:
        return _read_numbers(X)
    if named:
        mask = select_columns(categorical_features, len(columns), names).tolist()
    else:
        mask = [by_dtype and holds_words(column) for column in columns]
    return _join(columns, names, lambda position: encode(columns[position]) if mask[position] else None)


def read_rows(X: Any, categories: Categories | None, check: Callable[[int, Any], None]) -> Table:
    """Read rows for a fitted tree, matching categories by value. `check` is given the width and names."""
    columns, names = _split(X, categories is not None)
    if not columns:
        table = _read_numbers(X)
        check(table.n_columns, table.names)
        return table
    check(len(columns), names)
    known = categories or [None] * len(columns)
    return _join(columns, names, lambda at: None if known[at] is None else encode(columns[at], known[at]))


def _read_numbers(X: Any) -> Table:
    features = read_features(X)
    return Table(features.values, features.names)


def _split(X: Any, has_categories: bool) -> tuple[list[Column], np.ndarray | None]:
    """The columns and their names; no columns if X is better read, or refused, as one matrix."""
    if type(X) is np.ndarray and X.dtype.kind in "fiub" and not has_categories:
        return [], None
    if sparse.issparse(X):
        if has_categories:
            raise ValueError(
                "categorical_features cannot be used with sparse X. Pass a dense array or frame."
            )
        return [], None
    if (frame := as_frame(X)) is not None:
        dtypes = set(frame.schema.dtypes())
        is_matrix = len(dtypes) == 1 and dtypes.pop().is_numeric() and not has_categories
        return (
            ([], None) if is_matrix or not len(frame) else (list(frame.iter_columns()), column_names(frame))
        )
    values = np.where(X.mask, np.array(None), X.data) if np.ma.is_masked(X) else np.asarray(X)
    if values.dtype.kind in "US" and not isinstance(X, np.ndarray):
        values = np.array(X, dtype=object)  # NumPy would spell the numbers among the words
    if values.ndim != 2 or not values.size or not (has_categories or values.dtype.kind in "OUST"):
        return [], None
    return list(values.T), None


def _join(columns: list[Column], names: np.ndarray | None, coded: Callable[[int], Any]) -> Table:
    """`coded(position)` gives a category column's levels and codes, and None for a numeric one."""
    pairs = [coded(position) or (None, _numbers(column, position)) for position, column in enumerate(columns)]
    categories = [levels for levels, _ in pairs]
    has_categories = any(levels is not None for levels in categories)
    return Table(Columns([values for _, values in pairs]), names, categories if has_categories else None)


def _numbers(column: Column, position: int) -> np.ndarray:
    try:
        values = column.to_numpy() if isinstance(column, nw.Series) else column
        if values.dtype.kind in "fiub":
            return values
        if isinstance(column, nw.Series):
            return column_numbers(column)
        if values.dtype.kind not in "OUST":
            raise ValueError(f"it holds {values.dtype} values")
        return np.array([np.nan if _is_missing(value) else float(value) for value in values.tolist()])
    except ValueError as error:
        name = column.name if isinstance(column, nw.Series) else position
        raise ValueError(
            f"Column {name!r} of X is not numeric, and is not one of the tree's categorical_features."
        ) from error
