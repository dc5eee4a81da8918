"""Search by radius, where nobody knows beforehand how many neighbours a query has."""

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
from fastml.neighbors.index import MOST_BLOCK_CELLS, Index

FIRST_PLACES = 256  # enough for most queries, so that few are searched twice


class Ragged(NamedTuple):
    """Consecutive queries' neighbours, end to end."""

    counts: np.ndarray
    distances: np.ndarray
    rows: np.ndarray

    def without_selves(self, first_row: int) -> "Ragged":
        """For queries that are the training rows from `first_row` on."""
        owners = np.repeat(np.arange(len(self.counts)), self.counts)
        others = self.rows != first_row + owners
        counts = np.bincount(owners[others], minlength=len(self.counts))
        return Ragged(counts, self.distances[others], self.rows[others])


def search_within(
    index: Index, queries: Features | None, radii: np.ndarray, by_row: bool, n_jobs: int | None
) -> list[Ragged]:
    """The neighbours within one radius, or within one for each query, a block of queries at a time."""

    def search_block(block: slice) -> Ragged:
        found = _search(index, index.read(queries, block), radii_of(radii, block), by_row)
        return found.without_selves(block.start) if queries is None else found

    return run_each(search_block, index.blocks(queries, FIRST_PLACES, n_jobs), count_threads(n_jobs))


def _search(index: Index, points: Any, radii: np.ndarray, by_row: bool) -> Ragged:
    """Search with a little room, then again for the queries whose count shows that they need more."""

    def filled(lists: Shortlists, points: Any) -> Shortlists:
        index.route.search(index.metric, points, lists)
        sort_piles(lists, by_row)
        return lists

    lists = filled(empty_lists(points.shape[0], UNLIMITED, radii, FIRST_PLACES), points)
    counts, starts = lists.counts, np.cumsum(lists.counts) - lists.counts
    found = Ragged(counts, np.empty(counts.sum()), np.empty(counts.sum(), np.int64))
    unload(lists, starts, found.distances, found.rows)

    crowded = np.argsort(-counts)[: np.count_nonzero(counts > FIRST_PLACES)]
    while len(crowded):
        places = int(counts[crowded[0]])
        chosen, crowded = np.split(crowded, [1 + MOST_BLOCK_CELLS // (2 * places)])
        again = filled(lists.like(chosen, places), points[chosen])
        unload(again, starts[chosen], found.distances, found.rows)
    return found
