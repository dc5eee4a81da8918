"""Grows a tree on all threads: they share the columns of large nodes, then take whole subtrees."""

import heapq
import itertools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml.backends.threads import count_threads
from fastml.kernels.tree.growth import FEWEST_SHARED_ROWS, Grower, OpenNode
from fastml.tree.nodes import Nodes, assemble, merge_records, midpoints, to_bounds
from fastml.tree.problem import CELLS_WORTH_A_THREAD, Crew, Limits, Sample, list_rows, pose

# Work is counted in items. One takes a nanosecond or two, and longer by these factors:
SLOWNESS = {"absolute_error": 50, "poisson": 4}
LONGEST_CALL = 1 << 25
SUBTREE_SLICE = 1 << 21
WORTH_SHARING = 1 << 18


class Plan(NamedTuple):
    """How to grow. `directions` has each column's monotonic constraint, or is None."""

    criterion: str
    limits: Limits
    n_jobs: int | None
    max_leaf_nodes: int | None = None
    directions: np.ndarray | None = None
    seed: int = 0


def grow(sample: Sample, plan: Plan) -> Nodes:
    table, slowness = sample.table, SLOWNESS.get(plan.criterion, 1) * sample.targets.shape[1]
    threads = count_threads(plan.n_jobs) if table.values.size * slowness >= CELLS_WORTH_A_THREAD else 1
    records, common_values = _grow_records(sample, plan, threads, slowness)

    shares: float | np.ndarray = 0.5
    if plan.limits.random:  # a threshold drawn over a range is uniform within the gap that it fell in
        draws = np.random.default_rng(plan.seed).random(1 << 12)
        shares = draws[(records.tests["row_below"] * 31 + records.tests["row_above"]) % len(draws)]
    thresholds = midpoints(records.tests, table, common_values, shares)
    nodes, order = assemble(records, thresholds, table, fractional=plan.criterion == "c4.5")
    if plan.directions is None:
        return nodes
    return _with_means(nodes, records.nodes["mean"][order], int(sample.n_classes[0]))


def _grow_records(sample: Sample, plan: Plan, threads: int, slowness: int) -> tuple:
    """The working memory lives only as long as this call."""
    rows = list_rows(sample, plan.criterion)
    problem = pose(sample, plan.criterion, plan.limits, plan.directions, rows.ids, threads)
    schedule = Schedule(Crew(lambda number: Grower(problem, number), threads), slowness)
    roots = schedule.crew.do(Grower.plant, rows, plan.seed)
    if plan.max_leaf_nodes is None:
        schedule.grow_fully(roots)
    else:
        schedule.grow_best_first(roots, plan.max_leaf_nodes)
    growers = sorted(schedule.crew.hired.items())
    return merge_records([grower.take_records() for _, grower in growers]), problem.columns["common_value"]


def _with_means(nodes: Nodes, means: np.ndarray, n_classes: int) -> Nodes:
    """Replace the values by those held within monotonic bounds: predictions, or the second class's shares."""
    return nodes._replace(
        value_bounds=to_bounds(np.full(len(means), n_classes)),
        value_slot=np.tile(np.arange(n_classes, dtype=np.int32), len(means)),
        value=means if n_classes == 1 else np.column_stack([1 - means, means]).ravel(),
    )


class Schedule:
    """Decides which thread takes which step. No such decision changes the tree."""

    def __init__(self, crew: Crew[Grower], slowness: int) -> None:
        self.crew, self.slowness = crew, slowness

    def grow_fully(self, nodes: list[OpenNode]) -> None:
        while nodes:
            too_few = len(nodes) < self.crew.threads
            is_shared = [self._is_shared(node, WORTH_SHARING if too_few else LONGEST_CALL) for node in nodes]
            shared = list(itertools.compress(nodes, is_shared))
            nodes = [node for node, taken in zip(nodes, is_shared, strict=True) if not taken]
            if shared:
                self._search(shared)
                nodes += self._split([node for node in shared if self.crew.do(Grower.choose, node)])
            else:
                self._grow_apart(nodes)

    def grow_best_first(self, nodes: list[OpenNode], max_leaves: int) -> None:
        """Always split the leaf that gains most, the oldest of equals, if its children are not too many."""
        waiting: list[tuple[float, int, int, OpenNode]] = []
        age, n_leaves = itertools.count(), 1
        while n_leaves < max_leaves:
            self._search(nodes)
            for node in nodes:
                if outcome := self.crew.do(Grower.choose, node):
                    heapq.heappush(waiting, (-outcome[0], next(age), outcome[1], node))
            if not waiting:
                return
            *_, n_children, best = heapq.heappop(waiting)
            nodes = []
            if n_leaves + n_children - 1 <= max_leaves:
                n_leaves += n_children - 1
                nodes = self._split([best])

    def _grow_apart(self, nodes: list[OpenNode]) -> None:
        """Threads take slices of subtrees from `nodes`, and put back the rest, until one runs out."""
        threads, stopped = self.crew.threads, threading.Event()
        budget = LONGEST_CALL // 4
        if threads > 1:
            budget = min(
                SUBTREE_SLICE, max(WORTH_SHARING // 8, sum(node.n_items for node in nodes) * self.slowness)
            )
        nodes.sort(key=lambda node: node.n_rows)

        def work(grower: Grower) -> None:
            try:
                while not stopped.is_set():
                    nodes.extend(grower.grow(nodes.pop(), budget // self.slowness + 1))
            except IndexError:
                pass
            finally:
                stopped.set()

        if len(nodes) < threads:
            nodes.extend(self.crew.do(Grower.grow, nodes.pop(), budget // self.slowness // 4 + 1))
        else:
            self.crew.do_each(work, [()] * threads)

    def _is_shared(self, node: OpenNode, least_work: int) -> bool:
        return node.n_rows >= FEWEST_SHARED_ROWS and node.n_items * self.slowness >= least_work

    def _span_ranges(self, nodes: list[OpenNode]) -> list[tuple[OpenNode, int, int]]:
        ranges = []
        for node in nodes:
            n_parts = 1
            if self._is_shared(node, WORTH_SHARING):
                n_parts = max(self.crew.threads, 4 * node.n_items * self.slowness // LONGEST_CALL)
            edges = sorted({node.n_spans * part // n_parts for part in range(n_parts + 1)})
            ranges += [(node, first, last) for first, last in itertools.pairwise(edges)]
        return ranges

    def _on_spans(self, step: Callable[..., None], nodes: list[OpenNode]) -> None:
        ranges = self._span_ranges(nodes)
        if len(ranges) > len(nodes):
            self.crew.do_each(step, ranges)
        else:
            for arguments in ranges:
                self.crew.do(step, *arguments)

    def _search(self, nodes: list[OpenNode]) -> None:
        self._on_spans(Grower.search, nodes)

    def _split(self, nodes: list[OpenNode]) -> list[OpenNode]:
        """Make the chosen splits, and return the open children."""
        any_open = self.crew.do_each(Grower.divide, [(node,) for node in nodes])
        self._on_spans(Grower.partition, list(itertools.compress(nodes, any_open)))
        return [child for node in nodes for child in self.crew.do(Grower.finish, node)]
