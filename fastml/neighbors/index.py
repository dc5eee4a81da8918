"""The index of rows that one process can read: which route serves them, and when it is built."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastml.backends.chunks import Chunks, ThisProcess
from fastml.backends.memory import Shelf, fits, room, scratch
from fastml.backends.rows import LEAST_BLOCK_WORK, Rows
from fastml.backends.threads import count_threads
from fastml.inputs import Features
from fastml.inputs.features import FLOATS
from fastml.kernels.neighbors.metrics import Euclidean, Haversine, Metric, Precomputed
from fastml.kernels.neighbors.ranking import GAVE_UP, GROUP, MOST_COLUMNS, TILE, ranked_scan, scratch_for
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, Shortlists, count_places
from fastml.neighbors import costs
from fastml.neighbors.blocks import LEAST_THREAD_TIME, MOST_BLOCK_CELLS, count_shares, split_queries
from fastml.neighbors.choice import Plan
from fastml.neighbors.metrics import check_block, located
from fastml.neighbors.questions import Batch, Question, Shard
from fastml.neighbors.scans import Lookup, PlainScan, Route, SparseScan, search_again
from fastml.neighbors.shards import Shards
from fastml.neighbors.single import DenseRoute, SingleSearches
from fastml.neighbors.tree import Tree

CHECKING_EFFORT = 0.25  # of finding the largest value, relative to a usual pass over the cells
CODE_BYTES, ROW_BYTES = 2, 16  # the most that a route adds to a copy of X, for each cell and each row
BUILDING_SHARE = 1 / 8  # of the memory that is left, for the shards being indexed at one time
LEAST_SHARD_BYTES = 1 << 20
MOST_GIVING_UP = 1 / 3  # of a block's queries; with more, float32 is too coarse for this table


class Index:
    """Scans until the planned route could have saved as much time as it takes to build, and then builds it.

    Rows whose route would not fit in memory are cut into shards, whose own routes go to disk as need be.
    If it `ranks`, a block of queries takes the ranked scan wherever that is cheaper than the route.
    """

    def __init__(
        self,
        metric: Metric,
        route: Route,
        plan: Plan | None = None,
        ranks: bool = False,
        shelf: Shelf | None = None,
    ) -> None:
        self.metric, self.route, self.plan, self.ranks, self.shelf = metric, route, plan, ranks, shelf
        self.singles = SingleSearches(metric, route) if not plan and isinstance(route, DenseRoute) else None
        self._shards: Shards | None = None
        self._time_lost = 0.0

    def __reduce__(self) -> tuple:
        """These suit any processor and any size of memory."""
        return Index, (self.metric, self.route, self.plan, self.ranks)

    @property
    def X(self) -> Any:
        return self.route.X

    def ask(self, question: Question, queries: Features | None, n_jobs: int | None) -> Any:
        """Where `queries` is None, they are the training rows, and none is its own neighbour."""
        if self.plan and (shards := self._prepare(queries or Features(self.X), question.k, n_jobs)):
            return shards.ask(question, queries or Batch(Features(self.X), are_training_rows=True), n_jobs)
        return question.search(self, queries, n_jobs)

    def rank_few(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The short cut for a small job. None for any other, and wherever an error is due."""
        if not (self.ranks and queries.ndim == 2 and queries.dtype in FLOATS):
            return None
        X, (n_queries, n_columns) = self.route.X, queries.shape
        if not (n_queries and n_columns == X.shape[1] and 0 < k <= len(X) and k <= MOST_KEPT_SORTED):
            return None
        time = costs.ranked_scan(X, n_queries, k)
        if self.plan:
            if not 0 <= self._time_lost <= costs.LEAST_INDEXING - time:
                return None
            self._time_lost += costs.CALL + time
        elif time > min(2 * costs.CALL + n_queries * self.route.cost, LEAST_THREAD_TIME):
            return None
        if not (queries.dtype == X.dtype and queries.flags.c_contiguous and X.flags.c_contiguous):
            queries = np.ascontiguousarray(queries, np.float64)  # each other form would compile apart
        found = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)
        return None if ranked_scan(X, queries, k, *found, scratch_for(X, k)) else found

    def search(self, points: Any, lists: Shortlists) -> None:
        """Fill the lists of a block of queries, as `read` gave them."""
        route, k, n_queries = self.route, lists.k, len(lists.counts)
        if self._ranking_time(n_queries, k) >= self._route_time(n_queries, k):
            route.search(self.metric, points, lists)
        elif ranked_scan(route.X, points, k, lists.distances, lists.rows, scratch_for(route.X, k)):
            gave_up = lists.rows[:, 0] == GAVE_UP
            if gave_up.sum() > MOST_GIVING_UP * max(n_queries, GROUP):
                self.ranks = False
            search_again(route, self.metric, points, lists, gave_up)

    def _ranking_time(self, n_queries: int, k: int) -> float:
        is_possible = self.ranks and k <= MOST_KEPT_SORTED
        return costs.ranked_scan(self.X, n_queries, k) if is_possible else math.inf

    def _route_time(self, n_queries: int, k: int) -> float:
        route = self.route
        time = n_queries * route.cost * costs.slowness(self.metric)
        if isinstance(route, PlainScan):
            time += costs.laying_out(route.X) + n_queries * costs.plain_listing(route.X, k)
        return time

    def build(self, n_jobs: int | None) -> bool:
        """Build the planned route now. Returns whether it is a tree."""
        if (plan := self.plan) and not self._shards:
            threads = count_threads(n_jobs)
            self._time_lost = -math.inf  # other threads scan on meanwhile
            try:
                if (n_shards := _count_shards(self.X, threads)) > 1:
                    self._shards = self._split(n_shards, plan, self.shelf or Shelf())
                else:
                    self.route = route = self._shelved(plan.build(self.metric, self.X, threads))
                    self.singles, self.plan = SingleSearches(self.metric, route), None
            finally:
                self._time_lost = 0
        return self._shards.build(n_jobs) if self._shards else isinstance(self.route, Tree)

    def _prepare(self, queries: Features, k: int, n_jobs: int | None) -> Shards | None:
        """Build the route if it is due. Returns the shards that should answer, if any."""
        if self._shards:
            return self._shards
        X, count, k = self.route.X, queries.n_rows, min(k, MOST_KEPT_SORTED + 1)
        time = min(self._route_time(count, k), self._ranking_time(count, k))
        self._time_lost += costs.CALL + max(0, time - count * costs.best_index(X, k))
        if self._time_lost > costs.indexing(X):
            self.build(n_jobs)
            return self._shards
        n_shares = count_shares(X, count, time, n_jobs)
        return self._split(n_shares) if n_shares > 1 else None

    def _split(self, count: int, plan: Plan | None = None, shelf: Shelf | None = None) -> Shards:
        X, size = self.X, math.ceil(len(self.X) / count)
        starts = range(0, len(X), size)
        parts = {row: X[row : row + size] for row in starts}
        shards = [
            Shard(Index(self.metric, PlainScan(part), plan, self.ranks and len(part) >= TILE, shelf), row)
            for row, part in parts.items()
        ]
        return Shards(Chunks(ThisProcess(1), shards), [len(shard.index.X) for shard in shards], X.shape[1])

    def _shelved(self, route: Any) -> DenseRoute:
        if self.shelf is None:
            return route
        if route.X is self.X:  # which is kept already
            return self.shelf.keep(route._replace(X=None))._replace(X=self.X)
        return self.shelf.keep(route)

    def blocks(
        self, queries: Features | None, k: int, n_jobs: int | None, most_cells: float = MOST_BLOCK_CELLS
    ) -> list[slice]:
        """The queries, cut up for the threads."""
        route = self.route
        points = route.X if queries is None else queries.values
        count, n_columns = points.shape
        point_cells = n_columns if isinstance(route.X, np.ndarray) else points.size / count
        list_cells = 2 * count_places(k)  # a distance and a row in each
        route_time = min(self._route_time(count, k), self._ranking_time(count, k)) / count
        return split_queries(count, k, route_time, point_cells + list_cells, most_cells, n_jobs)

    def read(self, queries: Features | None, block: slice) -> Any:
        """A block of queries, checked, in the form that the route takes."""
        points = (queries or Features(self.X)).block(block)
        if queries is not None:
            check_block(self.metric, points, queries)
        if isinstance(points, np.ndarray):
            points = located(self.metric, points)
            return sparse.csr_array(points) if isinstance(self.route, SparseScan) else points
        if isinstance(self.route, SparseScan | Lookup):
            return points
        return located(self.metric, points.toarray())


