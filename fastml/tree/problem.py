"""What growth is given: the targets, the limits, and every column in sorted order."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastml.backends.threads import run_each
from fastml.kernels.tree.growth import CODES_A_COLUMN, COLUMN, Sorter
from fastml.tree.nodes import to_bounds
from fastml.tree.tables import Table, float_dtype

MOST_ROWS = 2**31 - 2
LARGEST_WEIGHT = 1e100  # times a squared error, it still fits a float
CELLS_WORTH_A_THREAD = 1 << 14
CELLS_SORTED_AT_ONCE = 1 << 23
CACHE_LINE = 64
COUNTED_CRITERIA = ("gini", "entropy", "gain_ratio", "squared_error")
FEWEST_CODED_ROWS, ROWS_A_CELL = 4096, 64  # enough for several levels of the tree to be counted
SCRATCH_A_ROW, SCRATCH_A_CELL = 24, 2  # bytes that all threads together may take while sorting
TASKS_A_THREAD = 4  # sparse columns differ in length
COLUMNS_A_DRAW = 16  # with more than this, sorting the drawn ones at each node is the cheaper way

Worker = TypeVar("Worker")


class Limits(NamedTuple):
    """As `Limits` in src/kernels/tree/nodes.pxi."""

    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    max_features: int
    min_weight_leaf: float
    min_gain: float
    category_penalty: float
    multiway: bool
    random: bool


class Sample(NamedTuple):
    """Training rows. `targets` has a column an output: float64 numbers, or int32 slots of classes."""

    table: Table
    targets: np.ndarray
    weights: np.ndarray | None
    n_classes: np.ndarray  # of each output; 1 for a number

    @property
    def total_weight(self) -> float:
        return len(self.targets) if self.weights is None else float(self.weights.sum())


class Problem(NamedTuple):
    """What every thread of one growth reads. Only `items` is written to."""

    criterion: str
    limits: Limits
    targets: np.ndarray
    n_slots: int
    total_weight: float
    xlogx: np.ndarray
    directions: np.ndarray
    n_levels: np.ndarray
    columns: np.ndarray
    items: np.ndarray | None
    n_codes: int  # in all coded columns together
    largest_target: float
    unsorted: np.ndarray | None  # X, where nodes sort what they need of it and there are no items


class Rows(NamedTuple):
    """As `Rows` in src/kernels/tree/nodes.pxi."""

    ids: np.ndarray
    moves: np.ndarray
    weights: np.ndarray | None
    units: np.ndarray | None
    labels: np.ndarray | None
    amounts: np.ndarray | None


class Crew(Generic[Worker]):
    """Workers with scratch space of their own, hired as threads need them and lent to one at a time."""

    def __init__(self, hire: Callable[[int], Worker], threads: int) -> None:
        self.threads = threads
        self.hired: dict[int, Worker] = {}
        self._hire = hire
        self._idle = list(reversed(range(threads)))

    def do(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return `job(worker, *arguments)`."""
        number = self._idle.pop()
        try:
            if number not in self.hired:
                self.hired[number] = self._hire(number)
            return job(self.hired[number], *arguments)
        finally:
            self._idle.append(number)

    def do_each(self, job: Callable[..., Any], calls: list[tuple]) -> list:
        return run_each(lambda arguments: self.do(job, *arguments), calls, self.threads)


def list_rows(sample: Sample, criterion: str) -> Rows:
    """The root's rows: all but those of no weight."""
    if len(sample.targets) > MOST_ROWS:
        raise ValueError(f"A tree takes at most {MOST_ROWS:,} rows, but X has {len(sample.targets):,}.")
    if sample.total_weight > LARGEST_WEIGHT:
        raise ValueError(f"The weights add up to more than {LARGEST_WEIGHT:g}. Scale sample_weight down.")
    if sample.weights is None:
        ids = np.arange(len(sample.targets), dtype=np.int32)
        weights = np.ones(len(ids)) if criterion == "c4.5" else None
    else:
        ids = np.flatnonzero(sample.weights).astype(np.int32)
        weights = sample.weights[ids]
    shape, is_number = (len(ids), sample.targets.shape[1]), sample.targets.dtype == np.float64
    return Rows(
        ids,
        moves=np.empty(len(ids), np.uint32),
        weights=weights,
        units=None if weights is None else np.empty(len(ids), np.int64),
        labels=np.empty(shape, np.int32) if not is_number or criterion == "absolute_error" else None,
        amounts=np.empty(shape, np.int64) if is_number else None,
    )


