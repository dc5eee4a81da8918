"""Search by radius, where nobody knows beforehand how many neighbours a query has."""

from collections.abc import Sequence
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
from fastml.neighbors.blocks import MOST_BLOCK_CELLS, tapered
from fastml.neighbors.index import Index
from fastml.neighbors.questions import Batch, Shard
from fastml.neighbors.scans import PlainScan, Route
from fastml.neighbors.screen import ScreenedScan
from fastml.neighbors.single import DenseRoute
from fastml.neighbors.tree import Tree

LEAST_PLACES = 256  # enough for most queries
PILOTS = 24  # the first few queries show, on a sample of the rows, how much room the others need
LEAST_SAMPLE, MOST_STRIDE = 512, 64
CHANCE_HITS = 2  # so many in the sample may be all that there are
ROOM_TO_SPARE = 1.5
LIST_CELLS_PER_BYTE, MOST_LIST_CELLS = 1 / 16, 1 << 21  # half the size of X in all, and 16 MB a thread
USUAL_COUNT = 32  # of a query's neighbours, to size a batch for shards


class Ragged(NamedTuple):
    """Consecutive queries' neighbours, end to end."""

    counts: np.ndarray
    distances: np.ndarray  # empty unless they were asked for
    rows: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """Each neighbour's query."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def picked(self, counts: np.ndarray, picks: np.ndarray) -> "Ragged":
        return Ragged(
            counts, self.distances[picks] if len(self.distances) else self.distances, self.rows[picks]
        )

    def without_selves(self, first_row: int) -> "Ragged":
        """For queries that are the training rows from `first_row` on."""
        owners, counts = self.owners, self.counts.copy()
        others = self.rows != first_row + owners
        counts[owners[~others]] -= 1
        return self.picked(counts, others)


def end_to_end(runs: Sequence[Ragged]) -> Ragged:
    return Ragged(*map(np.concatenate, zip(*runs, strict=True)))


@dataclass(frozen=True)
class Within:
    """A `Question`, whose answer is a `Ragged` for each block of queries."""

    radii: np.ndarray  # one for each query, or one for all
    by_row: bool  # the order of a query's neighbours; otherwise by distance and then by row
    with_distances: bool
    k: int = USUAL_COUNT

    def search(self, index: Index, queries: Features | None, n_jobs: int | None) -> list[Ragged]:
        def search_block(block: slice) -> Ragged:
            found = self._search(
                index, route, places, index.read(queries, block), radii_of(self.radii, block)
            )
            return found.without_selves(block.start) if queries is None else found

        route, places, threads = index.route, LEAST_PLACES, count_threads(n_jobs)
        n_queries = index.X.shape[0] if queries is None else queries.n_rows
        if not (isinstance(route, DenseRoute) and n_queries >= PILOTS and len(route.X) > 2 * LEAST_SAMPLE):
            return run_each(search_block, index.blocks(queries, places // 2, n_jobs), threads)

        counts = self._foresee(index, index.read(queries, slice(0, PILOTS)))
        places = max(places, min(int(ROOM_TO_SPARE * counts.max()), len(route.X)))
        # Long lists would leave a block too few queries, unless they may take more memory than usual.
        cells = min(max(MOST_BLOCK_CELLS, LIST_CELLS_PER_BYTE * route.X.nbytes / threads), MOST_LIST_CELLS)
        blocks = index.blocks(queries, places // 2, n_jobs, cells)
        # Early blocks can also borrow the room that later answers will take.
        blocks = tapered(blocks, counts.mean() / places / (2 * threads), int(MOST_LIST_CELLS / cells))
        route = self._route_for(index, counts.mean())
        return run_each(search_block, blocks, threads)

    def _foresee(self, index: Index, points: np.ndarray) -> np.ndarray:
        """About how many neighbours these queries have."""
        stride = min(len(index.X) // LEAST_SAMPLE, MOST_STRIDE)
        lists = empty_lists(len(points), UNLIMITED, radii_of(self.radii, slice(len(points))), places=1)
        PlainScan(np.ascontiguousarray(index.X[::stride])).search(index.metric, points, lists)
        return np.maximum(lists.counts - CHANCE_HITS, 0) * stride

    def _search(self, index: Index, route: Route, places: int, points: Any, radii: np.ndarray) -> Ragged:
        """Search with so much room, then again for the queries whose count shows that they need more."""
        lists = empty_lists(points.shape[0], UNLIMITED, radii, places)
        self._fill(index, route, points, lists)
        counts, total = lists.counts, lists.counts.sum()
        starts = np.cumsum(counts) - counts
        distances, rows = np.empty(total if self.with_distances else 0), np.empty(total, np.int64)
        unload(lists, starts, distances, rows)

        n_crowded = np.count_nonzero(counts > places)
        crowded = np.argsort(-counts)[:n_crowded]
        while len(crowded):
            places = int(counts[crowded[0]])  # the most that any of them needs
            chosen, crowded = np.split(crowded, [1 + MOST_BLOCK_CELLS // (2 * places)])
            again = lists.like(chosen, places)
            self._fill(index, self._route_for(index, counts[chosen].mean()), points[chosen], again)
            unload(again, starts[chosen], distances, rows)
        return Ragged(counts, distances, rows)

    def _fill(self, index: Index, route: Route, points: Any, lists: Shortlists) -> None:
        route.search(index.metric, points, lists)
        sort_piles(lists, self.by_row)

    def _route_for(self, index: Index, n_neighbors: float) -> Route:
        """With many neighbours the plain scan wins, since it fetches none twice and needs no sorting."""
        route = index.route
        if not isinstance(route, Tree | ScreenedScan):
            return route
        if isinstance(route, ScreenedScan):
            saving = n_neighbors * costs.survivor(route.X)
        else:
            saving = costs.sorting(n_neighbors) if self.by_row else 0
        is_faster = saving > costs.measuring_all(route.X) * costs.slowness(index.metric)
        return PlainScan(route.X) if is_faster else route

    def search_shard(self, shard: Shard, batch: Batch) -> list[Ragged]:
        """A part has a `Ragged` for each of its shards."""
        question = Within(
            radii_of(self.radii, batch.places), self.by_row, self.with_distances or not self.by_row
        )
        found = end_to_end(shard.index.ask(question, batch.features, None))
        return [found._replace(rows=found.rows + shard.first_row)]

    def merge(self, earlier: list[Ragged], later: list[Ragged]) -> list[Ragged]:
        return earlier + later

    def finish(self, part: list[Ragged], batch: Batch) -> list[Ragged]:
        """Stable sorts leave a query's neighbours, or those at one distance, in the order of their rows."""
        found, owners = end_to_end(part), np.concatenate([run.owners for run in part])
        order = owners.argsort(kind="stable") if self.by_row else np.lexsort((found.distances, owners))
        found = found.picked(np.sum([run.counts for run in part], axis=0), order)
        return [found.without_selves(batch.start) if batch.are_training_rows else found]

    def join(self, answers: list[list[Ragged]]) -> list[Ragged]:
        return [run for runs in answers for run in runs]

    def answer_nothing(self, targets: Sequence[np.ndarray]) -> list[Ragged]:
        return [Ragged(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))]
