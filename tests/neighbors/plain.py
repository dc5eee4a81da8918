"""Every metric in plain NumPy, every route by name, and the comparison of the two."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.kernels.neighbors.ranking import TILE
from fastml.neighbors import NearestNeighbors
from fastml.neighbors.index import Index
from fastml.neighbors.scans import PlainScan, SparseScan, in_row_order
from fastml.neighbors.screen import build_screen
from fastml.reference.neighbors import pairwise_distances

SCREENS = {"int8": np.int8, "int16": np.int16}
ROUTES = ["plain", "ranked", "tree", *SCREENS]


class RankedIndex(Index):
    """Tries the ranked scan first, whatever it costs and however often it gives up."""

    def search(self, points, lists):
        self.ranks = len(self.X) >= TILE
        super().search(points, lists)

    def _route_time(self, n_queries, k):
        return 1e12


def summed(terms):
    """From the first column to the last."""
    return np.cumsum(terms, axis=-1)[..., -1]


def all_distances(X, queries, metric="euclidean", p=None, w=1):
    if metric == "euclidean":
        return pairwise_distances(X, queries)
    x, q = np.asarray(X, float)[None], np.asarray(queries, float)[:, None]
    if metric == "cosine":
        lengths = np.sqrt(summed(x * x) * summed(q * q))
        return np.clip(1 - summed(x * q) / np.where(lengths > 0, lengths, 1), 0, 2)
    gaps = abs(x - q)
    return {
        "manhattan": lambda: summed(gaps),
        "chebyshev": lambda: gaps.max(axis=-1),
        "hamming": lambda: (gaps > 0).mean(axis=-1),
        "minkowski": lambda: summed(w * gaps**p) ** (1 / p),
    }[metric]()


def least(distances, k):
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def fitted(X, route, **parameters):
    """A model held to one route, whatever it would have chosen."""
    if route == "sparse":
        model = NearestNeighbors(**parameters).fit(sparse.csr_array(X))
        if isinstance(model.index_.route, SparseScan):
            model.index_.route = SparseScan(model.index_.X, most_spread_cells=0)
        return model
    model = NearestNeighbors(algorithm="kd_tree" if route == "tree" else "brute", **parameters).fit(X)
    if route != "tree":
        metric, points = model.index_.metric, in_row_order(model.index_.X, 1)
        chosen = (
            build_screen(metric, points, SCREENS[route], 1) if route in SCREENS else PlainScan(model.index_.X)
        )
        model.index_ = (RankedIndex if route == "ranked" else Index)(metric, chosen)
    return model


def assert_same_neighbors(found, expected):
    assert_array_equal(found[1], expected[1], strict=True)
    assert_array_equal(found[0], expected[0], strict=True)


def assert_exact(model, X, queries, k):
    expected = least(all_distances(X, queries, model.effective_metric_), k)
    assert_same_neighbors(model.kneighbors(queries, k), expected)
