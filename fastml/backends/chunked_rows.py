"""A table in chunks, which answers the same passes as `Rows` does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastml.backends.chunks import Chunks
from fastml.backends.rows import Rows, add_results
from fastml.backends.threads import count_threads
from fastml.inputs import Features

Result = TypeVar("Result")


class Outline(NamedTuple):
    """What the caller's process knows of a chunk's X."""

    n_rows: int
    n_columns: int
    n_cells: int
    dtype: np.dtype
    is_sparse: bool
    names: np.ndarray | None

    @classmethod
    def of(cls, X: Features) -> "Outline":
        return cls(X.n_rows, X.n_columns, X.n_cells, X.dtype, X.is_sparse, X.names)


class ChunkedFeatures:
    """All that `Features` says about X, without its values."""

    def __init__(self, chunks: Chunks[Rows], outlines: list[Outline]) -> None:
        self._chunks = chunks
        self.outlines = outlines
        self.n_rows = sum(outline.n_rows for outline in outlines)
        self.n_cells = sum(outline.n_cells for outline in outlines)
        self.cells_per_row = max(1, self.n_cells / max(1, self.n_rows))
        _, self.n_columns, _, self.dtype, self.is_sparse, self.names = outlines[0]

    def column_name(self, position: int) -> object:
        return position if self.names is None else self.names[position]

    def require_finite(self, allow_nan: bool = False) -> None:
        self._chunks.each(lambda rows: rows.features.require_finite(allow_nan))


@dataclass(frozen=True)
class ChunkedRows:
    """Each chunk is a `Rows`, whose features know their `first_row`. A pass is one round trip."""

    chunks: Chunks[Rows]
    outlines: list[Outline]

    @cached_property
    def features(self) -> ChunkedFeatures:
        return ChunkedFeatures(self.chunks, self.outlines)

    def total(
        self,
        run_pass: Callable[..., Result],
        effort: float = 1,
        merge: Callable[[Result, Result], Result] = add_results,
        result_cells: float = 0,
    ) -> Result:
        return self.chunks.total(partial(_total, run_pass, effort, merge, result_cells), merge)

    def each(self, run_pass: Callable[..., Result], effort: float = 1) -> list[Result]:
        return [result for some in self.chunks.each(partial(_each, run_pass, effort)) for result in some]

    def each_chunk(self, task: Callable[[Rows], Result]) -> list[Result]:
        return self.chunks.each(lambda rows: task(in_task(rows)))

    def with_alongside(self, change: Callable[..., tuple]) -> "ChunkedRows":
        return replace(self, chunks=self.chunks.map(lambda rows: rows.with_alongside(change)))


AnyRows: TypeAlias = Rows | ChunkedRows
AnyFeatures: TypeAlias = Features | ChunkedFeatures


def in_task(rows: Rows) -> Rows:
    """A chunk, set to use the threads that the running task may."""
    return replace(rows, threads=count_threads(None))


def _total(run_pass: Callable, effort: float, merge: Callable, result_cells: float, rows: Rows) -> Any:
    return in_task(rows).total(run_pass, effort, merge, result_cells)


def _each(run_pass: Callable, effort: float, rows: Rows) -> list:
    return in_task(rows).each(run_pass, effort)
