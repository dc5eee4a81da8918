"""Rows that are ready to learn from, whether in one table or in chunks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import Chunks, InMemory
from fastml.backends.memory import scratch
from fastml.inputs import Features

ROWS_AT_ONCE = 1 << 20  # bounds the temporary arrays, for tables whose rows outnumber the bytes of memory


class Lesson(NamedTuple):
    """A table, its targets in the network's dtype, and a mask of the rows that count."""

    features: Features
    targets: np.ndarray
    weights: np.ndarray | None
    chosen: np.ndarray


class Course(NamedTuple):
    """Lessons, none of them empty, and what the caller's process knows of them."""

    lessons: Chunks[Lesson]
    lengths: list[int]
    counts: list[int]  # of each lesson's chosen rows
    heaviest: float  # of the rows' weights
    cells_per_row: float
    is_sparse: bool
    dtype: np.dtype

    @classmethod
    def of(cls, lessons: Chunks[Lesson]) -> "Course":
        lengths, counts, heaviest, cells, are_sparse, dtypes = zip(*lessons.each(_survey), strict=True)
        taken = [position for position, count in enumerate(counts) if count]
        return cls(
            lessons.pick(taken),
            [lengths[position] for position in taken],
            [counts[position] for position in taken],
            max(heaviest),
            sum(cells) / len(cells),
            are_sparse[0],
            dtypes[0],
        )

    @property
    def n_rows(self) -> int:
        return sum(self.counts)

    @property
    def is_chunked(self) -> bool:
        return not isinstance(self.lessons.site, InMemory)


def _survey(lesson: Lesson) -> tuple:
    features, targets, weights, chosen = lesson
    heaviest = 1.0 if weights is None else float(weights.max())
    count = int(np.count_nonzero(chosen))
    return len(chosen), count, heaviest, features.cells_per_row, features.is_sparse, targets.dtype


def row_ranges(n_rows: int) -> list[slice]:
    return [slice(start, min(start + ROWS_AT_ONCE, n_rows)) for start in range(0, n_rows, ROWS_AT_ONCE)]


def row_by_row(make: Callable[[slice], np.ndarray], n_rows: int) -> np.ndarray:
    """`make(slice(0, n_rows))`, made a range at a time, and on disk if memory is short."""
    first, *others = row_ranges(n_rows)
    start = make(first)
    if not others:
        return start
    whole = scratch((n_rows, *start.shape[1:]), start.dtype)
    whole[first] = start
    for rows in others:
        whole[rows] = make(rows)
    return whole


def refuse_bad_cells(features: Features, dtype: np.dtype) -> None:
    """Raise an error if X holds a cell that is not finite in that dtype."""
    cells = features.values.data if features.is_sparse else features.values
    most = float(np.finfo(dtype).max)
    if not -most <= float(cells.min(initial=0)) <= float(cells.max(initial=0)) <= most:
        features.require_finite()
        raise ValueError(f"Input X contains a value too large for {dtype}, this network's dtype.")
