"""What growth is given: the targets, the limits, and every column in sorted order."""

from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.growth import CODES_A_COLUMN, COLUMN
from fastml.tree.holding import require_room_to_sort
from fastml.tree.nodes import to_bounds
from fastml.tree.sorting import sort_columns
from fastml.tree.tables import Table

MOST_ROWS = 2**31 - 2
LARGEST_WEIGHT = 1e100  # times a squared error, it still fits a float
COUNTED_CRITERIA = ("gini", "entropy", "gain_ratio", "squared_error")
FEWEST_CODED_ROWS, ROWS_A_CELL = 4096, 64  # enough for several levels of the tree to be counted
COLUMNS_A_DRAW = 16  # with this many columns for each one drawn, nodes sort what they need on the spot


class Limits(NamedTuple):
    """As `Limits` in src/kernels/tree/nodes.pxi."""

    max_features: int
    max_depth: int = MOST_ROWS
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_leaf: float = 0
    min_gain: float = 0
    category_penalty: float = 0
    multiway: bool = False
    random: bool = False


class Plan(NamedTuple):
    """How to grow. `directions` has each column's monotonic constraint, or is None."""

    criterion: str
    limits: Limits
    n_jobs: int | None
    max_leaf_nodes: int | None = None
    directions: np.ndarray | None = None
    seed: int = 0


class Targets(NamedTuple):
    """`values` has a column an output: float64 numbers, or int32 slots of classes."""

    values: np.ndarray
    weights: np.ndarray | None
    n_classes: np.ndarray  # of each output; 1 for a number

    @property
    def total_weight(self) -> float:
        return len(self.values) if self.weights is None else float(self.weights.sum())


class Sample(NamedTuple):
    """Training rows: X, then the fields of `Targets`."""

    table: Table
    targets: np.ndarray
    weights: np.ndarray | None
    n_classes: np.ndarray

    @property
    def total_weight(self) -> float:
        return Targets(*self[1:]).total_weight


class Stock(NamedTuple):
    """Where nodes get their columns from. See src/kernels/tree/items.pxi."""

    columns: np.ndarray
    items: np.ndarray | None
    unsorted: np.ndarray | None  # X, where nodes sort what they need of it and there are no items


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
    largest_target: float  # in magnitude, if there are codes
    unsorted: np.ndarray | None
    is_counted: bool  # whether large nodes count their coded columns
    is_binned: bool  # whether records name codes, not rows


class Rows(NamedTuple):
    """As `Rows` in src/kernels/tree/nodes.pxi."""

    ids: np.ndarray
    moves: np.ndarray
    weights: np.ndarray | None
    units: np.ndarray | None
    labels: np.ndarray | None
    amounts: np.ndarray | None


def check_size(n_rows: int, total_weight: float) -> None:
    if n_rows > MOST_ROWS:
        raise ValueError(f"A tree takes at most {MOST_ROWS:,} rows, but X has {n_rows:,}.")
    if total_weight > LARGEST_WEIGHT:
        raise ValueError(f"The weights add up to more than {LARGEST_WEIGHT:g}. Scale sample_weight down.")


def list_weighted(n_rows: int, weights: np.ndarray | None) -> np.ndarray:
    """The ids of a root's rows: all but those of no weight."""
    return np.arange(n_rows, dtype=np.int32) if weights is None else np.flatnonzero(weights).astype(np.int32)


def make_rows(ids: np.ndarray, targets: Targets, criterion: str) -> Rows:
    if targets.weights is not None:
        weights = targets.weights[ids]
    else:
        weights = np.ones(len(ids)) if criterion == "c4.5" else None
    shape = len(ids), len(targets.n_classes)
    is_number = targets.values.dtype == np.float64
    return Rows(
        ids,
        moves=np.empty(len(ids), np.uint32),
        weights=weights,
        units=None if weights is None else np.empty(len(ids), np.int64),
        labels=np.empty(shape, np.int32) if not is_number or criterion == "absolute_error" else None,
        amounts=np.empty(shape, np.int64) if is_number else None,
    )


def _tabulate_xlogx(criterion: str, n_rows: int, total_weight: float) -> np.ndarray:
    """n·log₂n for every count that whole weights of modest size can add up to."""
    if criterion not in ("entropy", "gain_ratio", "c4.5"):
        return np.empty(0)
    counts = np.arange(max(n_rows, min(total_weight, 2 * n_rows)) + 1, dtype=np.float64)
    counts[1:] *= np.log2(counts[1:])
    return counts


def prepare_columns(sample: Sample, plan: Plan, ids: np.ndarray, threads: int) -> Stock:
    """Sort or code the columns of the rows `ids`, unless nodes will sort what they need."""
    table = sample.table
    if table.n_columns >= COLUMNS_A_DRAW * plan.limits.max_features and not table.is_sparse:
        table.require_finite(allow_nan=True)
        columns = np.zeros(table.n_columns, COLUMN)
        columns["count"] = 1  # not known to be constant
        return Stock(columns, None, table.kernel_rows())
    most_codes = 0
    if table.n_rows >= FEWEST_CODED_ROWS and is_counted(plan, sample.n_classes, sample.weights is not None):
        most_codes = min(CODES_A_COLUMN, table.n_rows // (ROWS_A_CELL * int(sample.n_classes[0])))
    require_room_to_sort(table, may_code=most_codes > 0)
    return Stock(*sort_columns(table, ids, most_codes, threads), None)


def is_counted(plan: Plan, n_classes: np.ndarray, is_weighted: bool) -> bool:
    """Whether src/kernels/tree/histograms.pxi serves this growth."""
    return (
        plan.criterion in COUNTED_CRITERIA and len(n_classes) == 1 and not (is_weighted or plan.limits.random)
    )


def state_problem(
    targets: Targets, plan: Plan, n_levels: np.ndarray, n_rows: int, stock: Stock, is_binned: bool
) -> Problem:
    """Gather all that the kernels read, for nodes of up to `n_rows`."""
    columns, total_weight = stock.columns, targets.total_weight
    n_codes = int(columns["n_codes"].sum())
    if n_codes:
        columns["first_code"] = to_bounds(columns["n_codes"])[:-1]
    return Problem(
        criterion=plan.criterion,
        limits=plan.limits,
        targets=targets.values,
        n_slots=int(targets.n_classes.sum()),
        total_weight=total_weight,
        xlogx=_tabulate_xlogx(plan.criterion, n_rows, total_weight),
        directions=np.zeros(len(columns), np.int8) if plan.directions is None else plan.directions,
        n_levels=n_levels,
        columns=columns,
        items=stock.items,
        n_codes=n_codes,
        largest_target=float(np.abs(targets.values).max(initial=0)) if n_codes else 0,
        unsorted=stock.unsorted,
        is_counted=is_counted(plan, targets.n_classes, targets.weights is not None),
        is_binned=is_binned,
    )