def tabulate_xlogx(criterion: str, n_rows: int, total_weight: float) -> np.ndarray:
    """n·log₂n for every count that whole weights of modest size can add up to."""
    if criterion not in ("entropy", "gain_ratio", "c4.5"):
        return np.empty(0)
    counts = np.arange(max(n_rows, min(total_weight, 2 * n_rows)) + 1, dtype=np.float64)
    counts[1:] *= np.log2(counts[1:])
    return counts


def pose(
    sample: Sample,
    criterion: str,
    limits: Limits,
    directions: np.ndarray | None,
    ids: np.ndarray,
    threads: int,
) -> Problem:
    table, total_weight, unsorted = sample.table, sample.total_weight, None
    if table.n_columns >= COLUMNS_A_DRAW * limits.max_features and not table.is_sparse:
        table.require_finite(allow_nan=True)
        columns, items, unsorted = np.zeros(table.n_columns, COLUMN), None, table.kernel_rows()
        columns["count"] = 1
    else:
        columns, items = sort_columns(table, ids, _most_codes(sample, criterion, limits), threads)
    first_codes = to_bounds(columns["n_codes"])
    columns["first_code"], n_codes = first_codes[:-1], int(first_codes[-1])
    return Problem(
        criterion,
        limits,
        sample.targets,
        int(sample.n_classes.sum()),
        total_weight,
        tabulate_xlogx(criterion, len(ids), total_weight),
        np.zeros(table.n_columns, np.int8) if directions is None else directions,
        table.n_levels,
        columns,
        items,
        n_codes,
        float(max(-sample.targets.min(), sample.targets.max())) if n_codes else 0,
        unsorted,
    )


def _most_codes(sample: Sample, criterion: str, limits: Limits) -> int:
    """How many distinct values a column may have and be counted. See src/kernels/tree/histograms.pxi."""
    is_plain = sample.weights is None and len(sample.n_classes) == 1 and not limits.random
    if not is_plain or criterion not in COUNTED_CRITERIA or sample.table.n_rows < FEWEST_CODED_ROWS:
        return 0
    return min(CODES_A_COLUMN, sample.table.n_rows // (ROWS_A_CELL * int(sample.n_classes[0])))


def sort_columns(
    table: Table, ids: np.ndarray, most_codes: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and their items, for the rows `ids`. See src/kernels/tree/items.pxi."""
    n_rows, n_columns, n_levels = table.n_rows, table.n_columns, table.n_levels
    places = None
    if len(ids) < n_rows:
        places = np.full(n_rows, -1, np.int32)
        places[ids] = np.arange(len(ids))
    columns = np.zeros(n_columns, COLUMN)
    items = np.empty(table.values.size + n_columns, np.uint64)  # what stays unused is never touched
    scratch = SCRATCH_A_ROW + SCRATCH_A_CELL * n_columns
    threads = min(threads, scratch // (2 * items.itemsize))  # each needs a column of values and one of items

    if table.is_sparse:
        by_column = table.values.tocsc()
        rows, bounds = by_column.indices.astype(np.int32, copy=False), by_column.indptr.astype(np.int64)
        width = math.ceil(n_columns / max(TASKS_A_THREAD * threads, by_column.nnz / CELLS_SORTED_AT_ONCE))

        def sort(sorter: Sorter, first: int) -> bool:
            edges = bounds[first : first + width + 1]
            return sorter.sort_sparse(by_column.data, rows, edges, first, edges[0] + first)
    else:
        width = _block_width(table, threads, scratch // threads - items.itemsize)

        def sort(sorter: Sorter, first: int) -> bool:
            block = table.column_block(slice(first, first + width))
            return sorter.sort_dense(block, first, first * (n_rows + 1))

    crew = Crew(lambda _: Sorter(items, columns, n_levels, places, n_rows, most_codes), threads)
    if not all(crew.do_each(sort, [(first,) for first in range(0, n_columns, width)])):
        table.require_finite(allow_nan=True)
    return columns, items


def _block_width(table: Table, threads: int, scratch: int) -> int:
    """How many columns to read at once: a cache line's worth, if `scratch` bytes a row allow it."""
    cell_size = np.dtype(float_dtype(table.values.dtype)).itemsize
    widest = min(min(CACHE_LINE, scratch) // cell_size, CELLS_SORTED_AT_ONCE // table.n_rows)
    widest = max(widest, CELLS_WORTH_A_THREAD // table.n_rows, 1)
    turns = math.ceil(table.n_columns / (threads * widest))
    return math.ceil(table.n_columns / (threads * turns))  # the same for every thread
