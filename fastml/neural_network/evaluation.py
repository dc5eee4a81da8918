"""Running a network over a table, a block at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.kernels.network.evaluating import evaluate
from fastml.kernels.network.layout import Network
from fastml.kernels.network.outputs import Examples
from fastml.kernels.tile import aligned_zeros
from fastml.neural_network.feed import as_rows
from fastml.neural_network.packing import Layout

SLICE_ROWS = 96  # whole tiles and whole vectors, and few enough that the units stay in the cache
PRODUCTS_PER_CELL_READ = 48


class Evaluator:
    def __init__(self, layout: Layout, network: Network, features: Features, threads: int) -> None:
        self.layout, self.network, self.features, self.threads = layout, network, features, threads
        products = layout.products_per_row(features.cells_per_row)
        self.effort = 1 + products / PRODUCTS_PER_CELL_READ / features.cells_per_row
        if features.is_sparse:
            features.require_finite()

    def write(self, results: np.ndarray, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Fill `results` with `finish(outputs)`."""

        def write_block(X: Any, block_results: np.ndarray) -> None:
            block_results[:] = finish(self._run(X)[0])

        Rows(self.features, (results,), self.threads).each(write_block, self.effort)
        return results

    def measure(self, targets: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and the loss of each row that the mask chooses."""

        def measure_block(X: Any, block_targets: np.ndarray, block_chosen: np.ndarray) -> tuple:
            return self._run(X[block_chosen], block_targets[block_chosen])

        parts = Rows(self.features, (targets, chosen), self.threads).each(measure_block, self.effort)
        outputs, losses = map(np.concatenate, zip(*parts, strict=True))
        return outputs, losses

    def _run(self, X: Any, targets: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        layout, n_rows = self.layout, X.shape[0]
        outputs = np.empty((n_rows, layout.layers[-1].outputs), layout.dtype)
        losses = np.empty(0 if targets is None else n_rows, layout.dtype)
        examples = Examples(as_rows(X, layout.dtype), outputs if targets is None else targets, losses[:0])
        units, space = (
            layout.units(min(n_rows + 1, SLICE_ROWS)),
            aligned_zeros(layout.sheet_shape, layout.dtype),
        )
        if not evaluate(self.network, examples, np.arange(n_rows), units, space, outputs, losses):
            refuse_input(self.features, layout.dtype)
        return outputs, losses


def refuse_input(features: Features, dtype: np.dtype) -> None:
    features.require_finite()
    raise ValueError(f"Input X contains a value too large for {dtype}, in which this network computes.")
