"""Category columns: which they are, and their values as positions in a sorted list of levels."""

from typing import Any

import narwhals as nw
import numpy as np

from fastml.inputs.targets import is_missing

UNSEEN = -1
Column = nw.Series | np.ndarray


def holds_words(column: Column) -> bool:
    """Whether `categorical_features="from_dtype"` takes a column for categories."""
    if isinstance(column, nw.Series):
        if column.dtype != nw.Object:
            return column.dtype in (nw.String, nw.Categorical, nw.Enum)
        column = column.to_numpy()
    if column.dtype == object:
        return any(issubclass(kind, str | bytes) for kind in set(map(type, column)))
    return column.dtype.kind in "UST"


def select_columns(wanted: Any, n_columns: int, names: np.ndarray | None) -> np.ndarray:
    """A mask from `categorical_features` given as a mask, as positions or as names."""
    wanted, mask = np.asarray(wanted), np.zeros(n_columns, bool)
    if wanted.dtype == bool and wanted.shape == mask.shape:
        return wanted
    position_of: dict[Any, int] = {position: position for position in range(n_columns)}
    position_of |= {name: position for position, name in enumerate([] if names is None else names)}
    if wanted.dtype == bool or wanted.ndim != 1:
        raise ValueError(
            f"categorical_features must list columns, or be a mask of {n_columns}. Got shape {wanted.shape}."
        )
    for column in wanted.tolist():
        if column not in position_of:
            raise ValueError(f"categorical_features has {column!r}, which is not a column of X.")
        mask[position_of[column]] = True
    return mask


def encode(column: Column, levels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels, found unless given, and each row's position in them: NaN if missing, or UNSEEN."""
    distinct, codes = _factorize(column)
    missing = [is_missing(value) for value in distinct]
    if levels is None:
        levels = _sort([value for value, absent in zip(distinct, missing, strict=True) if not absent])
    position_of = dict(zip(levels.tolist(), range(len(levels)), strict=True))
    positions = [
        np.nan if absent else position_of.get(value, UNSEEN)
        for value, absent in zip(distinct, missing, strict=True)
    ]
    dtype = np.float32 if len(levels) < 1 << 24 else np.float64
    return levels, np.array([*positions, np.nan], dtype).take(codes)


def _sort(values: list) -> np.ndarray:
    """By value; where numbers and words are mixed, the numbers first."""
    return np.fromiter(sorted(values, key=lambda value: (isinstance(value, str), value)), object, len(values))


def _factorize(column: Column) -> tuple[list, np.ndarray]:
    """The distinct values in any order, and each row's position among them; -1 may stand for missing."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "fiub":
            numbers = np.unique(column)
            return numbers.tolist(), numbers.searchsorted(column)
        values = column.tolist()
        position_of = {value: position for position, value in enumerate(dict.fromkeys(values))}
        return list(position_of), np.fromiter(map(position_of.get, values), np.intp, len(values))
    if column.implementation.is_pandas_like():  # many times as fast as the route that suits every library
        codes, distinct = column.to_native().factorize()
        return distinct.tolist(), codes
    if column.dtype in (nw.Categorical, nw.Enum):
        column = column.cast(nw.String)
    present = column.drop_nulls().unique().to_list() if column.null_count() < len(column) else []
    if not present:
        return [], np.full(len(column), -1)
    codes = column.replace_strict(present, list(range(len(present))), default=-1, return_dtype=nw.Int32)
    return present, codes.fill_null(-1).to_numpy()
