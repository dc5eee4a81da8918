"""The routes that look at every row: dense, sparse, and with the distances given."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from fastml.backends.rows import split_rows
from fastml.backends.threads import run_each
from fastml.kernels.compiling import bind
from fastml.kernels.csr import SparseRows
from fastml.kernels.neighbors.metrics import Metric
from fastml.kernels.neighbors.scan import run_strips, scan, scattering_step, select
from fastml.kernels.neighbors.shortlist import LANES, STRIP, UNLIMITED, Shortlists
from fastml.kernels.neighbors.sparse import QueryTable, scan_sparse
from fastml.kernels.tile import aligned_zeros, round_up
from fastml.neighbors import costs

FEWEST_ALIGNED_CELLS = 1 << 12  # a smaller table is scanned before aligning its panels would pay
MOST_SPREAD_CELLS = 1 << 16  # so few are scanned as dense before the sparse scan could set itself up
TRANSPOSING_EFFORT = 16  # high, so that a block of the copy stays in the cache


class Route(Protocol):
    """A way to fill shortlists. All give the same answer."""

    @property
    def X(self) -> Any: ...

    @property
    def cost(self) -> float:
        """About how many nanoseconds a query takes."""

    def search(self, metric: Metric, queries: Any, lists: Shortlists) -> Any:
        """Fill the lists of a block of queries: CSR where X is, else dense, in float64 and C order."""


def search_again(route: Route, metric: Metric, queries: Any, lists: Shortlists, gave_up: np.ndarray) -> None:
    """Fill by this route the lists of the queries on which another gave up."""
    chosen = np.flatnonzero(gave_up)
    again = lists.like(chosen)
    route.search(metric, queries[chosen], again)
    lists.distances[chosen], lists.rows[chosen] = again.distances[: len(chosen)], again.rows[: len(chosen)]
    lists.counts[chosen] = again.counts


def in_row_order(X: np.ndarray, threads: int) -> np.ndarray:
    """X in C order, copied if need be: otherwise each cell of a row would cost a scan a cache miss."""
    if X.flags.c_contiguous:
        return X
    copy = np.empty(X.shape, X.dtype)
    row_work = X.shape[1] * TRANSPOSING_EFFORT
    blocks = split_rows(len(X), row_work, row_cells=row_work)
    run_each(lambda rows: np.copyto(copy[rows], X[rows]), blocks, threads)
    return copy


class PlainScan(NamedTuple):
    X: np.ndarray  # in any layout

    @property
    def cost(self) -> float:
        return costs.measuring_all(self.X)

    def search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> None:
        scan(*self._arguments(metric, queries, lists))

    def bind_search(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> Callable[[], Any]:
        return bind(scan, *self._arguments(metric, queries, lists))

    def _arguments(self, metric: Metric, queries: np.ndarray, lists: Shortlists) -> tuple:
        n_rows, n_columns = self.X.shape
        n_strips = run_strips(self.X)
        # A radius never shrinks, so its rows may as well be found in order.
        step = 1 if lists.k == UNLIMITED else scattering_step(math.ceil(n_rows / (n_strips * STRIP)))
        shape = n_strips, round_up(n_columns, LANES), STRIP
        panels = np.empty(shape) if self.X.size < FEWEST_ALIGNED_CELLS else aligned_zeros(shape, np.float64)
        return metric, self.X, queries, lists, step, panels, np.empty(n_strips * STRIP, np.int64)


class SparseScan(NamedTuple):
    X: sparse.csr_array
    most_spread_cells: int = MOST_SPREAD_CELLS

    @property
    def cost(self) -> float:
        return costs.sparse_scan(self.X.shape[0], self.X.nnz)

    def search(self, metric: Metric, queries: sparse.csr_array, lists: Shortlists) -> None:
        if (self.X.shape[0] + queries.shape[0]) * self.X.shape[1] <= self.most_spread_cells:
            PlainScan(self.X.toarray()).search(metric, queries.toarray().astype(np.float64), lists)
            return
        X = SparseRows(self.X.data, self.X.indices, self.X.indptr)
        values, columns = queries.data.astype(np.float64), queries.indices.astype(np.int64)
        lines, scratch = np.zeros(self.X.shape[1], np.int32), np.empty(1, np.int64)
        for first in range(0, queries.shape[0], STRIP):
            stop = min(first + STRIP, queries.shape[0])
            strip = SparseRows(values, columns, queries.indptr[first : stop + 1].astype(np.int64))
            table = _tabulate(strip, lines)
            scan_sparse(metric, X, strip, table, lists.part(first, stop), scratch)
            lines[table.columns] = 0


def _tabulate(queries: SparseRows, lines: np.ndarray) -> QueryTable:
    """Spread a strip of queries over the columns that they use. `lines` comes as zeros."""
    cells = slice(queries.starts[0], queries.starts[-1])
    owners = np.repeat(np.arange(len(queries.starts) - 1), np.diff(queries.starts))
    used = np.unique(queries.columns[cells])
    lines[used] = np.arange(1, len(used) + 1)
    values = aligned_zeros((len(used) + 1, STRIP), np.float64)
    values[lines[queries.columns[cells]], owners] = queries.values[cells]
    return QueryTable(used, values, lines)


class Lookup(NamedTuple):
    """Each query is its own row of distances. Where that is sparse, only the stored ones count."""

    X: Any

    @property
    def cost(self) -> float:
        return self.X.size / self.X.shape[0]

    def search(self, metric: Metric, queries: Any, lists: Shortlists) -> None:
        if isinstance(queries, np.ndarray):
            n_rows = queries.shape[1]
            select(metric, queries.ravel(), np.arange(n_rows), np.arange(len(queries) + 1) * n_rows, lists)
        else:
            rows, starts = queries.indices.astype(np.int64), queries.indptr.astype(np.int64)
            select(metric, queries.data.astype(np.float64), rows, starts, lists)
