"""The fitted index: it reads queries a block at a time, on threads, and hands each block to its route."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from fastml.backends.rows import Rows
from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.kernels.neighbors.metrics import Haversine, Metric, Precomputed
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, empty_lists, sort_piles
from fastml.kernels.tile import round_up
from fastml.neighbors.choice import choose_route
from fastml.neighbors.metrics import check_block, on_sphere
from fastml.neighbors.scans import Lookup, Route, SparseScan

# Times are in nanoseconds, as a route counts them.
LEAST_THREAD_TIME = 3e5  # below this, waking a thread costs more than it saves
USUAL_BLOCK_TIME = 2e6  # below this, threads queue for the interpreter between blocks
MOST_BLOCK_TIME = 3e8  # above this, Ctrl-C would wait
QUERY_TIME, NEIGHBOR_TIME = 100, 40  # beyond the route's own cost
EFFICIENT_BLOCK = 240  # queries enough to hide a scan's reading of the rows
USUAL_BLOCK_CELLS, MOST_BLOCK_CELLS = 1 << 16, 1 << 18  # of queries and lists
QUERY_CELLS = 8  # of bookkeeping
USUAL_BLOCK_COUNT = 16
LEAST_THREADED_CELLS = 1 << 19  # a smaller table's stages of indexing end before a thread wakes

# From a block's distances and rows to arrays with a line for each of its queries.
Summary = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


class Index(NamedTuple):
    """Where `queries` is None, they are the training rows, and none is its own neighbour."""

    metric: Metric
    route: Route

    def summarise(
        self, queries: Features | None, k: int, n_jobs: int | None, summary: Summary
    ) -> Sequence[np.ndarray]:
        """Find each query's k neighbours, and keep only their summary."""
        blocks = self.blocks(queries, k, n_jobs)
        if len(blocks) == 1:
            return list(map(np.ascontiguousarray, summary(*self.nearest(queries, blocks[0], k))))
        outputs: list[np.ndarray] = []
        lock = threading.Lock()

        def summarise_block(block: slice) -> None:
            parts = summary(*self.nearest(queries, block, k))
            with lock:
                if not outputs:
                    outputs.extend(np.empty((blocks[-1].stop, *part.shape[1:]), part.dtype) for part in parts)
            for output, part in zip(outputs, parts, strict=True):
                output[block] = part

        run_each(summarise_block, blocks, count_threads(n_jobs))
        return outputs

    def neighbors(self, queries: Features | None, k: int, n_jobs: int | None) -> Sequence[np.ndarray]:
        """The distances and rows of each query's k neighbours."""
        return self.summarise(queries, k, n_jobs, lambda distances, rows: (distances, rows))

    def blocks(self, queries: Features | None, k: int, n_jobs: int | None) -> list[slice]:
        """Cut the queries into even blocks, the same number for each thread."""
        values = self.route.X if queries is None else queries.values
        count = values.shape[0]
        if count == 1:
            return [slice(0, 1)]
        time = self.route.cost + QUERY_TIME + k * NEIGHBOR_TIME
        threads = min(count_threads(n_jobs), math.ceil(count * time / LEAST_THREAD_TIME))
        point_cells = values.size / count if sparse.issparse(self.route.X) else values.shape[1]
        cells = QUERY_CELLS + 2 * k + point_cells

        size = min(max(count / USUAL_BLOCK_COUNT, USUAL_BLOCK_TIME / time), USUAL_BLOCK_CELLS / cells)
        size = min(max(size, EFFICIENT_BLOCK), MOST_BLOCK_TIME / time, MOST_BLOCK_CELLS / cells)
        n_blocks = min(count, round_up(math.ceil(count / size), threads))
        edges = [count * block // n_blocks for block in range(n_blocks + 1)]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def nearest(self, queries: Features | None, block: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of one block's neighbours."""
        n_queries, wanted = block.stop - block.start, k + (queries is None)
        lists = empty_lists(n_queries, wanted)
        self.route.search(self.metric, self.read(queries, block), lists)
        if wanted > MOST_KEPT_SORTED:
            sort_piles(lists, False)
        distances, rows = lists.distances[:n_queries, :wanted], lists.rows[:n_queries, :wanted]
        if queries is None:
            others = rows != np.arange(block.start, block.stop)[:, None]
            others[others.all(axis=1), -1] = False  # earlier duplicates have crowded the row itself out
            distances, rows = distances[others].reshape(-1, k), rows[others].reshape(-1, k)
        if largest_magnitude(distances[:, -1].ravel()) == np.inf:
            self._refuse_missing_neighbors(k, lists.counts.min())
        return distances, rows

    def read(self, queries: Features | None, block: slice) -> Any:
        """A block of queries, checked, in the form that the route takes."""
        points = (queries or Features(self.route.X)).block(block)
        if queries is not None:
            check_block(self.metric, points, queries)
            if isinstance(self.metric, Haversine):
                return on_sphere(points)
        if isinstance(points, np.ndarray):
            points = np.ascontiguousarray(points, np.float64)
            return sparse.csr_array(points) if isinstance(self.route, SparseScan) else points
        takes_sparse = isinstance(self.route, SparseScan | Lookup)
        return points if takes_sparse else points.astype(np.float64).toarray()

    def _refuse_missing_neighbors(self, k: int, fewest: int) -> NoReturn:
        if isinstance(self.metric, Precomputed):
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} stored in the "
                "precomputed graph. Lower n_neighbors, or compute the graph with more."
            )
        Features(self.route.X).require_finite()  # it may have been changed since the fit
        raise ValueError("The distances to some neighbors overflow float64. Scale X down.")


def build_index(
    metric: Metric, features: Features, algorithm: str, k: int, leaf_size: int, threads: int
) -> Index:
    """Check the training rows, and choose the route for searches of about k neighbours."""
    threads = threads if features.values.size >= LEAST_THREADED_CELLS else 1
    Rows(features, threads=threads).each(lambda block: check_block(metric, block, features), effort=0.25)
    X = on_sphere(features.values) if isinstance(metric, Haversine) else features.values
    if isinstance(metric, Precomputed):
        if features.n_rows != features.n_columns:
            raise ValueError(f"Precomputed matrix must be square. X has the shape {X.shape}.")
        return Index(metric, Lookup(X))
    if sparse.issparse(X):
        return Index(metric, SparseScan(X))
    return Index(metric, choose_route(metric, _readable(X), algorithm, k, leaf_size, threads))


def _readable(X: np.ndarray) -> np.ndarray:
    """X itself wherever kernels can read its dtype, which includes integers."""
    if X.dtype == bool:
        return X.view(np.uint8)
    if X.dtype.kind == "f" and X.itemsize not in (4, 8):
        return X.astype(np.float32 if X.itemsize < 4 else np.float64)
    return X if X.dtype.isnative and X.flags.aligned else X.astype(X.dtype.newbyteorder("="))