def open_index(
    metric: Metric, features: Features, plan: Plan, n_jobs: int | None, shelf: Shelf | None = None
) -> Index:
    """Check the training rows, and build at once only a tree that is asked for by name."""
    X = features.values
    if X.size * CHECKING_EFFORT < LEAST_BLOCK_WORK:
        check_block(metric, features.block(), features)
    else:
        rows = Rows(features, threads=count_threads(n_jobs))
        rows.each(lambda block: check_block(metric, block, features), CHECKING_EFFORT)

    if not features.is_sparse:
        X = X.view()  # kernels trust its shape, which the caller could still set on their own array
    elif isinstance(metric, Haversine):
        X = X.toarray()
    if isinstance(metric, Precomputed):
        return Index(metric, Lookup(X))
    if not isinstance(X, np.ndarray):
        return Index(metric, SparseScan(X))
    wants_tree = plan.algorithm in ("kd_tree", "ball_tree")
    ranks = type(metric) is Euclidean and len(X) >= TILE and X.shape[1] <= MOST_COLUMNS and not wants_tree
    index = Index(metric, PlainScan(_readable(X)), plan, ranks, shelf)
    if wants_tree:
        index.build(n_jobs)
    return index


def open_small_index(X: np.ndarray, plan: Plan) -> Index | None:
    """The short cut for a small table of finite floats under the Euclidean metric. None for any other."""
    is_small = X.ndim == 2 and len(X) >= TILE and 0 < X.size <= TILE * MOST_COLUMNS
    if is_small and X.dtype in FLOATS and largest_magnitude(X.ravel("K")) < math.inf:
        return Index(Euclidean(X.shape[1]), PlainScan(X.view()), plan, True)
    return None


def _count_shards(X: np.ndarray, threads: int) -> int:
    """Twice the room for an index is asked for, since the queries and their answers need some too."""
    n_bytes = X.nbytes + CODE_BYTES * X.size + ROW_BYTES * len(X)
    if fits(2 * n_bytes):
        return 1
    return min(len(X), math.ceil(n_bytes / max(room() * BUILDING_SHARE / threads, LEAST_SHARD_BYTES)))


def _readable(X: np.ndarray) -> np.ndarray:
    """X itself wherever kernels can read its dtype, which includes integers."""
    if X.dtype.kind == "b":
        return X.view(np.uint8)
    if X.dtype.kind == "f" and X.itemsize not in (4, 8):
        copy = scratch(X.shape, np.float32 if X.itemsize < 4 else np.float64)
    elif X.dtype.isnative:
        return X
    else:
        copy = scratch(X.shape, X.dtype.newbyteorder("="))
    copy[...] = X
    return copy
