"""Smaller tables taken from the rows. Those of a table in chunks stay where chunks are held."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from fastml.backends.chunked_rows import AnyRows, ChunkedRows, Outline, in_task
from fastml.backends.chunks import Chunks
from fastml.backends.memory import scratch
from fastml.backends.rows import Rows, split_rows
from fastml.backends.threads import run_each
from fastml.inputs import Features
from fastml.kernels.linear.tables import take_along_columns

Result = TypeVar("Result")

GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples fall evenly, and never in step with a period in the data
RUN_ROWS = 8  # adjacent rows share their cache lines in column-major order
GLIMPSED_ROWS, GLIMPSED_CHUNKS = 512, 8
COPY_EFFORT = 4  # of a cell
CELLS_COPIED_AT_ONCE = 1 << 16


def total_weight(rows: AnyRows) -> float:
    return sum(rows.each_chunk(_weigh))


def _weigh(rows: Rows) -> float:
    weights = rows.alongside[1]
    return rows.features.n_rows if weights is None else weights.sum()


def sample(rows: AnyRows, count: float, most_chunks: int = 1) -> tuple[AnyRows, float]:
    """A copy of about `count` rows from all over the table, and their total weight."""
    share = count / rows.features.n_rows
    if isinstance(rows, Rows):
        return (copy := copy_rows(rows, share)), _weigh(copy)
    joined = _gather(rows.chunks, share, most_chunks)
    outlines, weights = zip(*joined.each(lambda copy: (Outline.of(copy.features), _weigh(copy))), strict=True)
    kept = np.flatnonzero(weights).tolist()
    return ChunkedRows(joined.pick(kept), [outlines[position] for position in kept]), sum(weights)


def glimpse(rows: AnyRows, read: Callable[[Rows], Result]) -> Result:
    """`read` of enough rows to tell where each column lies and how far it spreads. There may be none."""
    if isinstance(rows, Rows):
        if rows.features.n_rows > GLIMPSED_ROWS or rows.alongside[1] is not None:
            return read(copy_rows(rows, GLIMPSED_ROWS / rows.features.n_rows))
        return read(Rows(Features(rows.features.block()), rows.alongside))
    ends = np.cumsum([outline.n_rows for outline in rows.outlines])
    chosen = np.unique(ends.searchsorted((np.arange(GLIMPSED_CHUNKS) + 0.5) / GLIMPSED_CHUNKS * ends[-1]))
    share = GLIMPSED_ROWS / np.diff(ends, prepend=0)[chosen].sum()
    return _gather(rows.chunks.pick(chosen.tolist()), share).each(read)[0]


def _gather(chunks: Chunks[Rows], share: float, most_chunks: int = 1) -> Chunks[Rows]:
    return chunks.map(lambda rows: copy_rows(in_task(rows), share)).join(_join, most_chunks)


def _join(*parts: Rows) -> Rows:
    tables, features = [part.features.values for part in parts], parts[0].features
    values = sparse.vstack(tables, "csr") if features.is_sparse else np.concatenate(tables)
    pieces = zip(*(part.alongside for part in parts), strict=True)
    alongside = tuple(None if some[0] is None else np.concatenate(some) for some in pieces)
    return Rows(Features(values, features.names), alongside)


def copy_rows(rows: Rows, share: float = 1, dtype: Any = None) -> Rows:
    """That share of the rows, evenly spread, less any of weight 0."""
    features, weights = rows.features, rows.alongside[1]
    picked = np.arange(features.n_rows) if share >= 1 else _spread_runs(features.n_rows, share)
    if weights is not None:
        picked = picked[weights[picked] > 0]
    if features.is_sparse:
        values = features.values[picked]
    else:
        values = _take(features.values, picked, dtype or features.dtype, rows.threads)
    alongside = tuple(None if array is None else array[picked] for array in rows.alongside)
    return Rows(Features(values, features.names), alongside, rows.threads)


def _spread_runs(n_rows: int, share: float) -> np.ndarray:
    """One run of rows from each of several equal stretches."""
    stretches = np.arange(max(1, round(n_rows * share / RUN_ROWS)))
    within = stretches * GOLDEN_RATIO % 1 * (1 - share)
    starts = ((stretches + within) * (n_rows / len(stretches))).astype(np.intp)
    picked = (starts[:, None] + np.arange(RUN_ROWS)).ravel()
    return picked[picked < n_rows]


def _take(table: np.ndarray, picked: np.ndarray, dtype: Any, threads: int) -> np.ndarray:
    """table[picked] in the table's own order, a piece at a time so that nothing is held twice."""
    shape = len(picked), table.shape[1]
    if shape[0] * shape[1] <= CELLS_COPIED_AT_ONCE:
        return np.asarray(table[picked], dtype, "C" if table.strides[1] == table.itemsize else "F")
    by_column = table.strides[0] == table.itemsize and shape[0] >= shape[1] and table.dtype == dtype
    copy = scratch(shape[::-1], dtype).T if by_column else scratch(shape, dtype)

    def take_rows(some: slice) -> None:
        copy[some] = table[picked[some]]

    def take_columns(some: slice) -> None:
        take_along_columns(table[:, some], picked, copy[:, some])

    n_lines, length = shape[::-1] if by_column else shape
    step = 1 + CELLS_COPIED_AT_ONCE // length
    pieces = [slice(first, min(first + step, n_lines)) for first in range(0, n_lines, step)]
    run_each(take_columns if by_column else take_rows, pieces, threads)
    return copy


def some_columns(rows: AnyRows, columns: np.ndarray) -> AnyRows:
    """All the rows, with a copy of only these columns."""
    if isinstance(rows, Rows):
        return _copy_columns(columns, rows)
    chunks = rows.chunks.map(lambda chunk: _copy_columns(columns, in_task(chunk)))
    return ChunkedRows(chunks, chunks.each(lambda chunk: Outline.of(chunk.features)))


def _copy_columns(columns: np.ndarray, rows: Rows) -> Rows:
    features = rows.features
    if features.is_sparse:
        values = features.values[:, columns]
    else:
        values = scratch((features.n_rows, len(columns)), features.dtype)
        pieces = split_rows(features.n_rows, COPY_EFFORT * len(columns), len(columns))
        run_each(partial(_copy_piece, features.values, columns, values), pieces, rows.threads)
    return replace(rows, features=Features(values, first_row=features.first_row))


def _copy_piece(table: np.ndarray, columns: np.ndarray, copy: np.ndarray, some: slice) -> None:
    copy[some] = table[some, columns]
