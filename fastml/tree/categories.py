"""Category columns: which they are, and their values as positions in a sorted list of levels."""

from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from fastml.inputs.targets import is_missing

UNSEEN = -1
LEVELS_A_SEARCH = 32  # a binary search takes as long as hashing this many levels
WHOLE_IN_FLOAT32 = 1 << 24  # it holds every whole number up to this
Column = nw.Series | np.ndarray


def holds_words(column: Column) -> bool:
    """Whether `categorical_features="from_dtype"` takes a column for categories."""
    if isinstance(column, nw.Series):
        if column.dtype != nw.Object:
            return column.dtype in (nw.String, nw.Binary, nw.Categorical, nw.Enum)
        column = column.to_numpy()
    if column.dtype == object:
        return any(issubclass(kind, str | bytes) for kind in set(map(type, column)))
    return column.dtype.kind in "UST"


def name_of(column: Column, position: int) -> object:
    """What an error calls a column."""
    return column.name if isinstance(column, nw.Series) else position


def select_columns(wanted: Any, n_columns: int, names: np.ndarray | None) -> np.ndarray:
    """A mask from `categorical_features` given as a mask, or as positions and names."""
    given = np.asarray(wanted)
    if given.dtype == bool and given.shape == (n_columns,):
        return given
    if given.dtype == bool or given.ndim != 1:
        raise ValueError(
            f"categorical_features must list columns, or be a mask of {n_columns}. Got shape {given.shape}."
        )
    position_of: dict[Any, int] = {position: position for position in range(n_columns)}
    position_of |= {name: position for position, name in enumerate([] if names is None else names)}
    mask = np.zeros(n_columns, bool)
    for column in np.asarray(wanted, object).tolist():
        if column not in position_of:
            raise ValueError(f"categorical_features has {column!r}, which is not a column of X.")
        mask[position_of[column]] = True
    return mask


def encode(column: Column, position: int, levels: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels, found unless given, and each row's code: its level's position, NaN or UNSEEN."""
    name = name_of(column, position)
    try:
        distinct, picks = _factorize(column)
        present = dict.fromkeys(value for value in distinct if not is_missing(value))
    except TypeError as error:
        raise TypeError(f"Column {name!r} of X holds values that cannot be categories: {error}.") from None
    if levels is None:
        levels = _sort_levels(present)
    code_of = _look_up(present, levels)
    if unseen := [value for value in present if value not in code_of]:
        _refuse_respelt(unseen, levels, name)
        code_of |= dict.fromkeys(unseen, UNSEEN)
    codes = [code_of.get(value, np.nan) for value in distinct]
    dtype = np.float32 if len(levels) < WHOLE_IN_FLOAT32 else np.float64
    return levels, np.array([*codes, np.nan], dtype).take(picks)


def merge_levels(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The levels of a column in two chunks. None is a chunk in which it holds no words."""
    if first is None or second is None:
        return second if first is None else first
    return _sort_levels(dict.fromkeys([*first, *second]))


def recode(column: np.ndarray, position: int, own: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
    """Positions in `levels`, from positions in a chunk's `own` levels or, if it has none, from numbers."""
    if own is None:
        return encode(column, position, levels)[1]
    codes = encode(np.append(own, np.nan), position, levels)[1]
    return codes.take(np.where(np.isnan(column), len(own), column).astype(np.intp))


def _look_up(values: Collection, levels: np.ndarray) -> dict[Any, int]:
    """The position of each level; or, to spare a few rows the cost of many levels, of just their own."""
    if len(values) * LEVELS_A_SEARCH < len(levels):
        with suppress(TypeError):  # the values cannot be compared
            positions = [bisect_left(levels, value, hi=len(levels) - 1) for value in values]
            found = {levels[position]: position for position in positions}
            if all(value in found for value in values):
                return found
    return dict(zip(levels.tolist(), range(len(levels)), strict=True))


def _sort_levels(values: Collection) -> np.ndarray:
    """By value. If they cannot all be compared: the numbers first, then the rest as text."""
    try:
        ordered = sorted(values)
    except TypeError:
        ordered = sorted(value for value in values if isinstance(value, Real))
        ordered += sorted((value for value in values if not isinstance(value, Real)), key=str)
    return np.fromiter(ordered, object, len(ordered))


def _refuse_respelt(unseen: list, levels: np.ndarray, name: object) -> None:
    """A column of 1s that comes back as "1"s was read in wrongly. Its rows would all count as unseen."""

    def spell(value: object) -> str:
        return str(value).removesuffix(".0")

    were_words = len(levels) > 0 and isinstance(levels[0], str)
    suspects = {spell(value): value for value in unseen if isinstance(value, str) != were_words}
    for level in levels if suspects else []:
        if spell(level) in suspects:
            raise ValueError(
                f"Column {name!r} of X has {suspects[spell(level)]!r}, where the tree was fitted with "
                f"{level!r}. Give the column the type that it had then."
            )


def _factorize(column: Column) -> tuple[list, np.ndarray]:
    """The distinct values in any order, and each row's position among them; -1 may stand for missing.

    Each library's own way is many times as fast as one that suits them all.
    """
    if isinstance(column, np.ndarray):
        return _factorize_array(column)
    if column.implementation.is_pandas_like():
        picks, distinct = column.to_native().factorize()
        return distinct.tolist(), picks
    if column.implementation.is_pyarrow():
        encoded = column.to_native().dictionary_encode().combine_chunks()
        listed = [*encoded.dictionary.to_pylist(), None]  # some may be in no row
        used, picks = _factorize_array(encoded.indices.cast("int64").fill_null(-1).to_numpy())
        return [listed[position] for position in used], picks
    if column.dtype == nw.Object or column.dtype.is_nested():
        return _factorize_array(column.to_numpy())
    if column.dtype in (nw.Categorical, nw.Enum):
        column = column.cast(nw.String)
    present = column.drop_nulls().unique().to_list()
    if not present:
        return [], np.full(len(column), -1)
    picks = column.replace_strict(present, list(range(len(present))), default=-1, return_dtype=nw.Int32)
    return present, picks.fill_null(-1).to_numpy()


def _factorize_array(column: np.ndarray) -> tuple[list, np.ndarray]:
    if column.dtype.kind in "fiub":
        numbers = np.unique(column)
        return numbers.tolist(), numbers.searchsorted(column)
    if column.dtype.kind in "mM":  # in any other unit, times may be listed as bare integers
        column = column.astype(f"{column.dtype.kind}8[us]")
    values = column.tolist()
    position_of = {value: position for position, value in enumerate(dict.fromkeys(values))}
    return list(position_of), np.fromiter(map(position_of.get, values), np.intp, len(values))
