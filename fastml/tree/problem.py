"""What growth is given: the targets, the limits, and every column in sorted order."""

from typing import NamedTuple

import numpy as np

from fastml.kernels.tree.growth import CODES_A_COLUMN, COLUMN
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
    largest_target: float  # in magnitude, if there are codes
    unsorted: np.ndarray | None  # X, where nodes sort what they need of it and there are no items


class Rows(NamedTuple):
    """As `Rows` in src/kernels/tree/nodes.pxi."""

    ids: np.ndarray
    moves: np.ndarray
    weights: np.ndarray | None
    units: np.ndarray | None
    labels: np.ndarray | None
    amounts: np.ndarray | None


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
    shape = len(ids), len(sample.n_classes)
    is_number = sample.targets.dtype == np.float64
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


def pose(sample: Sample, plan: Plan, ids: np.ndarray, threads: int) -> Problem:
    """Prepare the columns of the rows `ids`, and gather all else that the kernels read."""
    table, total_weight = sample.table, sample.total_weight
    items = unsorted = None
    if table.n_columns >= COLUMNS_A_DRAW * plan.limits.max_features and not table.is_sparse:
        table.require_finite(allow_nan=True)
        columns, unsorted = np.zeros(table.n_columns, COLUMN), table.kernel_rows()
        columns["count"] = 1  # not known to be constant
    else:
        columns, items = sort_columns(table, ids, _most_codes(sample, plan), threads)
    code_bounds = to_bounds(columns["n_codes"])
    columns["first_code"] = code_bounds[:-1]
    return Problem(
        criterion=plan.criterion,
        limits=plan.limits,
        targets=sample.targets,
        n_slots=int(sample.n_classes.sum()),
        total_weight=total_weight,
        xlogx=_tabulate_xlogx(plan.criterion, len(ids), total_weight),
        directions=np.zeros(table.n_columns, np.int8) if plan.directions is None else plan.directions,
        n_levels=table.n_levels,
        columns=columns,
        items=items,
        n_codes=int(code_bounds[-1]),
        largest_target=float(np.abs(sample.targets).max()) if code_bounds[-1] else 0,
        unsorted=unsorted,
    )


def _most_codes(sample: Sample, plan: Plan) -> int:
    """How many distinct values a column may have and be counted. See src/kernels/tree/histograms.pxi."""
    is_plain = sample.weights is None and len(sample.n_classes) == 1 and not plan.limits.random
    if not is_plain or plan.criterion not in COUNTED_CRITERIA or sample.table.n_rows < FEWEST_CODED_ROWS:
        return 0
    return min(CODES_A_COLUMN, sample.table.n_rows // (ROWS_A_CELL * int(sample.n_classes[0])))
