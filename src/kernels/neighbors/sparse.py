"""The scan of sparse rows. Lanes hold queries: a row's stored values give a lower bound for each of them."""

from typing import NamedTuple

import numpy as np

from fastml.kernels.compiling import inline, kernel
from fastml.kernels.csr import SparseRows
from fastml.kernels.neighbors.metrics import Buffer, Metric
from fastml.kernels.neighbors.shortlist import STRIP_VECTORS, Shortlists, clear, note, offer
from fastml.kernels.vector import (
    Block,
    bits,
    columns,
    formula,
    load,
    load_clipped,
    lowest_bit,
    repeat,
    stack,
    zeros,
)

NO_COLUMN = 1 << 62


class QueryTable(NamedTuple):
    """At most STRIP queries, dense over the columns that any of them stores."""

    columns: Buffer  # ascending
    values: Buffer  # (1 + those columns, STRIP); the first line is zero
    lines: Buffer  # for every column of X, its line in `values`


@formula
def _against_zero(metric: Metric, table: QueryTable) -> Block:
    """The sums between each query and a row of zeros."""
    like = zeros(np.float64, 1, STRIP_VECTORS)

    def add_column(line: Block, sums: Block) -> Block:
        return metric.add(sums, 0.0, load(like, table.values[line + 1], 0), table.columns[line])

    return repeat(table.columns.shape[0], add_column, metric.start(like))


@formula
def _survivors(
    metric: Metric, X: SparseRows, row: Block, table: QueryTable, whole: Block, lists: Shortlists
) -> Block:
    """A bit for each query whose list the row may enter. Rows come in order, so it would lose a tie."""
    like, start = zeros(np.float64, 1, STRIP_VECTORS), X.starts[row].astype(np.int64)

    def halves(both: Block) -> tuple[Block, Block]:
        rows = list(both.each_row())
        return stack(rows[: whole.rows]), stack(rows[whole.rows :])

    def add_column(position: Block, both: Block) -> Block:
        column, x = X.columns[start + position], X.values[start + position].astype(np.float64)
        q = load(like, table.values[table.lines[column]], 0)
        return stack(metric.add_stored(*halves(both), x, q, column))

    sums = repeat(X.starts[row + 1] - start, add_column, stack([metric.start(like)] * 2))
    least = metric.least_total(*halves(sums), whole)
    ruled_out = (least > load_clipped(like, lists.limits, 0)) | (least >= load_clipped(like, lists.ties, 0))
    return bits(~ruled_out & (columns(like) < lists.limits.shape[0])).astype(np.int64)


@formula
def _start(metric: Metric) -> Block:
    return metric.start(zeros(np.float64))


@formula
def _add(metric: Metric, sums: Block, x: Block, q: Block, column: Block) -> Block:
    return metric.add(sums, x, q, column)


@formula
def _note_pair(metric: Metric, lists: Shortlists, sums: Block, count: Block) -> Block:
    return note(lists, zeros(np.float64), count, lambda _: metric.total(sums))


@inline
def _measure_pair(metric: Metric, X: SparseRows, row: int, queries: SparseRows, query: int) -> Block:
    """Their sums, in every lane, from merging the columns that either stores."""
    sums, i, j = _start(metric), np.int64(X.starts[row]), queries.starts[query]
    while True:
        x_column = X.columns[i] if i < X.starts[row + 1] else NO_COLUMN
        q_column = queries.columns[j] if j < queries.starts[query + 1] else NO_COLUMN
        column = min(x_column, q_column)
        if column == NO_COLUMN:
            return sums
        x = np.float64(X.values[i]) if x_column == column else 0.0
        q = queries.values[j] if q_column == column else 0.0
        sums = _add(metric, sums, x, q, column)
        i, j = i + (x_column == column), j + (q_column == column)


@kernel
def scan_sparse(
    metric: Metric, X: SparseRows, queries: SparseRows, table: QueryTable, lists: Shortlists, rows: np.ndarray
) -> None:
    """Offer every row to the queries that it may suit. `rows` (1,) is scratch."""
    for query in range(len(lists.counts)):
        clear(metric, lists, query)
    whole = _against_zero(metric, table)
    for row in range(len(X.starts) - 1):
        rows[0] = row
        waiting = _survivors(metric, X, row, table, whole, lists)
        while waiting:
            query = lowest_bit(waiting)
            waiting &= waiting - 1
            sums = _measure_pair(metric, X, row, queries, query)
            offer(metric, lists, query, _note_pair(metric, lists, sums, len(rows)), rows)
