"""Choosing a route, by counting the work that a few training rows cause as queries.

Only one full index is held at a time, so one that turns out best after another was tried is built again.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml.kernels.neighbors.metrics import Cosine, Euclidean, Metric
from fastml.kernels.neighbors.shortlist import ANY_DISTANCE, MOST_KEPT_SORTED, Shortlists, empty_lists
from fastml.neighbors import costs
from fastml.neighbors.scans import PlainScan, Route, in_row_order
from fastml.neighbors.screen import build_screen, code_types, count_words, spread_rows
from fastml.neighbors.tree import Tree, build_tree

PROBES = 24
MOST_UNINDEXED_ROWS, MOST_UNINDEXED_CELLS = 384, 4096  # within both, an index has nothing to save
LEAST_SAMPLED_CELLS = 1 << 19  # below this, trying the whole tree costs little more than trying a sample
LEAST_SAMPLE, SAMPLE_SHARE = 1024, 1 / 64
ACCEPTED_EXCESS = 1.15  # a route this close to the best that another could be ends the search


class Chooser(NamedTuple):
    metric: Metric
    X: np.ndarray
    k: int
    leaf_size: int
    threads: int
    probes: np.ndarray

    def lists(self, radii: np.ndarray = ANY_DISTANCE) -> Shortlists:
        return empty_lists(len(self.probes), self.k, radii)

    def scans(self) -> dict[type | None, float]:
        """The least that each scan worth trying could cost: the screens by code type, then the plain one."""
        X, plain = self.X, costs.plain_scan(self.X, self.k)
        kinds = code_types(X.shape[1]) if isinstance(self.metric, Euclidean | Cosine) else []
        screens = {kind: costs.sharpest_screen(X, count_words(X, kind), self.k) for kind in kinds}
        return {
            **{kind: cost for kind, cost in screens.items() if ACCEPTED_EXCESS * cost < plain},
            None: plain,
        }

    def cheapest(self) -> Route:
        least_scan, sample = min(self.scans().values()), None
        if self.X.size > LEAST_SAMPLED_CELLS and len(self.X) > 2 * LEAST_SAMPLE:
            rows = spread_rows(len(self.X), max(LEAST_SAMPLE, int(SAMPLE_SHARE * len(self.X))))
            sample = build_tree(self.X[rows], self.leaf_size, self.threads)

        tree_cost = math.inf
        if sample is None or self.hoped_tree_cost(sample, ANY_DISTANCE) < least_scan:
            tree = self.tree()
            if tree.cost <= ACCEPTED_EXCESS * least_scan:
                return tree
            tree_cost = tree.cost
            del tree

        lists = self.lists()
        scan, scan_cost = self.scan(lists)
        if sample is not None and tree_cost == math.inf:
            # Clusters too small to show in the sample show in how near the true neighbours are.
            tree_cost = self.hoped_tree_cost(sample, lists.distances[:, self.k - 1].copy())
        if scan_cost <= ACCEPTED_EXCESS * tree_cost:
            return scan
        del scan
        tree = self.tree()
        if tree.cost <= ACCEPTED_EXCESS * scan_cost:
            return tree
        del tree
        return self.scan(lists)[0]

    def hoped_tree_cost(self, sample: Tree, radii: np.ndarray) -> float:
        """A low estimate for the whole tree. The more of the sample is visited, the faster visits grow."""
        lists = self.lists(radii)
        steps = sample.search(self.metric, self.probes, lists) / len(self.probes)
        exponent = 0.7 * math.sqrt(steps / sample.most_steps)
        return steps * (len(self.X) / len(sample.X)) ** exponent * costs.tree_step(self.X) + costs.listing(
            lists
        )

    def tree(self) -> Tree:
        return build_tree(self.X, self.leaf_size, self.threads).probed(self.metric, self.probes, self.lists())

    def scan(self, lists: Shortlists) -> tuple[Route, float]:
        """The coarsest screen that stays sharp, or else the plain scan, and its cost. Fills `lists`."""
        X, scans = in_row_order(self.X, self.threads), self.scans()
        for kind, next_best in zip(filter(None, scans), list(scans.values())[1:], strict=True):
            screened = build_screen(self.metric, X, kind, self.threads).probed(
                self.metric, self.probes, lists
            )
            if screened.cost <= ACCEPTED_EXCESS * next_best:
                return screened, screened.cost
            del screened
        if len(scans) == 1:
            PlainScan(X).search(self.metric, self.probes, lists)
        return PlainScan(X), scans[None]


def choose_route(
    metric: Metric, X: np.ndarray, algorithm: str, k: int, leaf_size: int, threads: int
) -> Route:
    is_scan = algorithm == "brute" or isinstance(metric, Cosine)
    if (is_scan or algorithm == "auto") and len(X) <= MOST_UNINDEXED_ROWS and X.size <= MOST_UNINDEXED_CELLS:
        return PlainScan(np.ascontiguousarray(X))
    probes = np.ascontiguousarray(X[spread_rows(len(X), PROBES)], np.float64)
    chooser = Chooser(
        metric, X, min(k + 1, MOST_KEPT_SORTED), leaf_size, threads, probes
    )  # each finds itself too
    if is_scan:
        return chooser.scan(chooser.lists())[0]
    return chooser.cheapest() if algorithm == "auto" else chooser.tree()
