"""The chunks of a Dask collection as shards, each left where it is."""

from functools import partial

import numpy as np

from fastml.backends.chunked_rows import ChunkedRows
from fastml.backends.chunks import Chunks, ThisProcess
from fastml.backends.memory import Shelf
from fastml.backends.rows import Rows
from fastml.kernels.neighbors.metrics import Metric
from fastml.neighbors.choice import Plan
from fastml.neighbors.index import open_index
from fastml.neighbors.questions import Shard
from fastml.neighbors.shards import Shards


def open_shards(metric: Metric, rows: ChunkedRows, plan: Plan) -> Shards:
    site = rows.chunks.site
    if isinstance(site, ThisProcess):  # the rows are kept already, and an index shelves what it builds
        chunks: Chunks[Shard] = Chunks(site, rows.chunks.each(partial(_open_shard, metric, plan, site.shelf)))
    else:
        chunks = rows.chunks.map(partial(_open_shard, metric, plan, None))
    no_targets = chunks.each(_no_targets)[0]  # waiting for them all raises any error now
    sizes = [outline.n_rows for outline in rows.outlines]
    return Shards(chunks, sizes, rows.features.cells_per_row, no_targets)


def _open_shard(metric: Metric, plan: Plan, shelf: Shelf | None, rows: Rows) -> Shard:
    y = rows.alongside[0]
    targets = [] if y is None else list(y.reshape(len(y), -1).T)
    return Shard(open_index(metric, rows.features, plan, None, shelf), rows.features.first_row, targets)


def _no_targets(shard: Shard) -> list[np.ndarray]:
    return [np.empty(0, output.dtype) for output in shard.targets]
