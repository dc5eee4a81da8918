"""What growth is given: the targets, the limits, and every column in sorted order."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastml.backends.threads import run_each
from fastml.kernels.tree.growth import COLUMN, Sorter
from fastml.tree.tables import Table, float_dtype

MOST_ROWS = 2**31 - 2
CELLS_WORTH_A_THREAD = 1 << 14
CELLS_SORTED_AT_ONCE = 1 << 23
CACHE_LINE = 64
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


def pose(sample: Sample, criterion: str, limits: Limits, directions: np.ndarray | None, ids: np.ndarray, threads: int) -> Problem:
    table, total_weight, unsorted = sample.table, sample.total_weight, None
    if table.n_columns >= COLUMNS_A_DRAW * limits.max_features and not table.is_sparse:
        table.require_finite(allow_nan=True)
        columns, items, unsorted = np.zeros(table.n_columns, COLUMN), None, table.kernel_rows()
        columns["count"] = 1
    else:
        columns, items = sort_columns(table, ids, threads)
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
        unsorted,
    )


def sort_columns(table: Table, ids: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and their items, for the rows `ids`. See src/kernels/tree/items.pxi."""
    n_rows, n_columns = table.n_rows, table.n_columns
    places = None
    if len(ids) < n_rows:
        places = np.full(n_rows, -1, np.int32)
        places[ids] = np.arange(len(ids))
    columns = np.zeros(n_columns, COLUMN)
    items = np.empty(table.values.size + n_columns , np.uint64)
    n_levels = table.n_levels
    spare_bytes = 2 * n_columns + 24  # a row, for all threads together
    threads = min(threads, spare_bytes // 16)
    crew = Crew(lambda _: Sorter(items, columns, n_levels, places, n_rows), threads)

    if table.is_sparse:
        by_column = table.values.tocsc()
        rows, bounds = by_column.indices.astype(np.int32, copy=False), by_column.indptr.astype(np.int64)
        width = -(-n_columns // max(4 * threads, by_column.nnz // CELLS_SORTED_AT_ONCE))

        def sort(sorter: Sorter, first: int) -> bool:
            edges = bounds[first : first + width + 1]
            return sorter.sort_sparse(by_column.data, rows, edges, first, edges[0] + first)
    else:
        # Columns are read out of X a cache line at a time, if that fits the memory and keeps threads busy.
        size = np.dtype(float_dtype(table.values.dtype)).itemsize
        width = min(CACHE_LINE, spare_bytes // threads - 8) // size
        width = max(1, min(width, CELLS_SORTED_AT_ONCE // n_rows))
        width = -(-n_columns // (threads * -(-n_columns // (threads * width))))
        if n_rows * n_columns < CELLS_WORTH_A_THREAD:
            width = n_columns

        def sort(sorter: Sorter, first: int) -> bool:
            block = table.column_block(slice(first, first + width))
            return sorter.sort_dense(block, first, first * (n_rows + 1))

    if not all(crew.do_each(sort, [(first,) for first in range(0, n_columns, width)])):
        table.require_finite(allow_nan=True)
    return columns, items
