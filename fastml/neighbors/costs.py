"""What a query costs on each route, in nanoseconds on one core, from counts of the work that it causes.

Every number here was fitted to timings on Zen 5, and only their ratios matter. Nothing is timed when a model
is fitted, so the same data always takes the same route.
"""

import math

import numpy as np

from fastml.kernels.neighbors.metrics import MOST_WHOLE_POWER, Haversine, Metric, Minkowski
from fastml.kernels.neighbors.ranking import GROUP, RUN, TILE
from fastml.kernels.neighbors.scan import run_strips
from fastml.kernels.neighbors.screen import BATCH
from fastml.kernels.neighbors.shortlist import LANES, MOST_KEPT_SORTED, STRIP, Shortlists

NEAR_CACHE_BYTES, FAR_CACHE_BYTES = 1e6, 16e6
LEAST_INDEXING = 200_000
CALL = 10_000  # of the Python that any search runs through, unless it has a short cut
FIRST_OFFER = 90  # of the first rows that a tree or a plain scan offers; a screen offers too few at a time
FEWEST_TREE_STEPS = 8  # that a query takes, even in two or three dimensions
# A low guess at the power of the rows that a tree's steps follow when it prunes nothing.
STEEPEST_GROWTH = 0.7


def slowness(metric: Metric) -> float:
    """How many times as long a metric's distances take as the Euclidean ones priced below."""
    if not isinstance(metric, Minkowski):
        return 8 if isinstance(metric, Haversine) else 1
    is_multiplied_out = metric.power.is_integer() and metric.power <= MOST_WHOLE_POWER
    return 1 + metric.power / 4 if is_multiplied_out else 16


def indexing(X: np.ndarray) -> float:
    """Of building an index, once. A screen first copies an X that is not in C order."""
    return LEAST_INDEXING + 25 * len(X) + (1.1 if X.flags.c_contiguous else 2) * X.size


def laying_out(X: np.ndarray) -> float:
    """Of the rows for a plain scan, once for a block of queries."""
    return (3 + 5 * _miss_rate(X, FAR_CACHE_BYTES)) * measuring_all(X)


def ranked_scan(X: np.ndarray, n_queries: int, k: int) -> float:
    """Of all these queries. Once the keys are small, most tiles are passed over without sorting."""
    n_rows, n_columns = X.shape
    tiles, measuring = n_rows / TILE, 15 + 1.7 * n_columns
    time = tiles * (6 + 1.4 * n_columns) + min(tiles, 40 * (k + 3)) * (8 + 0.55 * k) + (k + 1) * measuring
    if n_rows > RUN:
        time += (n_rows / RUN + k * math.log(n_rows / RUN)) * (measuring + 2 * k)
    return -(-n_queries // GROUP) * time


def listing(lists: Shortlists) -> float:
    """Of the insertions that these sorted lists took, on average."""
    return int(lists.counts.sum()) / len(lists.counts) * _insertion(lists.k)


def sorting(n_neighbors: float) -> float:
    """Of putting a pile in order."""
    return 8 * n_neighbors


def tree_step(X: np.ndarray) -> float:
    """Of opening a node, or measuring a strip of a leaf."""
    reading = _miss_rate(X, NEAR_CACHE_BYTES) * (6 + X.shape[1] * X.itemsize / 7)
    return 10 + 1.5 * X.shape[1] + reading + 85 * _miss_rate(X, FAR_CACHE_BYTES)


def measuring_all(X: np.ndarray) -> float:
    """Of a plain scan in which no row enters the list."""
    return len(X) / STRIP * (3.5 + 1.15 * X.shape[1])


def sparse_scan(n_rows: int, n_stored: int) -> float:
    """Of bounding every sparse row's distance."""
    return (10 * n_rows + 2 * n_stored) / STRIP


def sifting_all(X: np.ndarray, words: int) -> float:
    """Of screening every row, each coded in so many int32 words."""
    return len(X) / (2 * LANES) * (0.65 + 0.116 * words)


def survivor(X: np.ndarray) -> float:
    """Of fetching and measuring a row that passed the screen."""
    return 12 + X.shape[1] / 10 + 9 * _miss_rate(X, NEAR_CACHE_BYTES)


def plain_listing(X: np.ndarray, k: int) -> float:
    """Of listing the best rows of a plain scan. Of the first run, few more than k enter a short list."""
    k = min(k, MOST_KEPT_SORTED)
    first = run_strips(X) * STRIP if k < STRIP else k
    return FIRST_OFFER + (k + k * math.log(max(1, len(X) / first))) * _insertion(k)


def sharpest_screen(X: np.ndarray, words: int, k: int) -> float:
    """Of a screen with no error. A few more rows survive than enter, as they are measured in batches."""
    survivors = _entrants(len(X), k + BATCH // 2, BATCH // 2)
    return sifting_all(X, words) + survivors * survivor(X) + _entrants(len(X), k, BATCH) * _insertion(k)


def shallowest_tree(X: np.ndarray, k: int) -> float:
    """Of a tree that prunes as well as any can."""
    return FIRST_OFFER + FEWEST_TREE_STEPS * tree_step(X) + k * _insertion(k)


def best_index(X: np.ndarray, k: int) -> float:
    """Of the shallowest tree or the sharpest screen of bytes: no index does better."""
    return min(shallowest_tree(X, k), sharpest_screen(X, X.shape[1] // 4, k))


def _miss_rate(X: np.ndarray, cache_bytes: float) -> float:
    return max(0, 1 - cache_bytes / X.nbytes)


def _insertion(k: int) -> float:
    return 4 + 0.85 * k / LANES


def _entrants(n_rows: int, k: int, extra: int) -> float:
    """How many rows enter a scan's list: the first k and `extra`, then the i-th with the chance k / i."""
    first = min(n_rows, k + extra)
    return first + k * math.log(n_rows / first)
