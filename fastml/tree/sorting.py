"""Sorts the columns of a table on threads, within a budget of memory."""

import math

import numpy as np

from fastml.kernels.tree.growth import COLUMN, Sorter
from fastml.tree.crew import Crew
from fastml.tree.tables import Table, float_dtype

CACHE_LINE = 64
FEWEST_CELLS, MOST_CELLS = 1 << 14, 1 << 23  # in one call: enough to hide Python, few enough for Ctrl-C
SCRATCH_A_ROW, SCRATCH_A_CELL = 24, 2  # bytes that all threads together may take
TASKS_A_THREAD = 4  # since sparse columns differ in length


def sort_columns(
    table: Table, ids: np.ndarray, most_codes: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and their items, for the rows `ids`. See src/kernels/tree/items.pxi.

    A dense column with at most `most_codes` distinct values is coded instead.
    """
    n_rows, n_columns, n_levels = table.n_rows, table.n_columns, table.n_levels
    places = None
    if len(ids) < n_rows:
        places = np.full(n_rows, -1, np.int32)
        places[ids] = np.arange(len(ids))
    columns = np.zeros(n_columns, COLUMN)
    items = np.empty(table.values.size + n_columns, np.uint64)  # what stays unused is never touched
    scratch = SCRATCH_A_ROW + SCRATCH_A_CELL * n_columns
    threads = min(threads, scratch // (2 * items.itemsize))  # each needs a column of values and one of items

    if table.is_sparse:
        by_column = table.values.tocsc()
        rows, bounds = by_column.indices.astype(np.int32, copy=False), by_column.indptr.astype(np.int64)
        width = math.ceil(n_columns / max(TASKS_A_THREAD * threads, by_column.nnz / MOST_CELLS))

        def sort(sorter: Sorter, first: int) -> bool:
            edges = bounds[first : first + width + 1]
            return sorter.sort_sparse(by_column.data, rows, edges, first, edges[0] + first)
    else:
        width = _block_width(table, threads, scratch // threads - items.itemsize)

        def sort(sorter: Sorter, first: int) -> bool:
            block = table.column_block(slice(first, first + width))
            return sorter.sort_dense(block, first, first * (n_rows + 1))

    crew = Crew(lambda _: Sorter(items, columns, n_levels, places, n_rows, most_codes), threads)
    if not all(crew.do_each(sort, [(first,) for first in range(0, n_columns, width)])):
        table.require_finite(allow_nan=True)
    return columns, items


def _block_width(table: Table, threads: int, scratch: int) -> int:
    """How many columns to read at once: a cache line's worth, if `scratch` bytes a row allow it."""
    cell_size = np.dtype(float_dtype(table.values.dtype)).itemsize
    widest = min(min(CACHE_LINE, scratch) // cell_size, MOST_CELLS // table.n_rows)
    widest = max(widest, FEWEST_CELLS // table.n_rows, 1)
    turns = math.ceil(table.n_columns / (threads * widest))
    return math.ceil(table.n_columns / (threads * turns))  # the same for every thread
