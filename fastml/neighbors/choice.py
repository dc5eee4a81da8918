"""Choosing a route, by counting the work that a few training rows cause as queries.

Only one full index is held at a time, so one that turns out best after another was tried is built again.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml.kernels.neighbors.metrics import Cosine, Euclidean, Haversine, Metric
from fastml.kernels.neighbors.shortlist import ANY_DISTANCE, MOST_KEPT_SORTED, Shortlists, empty_lists
from fastml.neighbors import costs
from fastml.neighbors.metrics import located
from fastml.neighbors.scans import PlainScan, Route, in_row_order
from fastml.neighbors.screen import build_screen, code_types, count_words, spread_rows
from fastml.neighbors.tree import Tree, build_tree

LEAST_THREADED_CELLS = 1 << 19  # a smaller table's stages of indexing end before a thread wakes
PROBES = 24  # training rows that are run as queries
TOLERANCE = 1.1  # a route this close to the best that another could be ends the search
LEAST_SAMPLED_CELLS = 1 << 19  # below this, trying the whole tree costs little more than trying a sample
LEAST_SAMPLE, SAMPLE_SHARE = 1024, 1 / 64  # of the rows, for that sample


class Plan(NamedTuple):
    """The index that the parameters ask for."""

    algorithm: str
    k: int  # about how many neighbours a search will want
    leaf_size: int

    def build(self, metric: Metric, X: np.ndarray, threads: int) -> Route:
        chooser = Chooser(metric, X, self.k, self.leaf_size, threads if X.size >= LEAST_THREADED_CELLS else 1)
        if isinstance(metric, Haversine):  # a sphere's surface has two dimensions, whatever the data
            return chooser.tree()
        if self.algorithm == "brute" or isinstance(metric, Cosine):
            return chooser.scan()[0]
        return chooser.cheapest() if self.algorithm == "auto" else chooser.tree()


class Chooser:
    """Builds routes, and prices them by running the probes. A cost is in nanoseconds a query."""

    def __init__(self, metric: Metric, X: np.ndarray, k: int, leaf_size: int, threads: int) -> None:
        self.metric, self.X, self.leaf_size, self.threads = metric, X, leaf_size, threads
        self.k = min(k + 1, len(X), MOST_KEPT_SORTED)  # a probe finds itself too
        self.plain_cost = costs.measuring_all(X) + costs.plain_listing(X, self.k)
        self.screen_costs = self._hopeful_screens()

    def cheapest(self) -> Route:
        """Try first the route that looks better, and the other only if it could still win."""
        least_scan_cost = min([self.plain_cost, *self.screen_costs.values()])
        if least_scan_cost <= TOLERANCE * costs.shallowest_tree(self.X, self.k):
            return self.scan()[0]

        tree_cost = None
        if self._sample_tree is None or self._hoped_tree_cost(ANY_DISTANCE) < least_scan_cost:
            tree = self.tree()
            if tree.cost <= TOLERANCE * least_scan_cost:
                return tree
            tree_cost = tree.cost
            del tree

        scan, scan_cost = self.scan()
        if tree_cost is None:
            # Clusters too small to show in the sample show in how near the true neighbours are.
            tree_cost = self._hoped_tree_cost(self._true_reach(scan))
        if scan_cost <= TOLERANCE * tree_cost:
            return scan
        del scan

        tree = self.tree()
        if tree.cost <= TOLERANCE * scan_cost:
            return tree
        del tree
        return self.scan()[0]

    def tree(self) -> Tree:
        tree = build_tree(self.metric, self.X, self.leaf_size, self.threads)
        return tree.probed(self.metric, self._probes, self._lists)

    def scan(self) -> tuple[Route, float]:
        """The coarsest screen that stays sharp, or else the plain scan, and its cost."""
        X = in_row_order(self.X, self.threads)
        fallback_costs = [*self.screen_costs.values(), self.plain_cost][1:]  # of the next in line
        for code_type, fallback_cost in zip(self.screen_costs, fallback_costs, strict=True):
            screened = build_screen(self.metric, X, code_type, self.threads)
            screened = screened.probed(self.metric, self._probes, self._lists)
            if screened.cost <= TOLERANCE * fallback_cost:
                return screened, screened.cost
            del screened
        return PlainScan(X), self.plain_cost

    @cached_property
    def _probes(self) -> np.ndarray:
        return located(self.metric, self.X[spread_rows(len(self.X), PROBES)])

    @cached_property
    def _lists(self) -> Shortlists:
        """The probes' neighbours, once any route has been probed."""
        return empty_lists(len(self._probes), self.k)

    @cached_property
    def _sample_tree(self) -> Tree | None:
        n_rows = len(self.X)
        if self.X.size < LEAST_SAMPLED_CELLS or n_rows < 2 * LEAST_SAMPLE:
            return None
        rows = spread_rows(n_rows, max(LEAST_SAMPLE, int(SAMPLE_SHARE * n_rows)))
        return build_tree(self.metric, self.X[rows], self.leaf_size, self.threads)

    def _hopeful_screens(self) -> dict[type, float]:
        """The code types worth trying, each with the least that it could cost."""
        kinds = code_types(self.X.shape[1]) if isinstance(self.metric, Euclidean | Cosine) else []
        least = {kind: costs.sharpest_screen(self.X, count_words(self.X, kind), self.k) for kind in kinds}
        return {kind: cost for kind, cost in least.items() if cost < self.plain_cost}

    def _true_reach(self, scan: Route) -> np.ndarray:
        """Each probe's distance to its farthest neighbour among all the rows."""
        if not self.screen_costs:  # nothing has been probed yet
            scan.search(self.metric, self._probes, self._lists)
        return self._lists.distances[:, self.k - 1].copy()

    def _hoped_tree_cost(self, radii: np.ndarray) -> float:
        """A low estimate for the whole tree, from a sample's.

        The steps grow as a power of the rows: hardly at all if few leaves are visited, fast if most are.
        """
        sample = self._sample_tree
        assert sample is not None
        lists = empty_lists(len(self._probes), self.k, radii)
        steps = sample.search(self.metric, self._probes, lists) / len(self._probes)
        power = costs.STEEPEST_GROWTH * math.sqrt(steps / sample.most_steps)
        growth = (len(self.X) / len(sample.X)) ** power
        return steps * growth * costs.tree_step(self.X) + costs.listing(lists)
