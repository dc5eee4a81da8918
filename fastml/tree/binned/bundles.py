"""Chunks that lie in one place are coded into one bundle, since a task costs a cluster about a millisecond.

How they are bundled changes no bit: whole numbers add up in any order, and floats are summed by chunk.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.chunks import Chunks, ThisProcess
from fastml.tree.binned.bins import Encoder
from fastml.tree.binned.samples import ChunkedSample
from fastml.tree.nodes import to_bounds
from fastml.tree.problem import Sample
from fastml.tree.tables import Categories

BYTES_HERE, BYTES_ON_A_WORKER = 1 << 23, 1 << 27  # at most, in a bundle of several chunks
BYTES_A_ROW = 12  # beside its codes


class Coded(NamedTuple):
    """Rows with the code of each cell's bin."""

    codes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None

    def take(self, ids: np.ndarray) -> "Coded":
        weights = None if self.weights is None else self.weights.take(ids)
        return Coded(self.codes.take(ids, axis=0), self.targets.take(ids, axis=0), weights)


class Bundle(NamedTuple):
    rows: Coded
    positions: list[int]  # of its chunks, in the table
    bounds: np.ndarray  # of their rows


def encode_in_bundles(sample: ChunkedSample, encoder: Encoder) -> Chunks[Bundle]:
    chunks, site = sample.chunks, sample.chunks.site
    row_bytes = sample.table.n_columns * encoder.dtype.itemsize + BYTES_A_ROW
    most_bytes = BYTES_HERE if isinstance(site, ThisProcess) else BYTES_ON_A_WORKER
    shared, calls = site.share((encoder, sample.table.categories)), []
    for positions, threads in site.places(chunks.held):
        n_bytes = row_bytes * sum(sample.sizes[position] for position in positions)
        n_bundles = min(threads * math.ceil((n_bytes + 1) / most_bytes / threads), len(positions))
        for some in np.array_split(positions, n_bundles):
            calls.append((shared, some.tolist(), *chunks.pick(some.tolist())))
    return Chunks(site, site.map(partial(_encode, sample.read), calls))


def _encode(
    read: Callable[[Any], Sample],
    shared: tuple[Encoder, Categories | None],
    positions: list[int],
    *chunks: Any,
) -> Bundle:
    encoder, categories = shared
    tables, targets, weights, _ = zip(*map(read, chunks), strict=True)
    bounds = to_bounds(np.array([table.n_rows for table in tables]))
    codes = np.empty((bounds[-1], tables[0].n_columns), encoder.dtype)
    for table, own in zip(tables, np.split(codes, bounds[1:-1]), strict=True):
        encoder.encode(table.with_categories(categories), own)
    rows = Coded(codes, np.concatenate(targets), None if weights[0] is None else np.concatenate(weights))
    return Bundle(rows, positions, bounds.astype(np.int32))
