"""The fitted index: it reads queries a block at a time, on threads, and hands each block to its route."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from fastml.backends.rows import Rows
from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.kernels.neighbors.metrics import Haversine, Metric, Precomputed
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, count_places, empty_lists, sort_piles
from fastml.neighbors import costs
from fastml.neighbors.blocks import split_queries
from fastml.neighbors.choice import choose_route
from fastml.neighbors.metrics import check_block, located
from fastml.neighbors.scans import Lookup, PlainScan, Route, SparseScan
from fastml.neighbors.single import Found, SingleSearches
from fastml.neighbors.tree import Tree

LEAST_THREADED_CELLS = 1 << 19  # a smaller table's stages of indexing end before a thread wakes
CHECKING_EFFORT = 0.25  # of finding the largest value, relative to a usual pass over the cells

# From a block's distances and rows to arrays with a line for each of its queries.
Summary = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


class Index:
    """Where `queries` is None, they are the training rows, and none is its own neighbour."""

    def __init__(self, metric: Metric, route: Route) -> None:
        self.metric, self.route = metric, route
        self._singles = SingleSearches(metric, route) if isinstance(route, Tree | PlainScan) else None

    def __reduce__(self) -> tuple:
        """The metric and the route are the whole state, and suit any processor."""
        return Index, (self.metric, self.route)

    def neighbors(self, queries: Features | None, k: int, n_jobs: int | None) -> tuple[np.ndarray, ...]:
        """The distances and rows of each query's k neighbours."""
        return tuple(self.summarise(queries, k, n_jobs, lambda *found: found))

    def summarise(
        self, queries: Features | None, k: int, n_jobs: int | None, summary: Summary
    ) -> Sequence[np.ndarray]:
        """Find each query's k neighbours, and keep only their summary."""
        if queries and self._singles and (found := self._singles.nearest(queries.values, k)):
            return summary(*found)
        blocks = self.blocks(queries, k, n_jobs)
        if len(blocks) > 1:
            return self._summarise_blocks(queries, k, n_jobs, summary, blocks)
        return list(map(np.ascontiguousarray, summary(*self.nearest(queries, blocks[0], k))))

    def _summarise_blocks(
        self, queries: Features | None, k: int, n_jobs: int | None, summary: Summary, blocks: list[slice]
    ) -> list[np.ndarray]:
        outputs: list[np.ndarray] = []  # shaped after the first block to finish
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
        points = self.route.X if queries is None else queries.values
        count, n_columns = points.shape
        point_cells = points.size / count if sparse.issparse(self.route.X) else n_columns
        list_cells = 2 * count_places(k)  # a distance and a row in each
        route_time = self.route.cost * costs.slowness(self.metric)
        return split_queries(count, k, route_time, point_cells + list_cells, n_jobs)

    def nearest(self, queries: Features | None, block: slice, k: int) -> Found:
        """The distances and rows of one block's neighbours."""
        n_queries = block.stop - block.start
        wanted = k + 1 if queries is None else k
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
        if isinstance(points, np.ndarray):
            points = located(self.metric, points)
            return sparse.csr_array(points) if isinstance(self.route, SparseScan) else points
        if isinstance(self.route, SparseScan | Lookup):
            return points
        return located(self.metric, points.toarray())

    def _refuse_missing_neighbors(self, k: int, fewest: int) -> NoReturn:
        if isinstance(self.metric, Precomputed):
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} stored in the "
                "precomputed graph. Lower n_neighbors (with 'cv', max_neighbors), or store more."
            )
        Features(self.route.X).require_finite()  # it may have been changed since the fit
        raise ValueError("The distances to some neighbors overflow float64. Scale X down.")


def build_index(
    metric: Metric, features: Features, algorithm: str, k: int, leaf_size: int, threads: int
) -> Index:
    """Check the training rows, and choose the route for searches of about k neighbours."""
    X = features.values
    if isinstance(metric, Precomputed) and features.n_rows != features.n_columns:
        raise ValueError(f"Precomputed matrix must be square. X has the shape {X.shape}.")
    if X.size < LEAST_THREADED_CELLS:
        threads = 1
    Rows(features, threads=threads).each(lambda block: check_block(metric, block, features), CHECKING_EFFORT)

    if not features.is_sparse:
        X = X.view()  # kernels trust its shape, which the caller could still set on their own array
    elif isinstance(metric, Haversine):
        X = X.toarray()
    if isinstance(metric, Precomputed):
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
