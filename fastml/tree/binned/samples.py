"""Training rows in chunks, from a table in this process or from a Dask collection."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.chunked_rows import AnyFeatures
from fastml.backends.chunks import Chunks, InMemory, ThisProcess
from fastml.backends.memory import fits
from fastml.backends.opening import Opened, TargetKind, open_chunks
from fastml.backends.rows import Rows, split_rows
from fastml.inputs import is_chunked
from fastml.inputs.targets import require_some_weight
from fastml.tree.categories import merge_levels
from fastml.tree.problem import Sample
from fastml.tree.tables import Categories, Table, read_table

# As `split_rows` counts: a code costs less than a cell of X, and so does the rest of a row.
CODE_WORK, CODE_CELLS, ROW_CELLS = 1 / 4, 1 / 8, 2
BYTES_A_CELL, BYTES_A_ROW = 4, 32  # at most, of all that the chunks keep


class ChunkedSample(NamedTuple):
    """`table` describes X, and need hold none of it."""

    table: Table
    chunks: Chunks
    read: Callable[[Any], Sample]  # gives a chunk's rows, with codes for its own categories
    sizes: list[int]  # each chunk's rows that have weight
    n_classes: np.ndarray
    total_weight: float
    is_weighted: bool


def cut_into_chunks(sample: Sample, threads: int) -> ChunkedSample:
    table, targets, weights, n_classes = sample
    _require_dense(table)
    site = InMemory(threads) if _has_room(*table.values.shape) else ThisProcess(threads)
    chunks = [
        Sample(table.cut(rows), targets[rows], None if weights is None else weights[rows], n_classes)
        for rows in _split(*table.values.shape)
    ]
    sizes = [*map(_count_rows, chunks)]
    return ChunkedSample(
        table, Chunks(site, chunks), Sample._make, sizes, n_classes, sample.total_weight, weights is not None
    )


def is_oversized(X: Any) -> bool:
    """True for an array so large that even its y is best read a chunk at a time."""
    return isinstance(X, np.ndarray) and X.ndim == 2 and not _has_room(*X.shape)


def open_tables(
    X: Any, y: Any, sample_weight: Any, categorical_features: Any, threads: int, kind: TargetKind
) -> Opened:
    """Each chunk is read as a table of its own, with the categories that it happens to hold."""
    parts = X if is_chunked(X) else tuple(X[rows] for rows in _split(*X.shape))
    read = partial(read_table, categorical_features=categorical_features)
    opened = open_chunks(parts, y, sample_weight, threads, kind, several=True, read=read)
    _require_dense(opened.rows.features)
    return opened


def _split(n_rows: int, n_columns: int) -> list[slice]:
    return split_rows(n_rows, n_columns * CODE_WORK, n_columns * CODE_CELLS + ROW_CELLS)


def _has_room(n_rows: int, n_columns: int) -> bool:
    return fits(2 * n_rows * (BYTES_A_CELL * n_columns + BYTES_A_ROW))


def _require_dense(X: AnyFeatures) -> None:
    if X.is_sparse:
        raise ValueError("max_bins cannot be used with sparse X. Leave it None, or pass a dense table.")


def open_sample(opened: Opened, n_classes: np.ndarray, make_sample: Callable[..., Sample]) -> ChunkedSample:
    """`make_sample(table, y, weights)` checks a chunk, and is run each time that one is read."""
    chunks, X, read = opened.rows.chunks, opened.rows.features, partial(_read, make_sample)
    found = chunks.total(partial(_describe, read), _join_descriptions)
    require_some_weight(sum(found.sizes))
    outline = Table(np.broadcast_to(np.nan, (X.n_rows, X.n_columns)), X.names, found.categories)
    return ChunkedSample(outline, chunks, read, found.sizes, n_classes, found.total_weight, found.is_weighted)


def _read(make_sample: Callable[..., Sample], rows: Rows) -> Sample:
    return make_sample(rows.features, *rows.alongside)


class _Description(NamedTuple):
    categories: Categories | None
    sizes: list[int]
    total_weight: float
    is_weighted: bool


def _describe(read: Callable[[Rows], Sample], rows: Rows) -> _Description:
    chunk = read(rows)
    return _Description(
        chunk.table.categories, [_count_rows(chunk)], chunk.total_weight, chunk.weights is not None
    )


def _join_descriptions(first: _Description, second: _Description) -> _Description:
    categories = first.categories or second.categories
    if first.categories and second.categories:
        categories = [*map(merge_levels, first.categories, second.categories)]
    return _Description(
        categories, first.sizes + second.sizes, first.total_weight + second.total_weight, first.is_weighted
    )


def _count_rows(chunk: Sample) -> int:
    return len(chunk.targets) if chunk.weights is None else int(np.count_nonzero(chunk.weights))
