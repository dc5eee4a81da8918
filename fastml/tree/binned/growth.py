"""Grows a binned tree: its crown from histograms, then whole subtrees where their rows are brought together.

Where one way hands over to the other changes no split.
"""

from dataclasses import fields
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import ThisProcess
from fastml.kernels.tree.growth import WRITERS, Crown, join_records
from fastml.kernels.tree.structure import preorder
from fastml.tree.binned.bins import Bins, Encoder, find_bins
from fastml.tree.binned.bundles import encode_in_bundles
from fastml.tree.binned.crown import Levels
from fastml.tree.binned.samples import ChunkedSample
from fastml.tree.binned.segments import Layout
from fastml.tree.binned.subtrees import Forest, grow_subtrees
from fastml.tree.growth import build_nodes
from fastml.tree.nodes import Nodes, Records, place_thresholds, to_bounds
from fastml.tree.problem import Plan, Targets, check_size, is_counted
from fastml.tree.pruning import cut_below

# No size depends on the memory that is free, lest the last bits of a node's mean should.
BATCH_BYTES = 1 << 22  # of the histograms of one pass
# The working memory of a group of subtrees is at least a share of the table's, and that of a few histograms.
GROUP_SHARE, GROUP_HISTOGRAMS = 1 / 256, 16
GROUP_BYTES_HERE, GROUP_BYTES_ON_A_WORKER, MOST_GROUP_BYTES = 1 << 25, 1 << 26, 1 << 32
BYTES_A_ROW = 160  # in a subtree, beside the cells: its target, its sums, and the nodes that it ends up in
WORD = 8
LEVELS_FORESEEN = 2


class Budget(NamedTuple):
    """Which nodes are counted in chunks, and which are finished in one place."""

    batch_size: int
    row_bytes: int  # of working memory, in a subtree
    most_rows: int  # in one place
    rows_a_histogram: float  # sending this many rows costs as much as a histogram from every chunk

    @classmethod
    def of(cls, sample: ChunkedSample, layout: Layout, bins: Bins, plan: Plan) -> "Budget":
        n_columns, histogram_bytes = sample.table.n_columns, layout.word.itemsize * layout.histogram_length
        item_bytes = 0 if is_counted(plan, sample.n_classes, sample.is_weighted) else WORD
        row_bytes = (bins.dtype.itemsize + 2 + item_bytes) * n_columns + BYTES_A_ROW
        group_bytes = max(
            GROUP_BYTES_HERE if isinstance(sample.chunks.site, ThisProcess) else GROUP_BYTES_ON_A_WORKER,
            GROUP_SHARE * row_bytes * sum(sample.sizes),
            GROUP_HISTOGRAMS * histogram_bytes,
        )
        return cls(
            batch_size=max(1, BATCH_BYTES // histogram_bytes),
            row_bytes=row_bytes,
            most_rows=int(min(group_bytes, MOST_GROUP_BYTES)) // row_bytes,
            rows_a_histogram=len(sample.chunks) * histogram_bytes / (bins.dtype.itemsize * n_columns + WORD),
        )

    def is_large(self, n_rows: int, n_histograms: int) -> bool:
        """Whether the node's rows would not fit in one place, or cost more to send than those histograms."""
        return n_rows > min(self.most_rows, n_histograms * self.rows_a_histogram)


def grow_binned(sample: ChunkedSample, plan: Plan, max_bins: int) -> Nodes:
    check_size(sample.table.n_rows, sample.total_weight)
    bins = find_bins(sample, max_bins)
    records, surplus = _grow_records(sample, plan, bins)
    below, above, columns = (records.tests[field] for field in ("row_below", "row_above", "column"))
    gaps = bins.highest(np.maximum(below, 0), columns), bins.lowest(np.maximum(above, 0), columns)
    is_cut = np.zeros(len(records.nodes), bool)
    if surplus:
        is_cut[preorder(records.nodes)[1][surplus]] = True
    nodes = build_nodes(
        records, place_thresholds(records.tests, *gaps, 0.5), bins.lowest, plan, sample.n_classes
    )
    return cut_below(nodes, is_cut | (nodes.column < 0)) if surplus else nodes


def _grow_records(sample: ChunkedSample, plan: Plan, bins: Bins) -> tuple[Records, list[int]]:
    """Return the records, and the positions among them of the nodes to cut back."""
    n_classes = sample.n_classes
    layout = Layout.of(bins, n_classes, plan, sample.is_weighted)
    budget = Budget.of(sample, layout, bins, plan)
    forest = Forest(plan, n_classes, sample.table.n_levels, bins.n_codes, bins.n_bins)
    no_targets = Targets(
        np.empty((0, len(n_classes)), np.float64 if layout.is_number else np.int32), None, n_classes
    )
    crown = Crown(
        forest.pose(no_targets, 0, None)._replace(is_counted=True), to_bounds(n_classes), layout.is_weighted
    )
    levels = Levels(crown, encode_in_bundles(sample, Encoder.of(bins)), layout, budget.batch_size, plan.seed)

    def is_large(n_rows: int, depth: int) -> bool:
        levels_left = plan.limits.max_depth - depth
        return levels_left > 0 and budget.is_large(n_rows, 2 ** min(levels_left - 1, LEVELS_FORESEEN))

    if plan.max_leaf_nodes is None:
        levels.grow_while(is_large)
    elif budget.is_large(levels.root.n_rows, plan.max_leaf_nodes):  # the order of gains spans all subtrees
        surplus = levels.grow_best_first(plan.max_leaf_nodes)
        return Records(*join_records([crown.records])), [bud.stem.name // WRITERS for bud in surplus]
    subtrees = grow_subtrees(forest, levels, budget.most_rows, budget.row_bytes) if levels.unsearched else []
    return _graft([Records(*join_records([crown.records])), *subtrees]), []


def _graft(parts: list[Records]) -> Records:
    """Join the crown's records and those of subtrees, which know a node of the crown as ~name."""
    starts = to_bounds(np.array([len(part.nodes) for part in parts]))
    joined = {}
    for kind in (field.name for field in fields(Records)):
        arrays = [vars(part).pop(kind) for part in parts]  # so that only one kind is held twice
        if field := {"nodes": "parent", "tests": "node"}.get(kind):
            for array, start in zip(arrays[1:], starts[1:-1], strict=True):
                names = array[field]
                names[:] = np.where(names < 0, ~names // WRITERS, names + start)
        # As plain bytes, since NumPy would copy field by field.
        joined[kind] = np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
    return Records(**joined)
