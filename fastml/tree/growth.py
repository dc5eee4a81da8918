"""Grows a tree on all threads: they share the columns of large nodes, then take whole subtrees."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from fastml.backends.threads import count_threads
from fastml.kernels.tree.growth import COMMON, FEWEST_SHARED_ROWS, Grower, OpenNode, Stem, join_records
from fastml.kernels.tree.structure import preorder
from fastml.tree.crew import Crew
from fastml.tree.holding import must_be_held
from fastml.tree.nodes import Cells, Nodes, Records, assemble, place_thresholds, to_bounds
from fastml.tree.problem import (
    Plan,
    Problem,
    Rows,
    Sample,
    Targets,
    check_size,
    list_weighted,
    make_rows,
    prepare_columns,
    state_problem,
)

Node = TypeVar("Node")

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
    check_size(table.n_rows, sample.total_weight)
    with must_be_held():
        writers, common_values = _grow_records(sample, plan)
    records = Records(*join_records(writers))
    columns, rows = (
        records.tests["column"],
        np.array([records.tests["row_below"], records.tests["row_above"]]),
    )
    gaps = np.where(rows == COMMON, common_values[columns], table.cells(np.maximum(rows, 0), columns))
    shares = _draw_shares(records, plan.seed) if plan.limits.random else 0.5
    cuts = place_thresholds(records.tests, gaps[0], gaps[1], shares)
    del columns, rows, gaps
    return build_nodes(records, cuts, table.cells, plan, sample.n_classes)


def build_nodes(records: Records, cuts: np.ndarray, cells: Cells, plan: Plan, n_classes: np.ndarray) -> Nodes:
    means = records.means[preorder(records.nodes)[0]] if len(records.means) else None
    nodes = assemble(records, cuts, cells, fractional=plan.criterion == "c4.5")
    return nodes if means is None else _with_means(nodes, means, int(n_classes[0]))


def _grow_records(sample: Sample, plan: Plan) -> tuple[list, np.ndarray]:
    """Return each thread's records and each column's common value. Working memory ends with this call."""
    table, targets = sample.table, Targets(*sample[1:])
    work = table.n_cells * _slowness(plan, len(sample.n_classes))
    threads = count_threads(plan.n_jobs) if work >= CELLS_WORTH_A_THREAD else 1
    ids = list_weighted(table.n_rows, sample.weights)
    stock = prepare_columns(sample, plan, ids, threads)
    schedule = Schedule(state_problem(targets, plan, table.n_levels, len(ids), stock, False), plan, threads)
    schedule.grow(make_rows(ids, targets, plan.criterion), Stem(0, 0, plan.seed, -math.inf, math.inf))
    return schedule.writers, stock.columns["common_value"]


def _slowness(plan: Plan, n_outputs: int) -> int:
    return SLOWNESS.get(plan.criterion, 1) * n_outputs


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


def split_best_first(
    nodes: list[Node],
    max_leaves: int,
    search: Callable[[list[Node]], list[tuple[float, int] | None]],
    split: Callable[[Node], list[Node]],
) -> None:
    """Always split the leaf that gains most, the oldest of equals, if its children are not too many.

    `search` gives each node's gain and number of children, or None; `split` gives the open children.
    """
    waiting: list[tuple[float, int, int, Node]] = []
    age, n_leaves = itertools.count(), 1
    while n_leaves < max_leaves:
        for node, outcome in zip(nodes, search(nodes), strict=True):
            if outcome:
                gain, n_children = outcome
                heapq.heappush(waiting, (-gain, next(age), n_children, node))
        if not waiting:
            return
        *_, n_children, best = heapq.heappop(waiting)
        nodes = []
        if n_leaves + n_children - 1 <= max_leaves:
            n_leaves += n_children - 1
            nodes = split(best)


def _grow_best_first_alone(roots: list[OpenNode], max_leaves: int, grower: Grower) -> None:
    split_best_first(roots, max_leaves, grower.search_alone, grower.split_alone)


class Schedule:
    """Decides which thread takes which step. No such decision changes the tree."""

    def __init__(self, problem: Problem, plan: Plan, threads: int) -> None:
        self.crew = Crew(lambda number: Grower(problem, number), threads)
        self.max_leaves, self.slowness = plan.max_leaf_nodes, _slowness(plan, problem.targets.shape[1])

    @property
    def writers(self) -> list:
        return [grower.records for _, grower in sorted(self.crew.hired.items())]

    def grow(self, rows: Rows, stem: Stem) -> None:
        roots = self.crew.do(Grower.plant, rows, stem)
        if self.max_leaves is None:
            self._grow_fully(roots)
        elif any(self._is_shared(root, WORTH_SHARING) for root in roots):
            split_best_first(roots, self.max_leaves, self._search, lambda node: self._split([node]))
        else:
            self.crew.do(partial(_grow_best_first_alone, roots, self.max_leaves))

    def _grow_fully(self, nodes: list[OpenNode]) -> None:
        while nodes:
            least_work = WORTH_SHARING if len(nodes) < self.crew.threads else LONGEST_CALL
            shared = [node for node in nodes if self._is_shared(node, least_work)]
            nodes = [node for node in nodes if not self._is_shared(node, least_work)]
            if shared:
                nodes += self._split([*itertools.compress(shared, self._search(shared))])
            else:
                self._grow_apart(nodes)

    def _grow_apart(self, nodes: list[OpenNode]) -> None:
        """Threads take turns at subtrees from `nodes`, putting back what is left, until one finds none."""
        threads, stopped = self.crew.threads, False
        work = sum(node.n_items for node in nodes) * self.slowness
        turn = LONGEST_TURN if threads == 1 else min(max(work, SHORTEST_TURN), LONGEST_TURN)
        budget = turn // self.slowness + 1
        nodes.sort(key=lambda node: node.n_rows)

        def take() -> OpenNode | None:
            with contextlib.suppress(IndexError):  # another thread may have taken the last
                return nodes.pop()
            return None

        def take_turns(grower: Grower) -> None:
            nonlocal stopped
            try:
                while not stopped and (node := take()):
                    nodes.extend(grower.grow(node, budget))
            finally:
                stopped = True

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

    def _search(self, nodes: list[OpenNode]) -> list[tuple[float, int] | None]:
        self._on_spans(Grower.search, nodes)
        return [self.crew.do(Grower.choose, node) for node in nodes]

    def _split(self, nodes: list[OpenNode]) -> list[OpenNode]:
        """Make the chosen splits, and return the open children."""
        any_open = self.crew.do_each(Grower.divide, [(node,) for node in nodes])
        self._on_spans(Grower.partition, list(itertools.compress(nodes, any_open)))
        return [child for node in nodes for child in self.crew.do(Grower.finish, node)]
