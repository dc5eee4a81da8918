"""The fitted index: it reads queries a block at a time, on threads, and hands each block to its route."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.backends.rows import Rows
from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.kernels.neighbors.metrics import Haversine, Metric, Precomputed
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import (
    MOST_KEPT_SORTED,
    UNLIMITED,
    Shortlists,
    empty_lists,
    sort_piles,
    unload,
)
from fastml.neighbors.choice import choose_route
from fastml.neighbors.metrics import check_block, on_sphere
from fastml.neighbors.scans import Lookup, Route, SparseScan

# Times are in nanoseconds, as a route counts them.
LEAST_BLOCK_TIME = 1e5  # below this, waking a thread costs more than it saves
MOST_BLOCK_TIME = 3e8  # above this, Ctrl-C would wait
QUERY_TIME, NEIGHBOR_TIME = 100, 40  # beyond the route's own cost
EFFICIENT_BLOCK = 240  # queries enough to hide a scan's reading of the rows
USUAL_BLOCK_CELLS, MOST_BLOCK_CELLS = 1 << 15, 1 << 18  # of queries and lists
USUAL_BLOCK_COUNT = 16
FIRST_RADIUS_PLACES = 256

# From a block's distances and rows to arrays with a line for each of its queries.
Summary = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


class Ragged(NamedTuple):
    """Several queries' neighbours, end to end."""

    counts: np.ndarray
    distances: np.ndarray
    rows: np.ndarray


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
            return summary(*self.nearest(queries, blocks[0], k))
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

    def blocks(self, queries: Features | None, k: int, n_jobs: int | None) -> list[slice]:
        """Cut the queries into even blocks. Only a few costly queries are cut according to `n_jobs`."""
        values = self.route.X if queries is None else queries.values
        count = values.shape[0]
        if count == 1:
            return [slice(0, 1)]
        time = self.route.cost + QUERY_TIME + k * NEIGHBOR_TIME
        cells = 8 + 2 * k + (values.size / count if sparse.issparse(self.route.X) else values.shape[1])
        usual = min(max(count / USUAL_BLOCK_COUNT, LEAST_BLOCK_TIME / time), USUAL_BLOCK_CELLS / cells)
        size = max(usual, min(EFFICIENT_BLOCK, count / count_threads(n_jobs)))
        n_blocks = math.ceil(count / max(1, min(size, MOST_BLOCK_TIME / time, MOST_BLOCK_CELLS / cells)))
        return [
            slice(count * block // n_blocks, count * (block + 1) // n_blocks) for block in range(n_blocks)
        ]

    def nearest(self, queries: Features | None, block: slice, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of one block's neighbours."""
        wanted = k + (queries is None)
        lists = self._search(self._read(queries, block), empty_lists(block.stop - block.start, wanted))
        distances, rows = (
            lists.distances[: len(lists.counts), :wanted],
            lists.rows[: len(lists.counts), :wanted],
        )
        if queries is None:
            others = rows != np.arange(block.start, block.stop)[:, None]
            others[others.all(axis=1), -1] = False  # earlier duplicates have crowded the row itself out
            distances, rows = distances[others].reshape(-1, k), rows[others].reshape(-1, k)
        distances, rows = np.ascontiguousarray(distances), np.ascontiguousarray(rows)
        if largest_magnitude(distances.ravel()) == np.inf:
            if isinstance(self.metric, Precomputed):
                raise ValueError(
                    f"{k} neighbors per sample are required, but some samples have only {lists.counts.min()} "
                    "stored in the precomputed graph. Lower n_neighbors, or compute the graph with more."
                )
            raise ValueError("The distances to some neighbors overflow float64. Scale X down.")
        return distances, rows

    def within(self, queries: Features | None, radii: np.ndarray, n_jobs: int | None) -> list[Ragged]:
        """The neighbours within one radius, or one for each query, in runs of consecutive queries."""

        def search_block(block: slice) -> Ragged:
            found = self._within(self._read(queries, block), radii[block] if len(radii) > 1 else radii)
            if queries is not None:
                return found
            owners = np.repeat(np.arange(len(found.counts)), found.counts)
            others = found.rows != block.start + owners
            counts = np.bincount(owners[others], minlength=len(found.counts))
            return Ragged(counts, found.distances[others], found.rows[others])

        return run_each(
            search_block, self.blocks(queries, FIRST_RADIUS_PLACES, n_jobs), count_threads(n_jobs)
        )

    def _within(self, points: Any, radii: np.ndarray) -> Ragged:
        """Search with a little room, then again for the queries whose count shows that they need more."""
        lists = self._search(points, empty_lists(points.shape[0], UNLIMITED, radii, FIRST_RADIUS_PLACES))
        counts, starts = lists.counts, np.cumsum(lists.counts) - lists.counts
        found = Ragged(counts, np.empty(counts.sum()), np.empty(counts.sum(), np.int64))
        unload(lists, starts, found.distances, found.rows)
        crowded = np.argsort(-counts)[: np.count_nonzero(counts > FIRST_RADIUS_PLACES)]
        while len(crowded):
            places = int(counts[crowded[0]])
            chosen, crowded = np.split(crowded, [1 + MOST_BLOCK_CELLS // (2 * places)])
            again = self._search(points[chosen], lists.like(chosen, places))
            unload(again, starts[chosen], found.distances, found.rows)
        return found

    def _search(self, points: Any, lists: Shortlists) -> Shortlists:
        self.route.search(self.metric, points, lists)
        if lists.k > MOST_KEPT_SORTED:
            sort_piles(lists)
        return lists

    def _read(self, queries: Features | None, block: slice) -> Any:
        """A block of queries, checked, in the form that the route takes."""
        points = (queries or Features(self.route.X)).block(block)
        if queries is not None:
            check_block(self.metric, points, queries)
            if isinstance(self.metric, Haversine):
                return on_sphere(points)
        if isinstance(points, np.ndarray):
            points = np.ascontiguousarray(points, np.float64)
            return sparse.csr_array(points) if isinstance(self.route, SparseScan) else points
        return points if isinstance(self.route, SparseScan | Lookup) else points.astype(np.float64).toarray()


def build_index(
    metric: Metric, features: Features, algorithm: str, k: int, leaf_size: int, threads: int
) -> Index:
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
