"""Choosing a route, by counting the work that a few training rows cause as queries.

Only one full index is held at a time, so one that turns out best after another was tried is built again.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml.kernels.neighbors.metrics import Cosine, Euclidean, Metric
from fastml.kernels.neighbors.shortlist import ANY_DISTANCE, MOST_KEPT_SORTED, Shortlists, empty_lists
from fastml.neighbors.scans import PlainScan, Route, plain_cost
from fastml.neighbors.screen import build_screen, code_types, least_screen_cost, spread_rows
from fastml.neighbors.tree import Tree, build_tree, step_cost

PROBES = 24
LEAST_INDEXED_COST = 100  # a plain scan this cheap leaves an index nothing to save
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

    def code_types(self) -> list[type]:
        """The screens that could beat the plain scan."""
        kinds = code_types(self.X.shape[1]) if isinstance(self.metric, Euclidean | Cosine) else []
        return [kind for kind in kinds if least_screen_cost(self.X, kind, self.k) < plain_cost(self.X)]

    def cheapest(self) -> Route:
        least_scan = min(
            (least_screen_cost(self.X, kind, self.k) for kind in self.code_types()),
            default=plain_cost(self.X),
        )
        sample = None
        if len(self.X) > 8 * LEAST_SAMPLE:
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
        scan = self.scan(lists)
        if sample is not None and tree_cost == math.inf:
            # Clusters too small to show in the sample show in how near the true neighbours are.
            tree_cost = self.hoped_tree_cost(sample, lists.distances[:, self.k - 1].copy())
        scan_cost = scan.cost
        if scan_cost <= ACCEPTED_EXCESS * tree_cost:
            return scan
        del scan
        tree = self.tree()
        if tree.cost <= ACCEPTED_EXCESS * scan_cost:
            return tree
        del tree
        return self.scan(lists)

    def hoped_tree_cost(self, sample: Tree, radii: np.ndarray) -> float:
        """A low estimate for the whole tree. The more of the sample is visited, the faster visits grow."""
        steps = sample.search(self.metric, self.probes, self.lists(radii)) / len(self.probes)
        exponent = 0.7 * np.sqrt(steps / sample.most_steps)
        return steps * (len(self.X) / len(sample.X)) ** exponent * step_cost(self.X)

    def tree(self) -> Tree:
        return build_tree(self.X, self.leaf_size, self.threads).probed(self.metric, self.probes, self.lists())

    def scan(self, lists: Shortlists) -> Route:
        """The coarsest screen that stays sharp, or else the plain scan. `lists` get the probes' answers."""
        X, kinds = np.ascontiguousarray(self.X), self.code_types()
        rivals = [*(least_screen_cost(X, kind, self.k) for kind in kinds), plain_cost(X)]
        for kind, next_best in zip(kinds, rivals[1:], strict=True):
            screened = build_screen(self.metric, X, kind, self.threads).probed(
                self.metric, self.probes, lists
            )
            if screened.cost <= ACCEPTED_EXCESS * next_best:
                return screened
            del screened
        if not kinds:
            PlainScan(X).search(self.metric, self.probes, lists)
        return PlainScan(X)


def choose_route(
    metric: Metric, X: np.ndarray, algorithm: str, k: int, leaf_size: int, threads: int
) -> Route:
    is_scan = algorithm == "brute" or isinstance(metric, Cosine)
    if (is_scan or algorithm == "auto") and plain_cost(X) < LEAST_INDEXED_COST:
        return PlainScan(np.ascontiguousarray(X))
    probes = np.ascontiguousarray(X[spread_rows(len(X), PROBES)], np.float64)
    chooser = Chooser(
        metric, X, min(k + 1, MOST_KEPT_SORTED), leaf_size, threads, probes
    )  # each finds itself too
    if is_scan:
        return chooser.scan(chooser.lists())
    return chooser.cheapest() if algorithm == "auto" else chooser.tree()
