"""Cutting a search up for the threads. Times are in nanoseconds, as a route counts them."""

import math
from itertools import pairwise

import numpy as np

from fastml.backends.threads import count_threads
from fastml.kernels.tile import round_up

QUERY_TIME, NEIGHBOR_TIME = 100, 40  # beyond the route's own cost
LEAST_THREAD_TIME = 3e5  # below this, waking a thread costs more than it saves
LEAST_SHARE_TIME = 4e5  # a share of the rows also has to be merged
USUAL_BLOCK_TIME = 2e6  # below this, threads queue for the interpreter between blocks
MOST_BLOCK_TIME = 3e8  # above this, Ctrl-C would wait
LEAST_ROWS_PER_QUERY = 8  # for the rows to be shared out, since each share fills every list afresh
MOST_SHARE_BYTES = 1 << 26  # a ranked scan reads its rows several times, so a map's must stay in memory

QUERY_CELLS = 8  # of bookkeeping, beyond a query's point and its list
USUAL_BLOCK_CELLS, MOST_BLOCK_CELLS = 1 << 16, 1 << 18

USUAL_BLOCK_COUNT = 16  # enough for threads of unequal speed to finish together
EFFICIENT_BLOCK = 240  # queries enough to hide a scan's reading of the rows


def split_queries(
    count: int, k: int, route_time: float, cells: float, most_cells: float, n_jobs: int | None
) -> list[slice]:
    """Even blocks, the same number for each thread. A query's point and list take so many `cells`."""
    time = route_time + QUERY_TIME + k * NEIGHBOR_TIME
    cells += QUERY_CELLS

    size = max(count / USUAL_BLOCK_COUNT, USUAL_BLOCK_TIME / time)
    size = max(min(size, USUAL_BLOCK_CELLS / cells), EFFICIENT_BLOCK)
    size = min(size, MOST_BLOCK_TIME / time, most_cells / cells)
    n_blocks = math.ceil(count / size)

    useful_threads = math.ceil(count * time / LEAST_THREAD_TIME)
    if useful_threads > 1:
        n_blocks = round_up(n_blocks, min(count_threads(n_jobs), useful_threads))
    n_blocks = min(n_blocks, count)
    edges = [count * block // n_blocks for block in range(n_blocks + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def tapered(blocks: list[slice], share: float, most: int) -> list[slice]:
    """Join up to `most` blocks at a time, but no more than this share of those that are left."""
    joined, first = [], 0
    while first < len(blocks):
        count = max(1, min(int(share * (len(blocks) - first)), most))
        joined.append(slice(blocks[first].start, blocks[first + count - 1].stop))
        first += count
    return joined


def count_shares(X: np.ndarray, n_queries: int, time: float, n_jobs: int | None) -> int:
    """A few queries share out the rows, not themselves. Into how many, for a scan that takes this long?"""
    if time < 2 * LEAST_SHARE_TIME or len(X) < LEAST_ROWS_PER_QUERY * n_queries:
        return 1
    threads = min(count_threads(n_jobs), int(time / LEAST_SHARE_TIME))
    return round_up(math.ceil(max(time / MOST_BLOCK_TIME, X.nbytes / MOST_SHARE_BYTES)), threads)
