"""Search by radius, where nobody knows beforehand how many neighbours a query has."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.kernels.neighbors.shortlist import (
    UNLIMITED,
    Shortlists,
    empty_lists,
    radii_of,
    sort_piles,
    unload,
)
from fastml.neighbors import costs
from fastml.neighbors.blocks import MOST_BLOCK_CELLS
from fastml.neighbors.index import Index
from fastml.neighbors.scans import PlainScan, Route
from fastml.neighbors.screen import ScreenedScan
from fastml.neighbors.tree import Tree

FIRST_PLACES = 256  # enough for most queries, so that few are searched twice


class Ragged(NamedTuple):
    """Consecutive queries' neighbours, end to end."""

    counts: np.ndarray
    distances: np.ndarray  # empty unless they were asked for
    rows: np.ndarray

    def without_selves(self, first_row: int) -> "Ragged":
        """For queries that are the training rows from `first_row` on."""
        owners = np.repeat(np.arange(first_row, first_row + len(self.counts)), self.counts)
        others = self.rows != owners
        counts = self.counts.copy()
        counts[owners[~others] - first_row] -= 1
        distances = self.distances[others] if len(self.distances) else self.distances
        return Ragged(counts, distances, self.rows[others])


@dataclass(frozen=True)
class RadiusSearch:
    index: Index
    by_row: bool  # the order of a query's neighbours; otherwise by distance and then by row
    with_distances: bool

    def run(self, queries: Features | None, radii: np.ndarray, n_jobs: int | None) -> list[Ragged]:
        """The neighbours within one radius, or within one for each query, a block of queries at a time."""

        def search_block(block: slice) -> Ragged:
            found = self._search(self.index.read(queries, block), radii_of(radii, block))
            return found.without_selves(block.start) if queries is None else found

        blocks = self.index.blocks(queries, FIRST_PLACES, n_jobs)
        return run_each(search_block, blocks, count_threads(n_jobs))

    def _search(self, points: Any, radii: np.ndarray) -> Ragged:
        """Search with a little room, then again for the queries whose count shows that they need more."""
        lists = empty_lists(points.shape[0], UNLIMITED, radii, FIRST_PLACES)
        self._fill(self.index.route, points, lists)
        counts, total = lists.counts, lists.counts.sum()
        starts = np.cumsum(counts) - counts
        distances, rows = np.zeros(total if self.with_distances else 0), np.zeros(total, np.int64)
        unload(lists, starts, distances, rows)

        n_crowded = np.count_nonzero(counts > FIRST_PLACES)
        crowded = np.argsort(-counts)[:n_crowded]
        while len(crowded):
            places = int(counts[crowded[0]])  # the most that any of them needs
            chosen, crowded = np.split(crowded, [1 + MOST_BLOCK_CELLS // (2 * places)])
            again = lists.like(chosen, places)
            self._fill(self._route_for(counts[chosen].mean()), points[chosen], again)
            unload(again, starts[chosen], distances, rows)
        return Ragged(counts, distances, rows)

    def _fill(self, route: Route, points: Any, lists: Shortlists) -> None:
        route.search(self.index.metric, points, lists)
        sort_piles(lists, self.by_row)

    def _route_for(self, n_neighbors: float) -> Route:
        """With many neighbours the plain scan wins, since it fetches none twice and finds them in order."""
        metric, route = self.index.metric, self.index.route
        if not isinstance(route, Tree | ScreenedScan):
            return route
        X = route.X
        can_scan = X.flags.c_contiguous and X.shape[1] == metric.n_columns
        saving = costs.sorting(n_neighbors) if self.by_row else 0
        if isinstance(route, ScreenedScan):
            saving += n_neighbors * costs.survivor(X)
        is_faster = saving > costs.measuring_all(X) * costs.slowness(metric)
        return PlainScan(X) if can_scan and is_faster else route
