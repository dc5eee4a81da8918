"""What a query costs on each route, in nanoseconds on one core, from counts of the work that it causes.

Only the ratios matter. They were fitted to timings on Zen 5; nothing is timed here, so choices repeat.
"""

import math

import numpy as np

from fastml.kernels.neighbors.scan import STRIP
from fastml.kernels.neighbors.screen import BATCH, PANEL_ROWS
from fastml.kernels.neighbors.shortlist import LANES, Shortlists

NEAR_CACHE_BYTES, FAR_CACHE_BYTES = 1e6, 16e6
MISPREDICTION = 8


def _miss_rate(X: np.ndarray, cache_bytes: float) -> float:
    return max(0, 1 - cache_bytes / X.nbytes)


def _insertion(k: int) -> float:
    return 9 + 0.9 * k / LANES


def listing(lists: Shortlists) -> float:
    """Of the insertions that these sorted lists took."""
    return int(lists.counts.sum()) / len(lists.counts) * _insertion(lists.k)


def tree_step(X: np.ndarray) -> float:
    """Of opening a node, or measuring a strip of a leaf."""
    reading = _miss_rate(X, NEAR_CACHE_BYTES) * (10 + X.shape[1] * X.itemsize / 4)
    return 12 + 1.35 * X.shape[1] + reading + 100 * _miss_rate(X, FAR_CACHE_BYTES)


def measuring_all(X: np.ndarray) -> float:
    return len(X) / STRIP * (2.2 + 1.2 * X.shape[1])


def sifting_all(X: np.ndarray, words: int) -> float:
    return len(X) / (2 * LANES) * (0.4 + 0.122 * words)


def survivor(X: np.ndarray) -> float:
    return 8 + X.shape[1] / 5 + 9 * _miss_rate(X, NEAR_CACHE_BYTES)


def _records(n_rows: int, k: float) -> float:
    """How many rows enter a list in a scan: the first few, and then the i-th with the chance k / i."""
    first = min(n_rows, k + PANEL_ROWS)
    return first + k * math.log(n_rows / first)


def plain_scan(X: np.ndarray, k: int) -> float:
    return measuring_all(X) + _records(len(X), k) * (_insertion(k) + MISPREDICTION)


def sharpest_screen(X: np.ndarray, words: int, k: int) -> float:
    """Of a screen with no error. A few more than the records survive, as they are measured in batches."""
    listing = _records(len(X), k) * _insertion(k)
    return sifting_all(X, words) + _records(len(X), k + BATCH / 2) * survivor(X) + listing
