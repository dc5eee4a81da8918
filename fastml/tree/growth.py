"""Grows a tree on all threads: they share the columns of large nodes, then take whole subtrees."""

import contextlib
import heapq
import itertools
import math
import threading
from collections.abc import Callable

import numpy as np

from fastml.backends.threads import count_threads
from fastml.kernels.tree.growth import FEWEST_SHARED_ROWS, Grower, OpenNode, join_records
from fastml.kernels.tree.structure import preorder
from fastml.tree.crew import Crew
from fastml.tree.nodes import Nodes, Records, assemble, place_thresholds, to_bounds
from fastml.tree.problem import Plan, Sample, list_rows, pose

# Work is counted in items searched. One takes a nanosecond or two, and longer by these factors.
SLOWNESS = {"absolute_error": 20, "poisson": 4}
LONGEST_CALL = 1 << 25  # Ctrl-C waits for a kernel call to end
CELLS_WORTH_A_THREAD = 1 << 14
WORTH_SHARING = 1 << 18  # for less, waking a thread takes longer than the work
# A thread's turn at a subtree: long enough to hide Python's time, short enough for all to end together.
SHORTEST_TURN, LONGEST_TURN = 1 << 15, 1 << 21


def grow(sample: Sample, plan: Plan) -> Nodes:
    """Grow a tree until no leaf may be split."""
    table = sample.table
    slowness = SLOWNESS.get(plan.criterion, 1) * len(sample.n_classes)
    threads = count_threads(plan.n_jobs) if table.values.size * slowness >= CELLS_WORTH_A_THREAD else 1
    writers, common_values = _grow_records(sample, plan, threads, slowness)
    records = Records(*join_records(writers))
    shares = _draw_shares(records, plan.seed) if plan.limits.random else 0.5
    thresholds = place_thresholds(records.tests, table, common_values, shares)
    means = records.means[preorder(records.nodes)[0]] if len(records.means) else None
    nodes = assemble(records, thresholds, table, fractional=plan.criterion == "c4.5")
    return nodes if means is None else _with_means(nodes, means, int(sample.n_classes[0]))


def _grow_records(sample: Sample, plan: Plan, threads: int, slowness: int) -> tuple[list, np.ndarray]:
    """Return each thread's records and each column's common value. Working memory ends with this call."""
    rows = list_rows(sample, plan.criterion)
    problem = pose(sample, plan, rows.ids, threads)
    schedule = Schedule(Crew(lambda number: Grower(problem, number), threads), slowness)
    roots = schedule.crew.do(Grower.plant, rows, plan.seed)
    if plan.max_leaf_nodes is None:
        schedule.grow_fully(roots)
    else:
        schedule.grow_best_first(roots, plan.max_leaf_nodes)
    growers = sorted(schedule.crew.hired.items())
    return [grower.records for _, grower in growers], problem.columns["common_value"]


def _draw_shares(records: Records, seed: int) -> np.ndarray:
    """Where each random threshold lies in the gap that it fell in. Drawn in preorder, for any threads."""
    _, node_of_record, *_ = preorder(records.nodes)
    return np.random.default_rng(seed).random(len(records.nodes))[node_of_record[records.tests["node"]]]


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
            least_work = WORTH_SHARING if len(nodes) < self.crew.threads else LONGEST_CALL
            shared = [node for node in nodes if self._is_shared(node, least_work)]
            nodes = [node for node in nodes if not self._is_shared(node, least_work)]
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
                    gain, n_children = outcome
                    heapq.heappush(waiting, (-gain, next(age), n_children, node))
            if not waiting:
                return
            *_, n_children, best = heapq.heappop(waiting)
            nodes = []
            if n_leaves + n_children - 1 <= max_leaves:
                n_leaves += n_children - 1
                nodes = self._split([best])

    def _grow_apart(self, nodes: list[OpenNode]) -> None:
        """Threads take turns at subtrees from `nodes`, putting back what is left, until one finds none."""
        threads, stopped = self.crew.threads, threading.Event()
        work = sum(node.n_items for node in nodes) * self.slowness
        turn = LONGEST_TURN if threads == 1 else min(max(work, SHORTEST_TURN), LONGEST_TURN)
        budget = turn // self.slowness + 1
        nodes.sort(key=lambda node: node.n_rows)

        def take() -> OpenNode | None:
            with contextlib.suppress(IndexError):  # another thread may have taken the last
                return nodes.pop()
            return None

        def take_turns(grower: Grower) -> None:
            try:
                while not stopped.is_set() and (node := take()):
                    nodes.extend(grower.grow(node, budget))
            finally:
                stopped.set()

        if len(nodes) < threads:  # too small to share and too few to go round: make more
            nodes.extend(self.crew.do(Grower.grow, nodes.pop(), budget))
        else:
            self.crew.do_each(take_turns, [()] * threads)

    def _is_shared(self, node: OpenNode, least_work: int) -> bool:
        return node.n_rows >= FEWEST_SHARED_ROWS and node.n_items * self.slowness >= least_work

    def _span_ranges(self, nodes: list[OpenNode]) -> list[tuple[OpenNode, int, int]]:
        ranges = []
        for node in nodes:
            n_parts = 1
            if self._is_shared(node, WORTH_SHARING):
                n_parts = max(self.crew.threads, math.ceil(node.n_items * self.slowness / LONGEST_CALL))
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
