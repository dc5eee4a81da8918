"""An exact tree holds all its columns in sorted order. This refuses the tables for which it cannot."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastml.backends.memory import fits, room
from fastml.inputs import is_chunked
from fastml.tree.tables import Table

ADVICE = "Fit a DecisionTreeClassifier or DecisionTreeRegressor with max_bins, such as max_bins=255."
ITEM_BYTES, CODE_BYTES, ROW_BYTES = 8, 2, 20
PROBED_ROWS = 1024


class TooLargeError(MemoryError, ValueError):
    """X cannot be held in memory."""


@contextmanager
def must_be_held(X: Any = None) -> Iterator[None]:
    """Refuse a Dask collection, and say what to do if memory runs out."""
    if is_chunked(X):
        raise TooLargeError(f"An exact tree needs its rows in memory, but X is a Dask collection. {ADVICE}")
    try:
        yield
    except TooLargeError:
        raise
    except MemoryError as error:
        raise TooLargeError(f"There is not enough memory for an exact tree on X. {ADVICE}") from error


def require_room_to_sort(table: Table, may_code: bool) -> None:
    """Refuse a memory map in good time: a system that runs out of memory may kill without warning."""
    if not _is_mapped(table.values) or fits(ITEM_BYTES * table.n_cells + ROW_BYTES * table.n_rows):
        return
    probed = table.values[:: table.n_rows // PROBED_ROWS + 1]
    row_bytes = ROW_BYTES
    for column in probed.T:
        counts = np.unique(column, return_counts=True)[1]
        sorted_bytes = ITEM_BYTES * (1 - counts.max() / len(column))  # the most common value takes none
        row_bytes += (
            min(sorted_bytes, CODE_BYTES) if may_code and 2 * len(counts) < len(column) else sorted_bytes
        )
    if (needed := row_bytes * table.n_rows) > (left := room()):
        raise TooLargeError(
            f"An exact tree on X needs {needed / 1e6:,.0f} MB, and {left / 1e6:,.0f} MB is free. {ADVICE}"
        )


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)
