"""Running a network over a table, a block at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastml.backends.rows import Rows
from fastml.inputs import Features
from fastml.kernels.network.activations import ACTIVATIONS
from fastml.kernels.network.evaluating import FittedNetwork, Room, evaluate
from fastml.kernels.network.outputs import LINKS, Examples
from fastml.kernels.processor import TILE_ROWS
from fastml.kernels.tile import aligned_buffers, round_up
from fastml.neural_network.feed import as_rows, refuse_bad_cells
from fastml.neural_network.packing import Layout, Model, layout_for, require_shapes

SLICE_ROWS = 192  # whole tiles and whole vectors; enough to pay for packing the panels
PRODUCTS_PER_CELL_READ = 48
LAYERS_PER_COMPILATION = 4  # a tuple's length is part of its type, so depths are rounded up


class Evaluator:
    def __init__(self, model: Model, features: Features, dtype: np.dtype, threads: int) -> None:
        stored = np.float32 if model.weights.coefs[0].dtype == np.float32 else np.float64
        coefs, intercepts = (
            [np.ascontiguousarray(array, stored) for array in arrays] for arrays in model.weights
        )
        shapes = tuple(array.shape for array in coefs + intercepts)
        self.layout = _checked_layout(shapes, features.n_columns, dtype, features.is_sparse)
        spare = -len(coefs) % LAYERS_PER_COMPILATION
        self.network = FittedNetwork(
            self.layout.table,
            (*coefs, *coefs[:1] * spare),
            (*intercepts, *intercepts[:1] * spare),
            ACTIVATIONS[model.activation],
            LINKS[model.link],
        )
        self.features, self.threads, cells = features, threads, features.cells_per_row
        self.effort = 1 + self.layout.products_per_row(cells) / (PRODUCTS_PER_CELL_READ * cells)

    def write(self, results: np.ndarray, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Fill `results` with `finish(outputs)`."""
        if self.features.is_sparse:  # the kernel checks dense cells only
            self.features.require_finite()

        def write_block(X: Any, block_results: np.ndarray) -> None:
            block_results[:] = finish(self._run(X)[0])

        Rows(self.features, (results,), self.threads).each(write_block, self.effort)
        return results

    def measure(self, targets: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and the loss of each row that the mask chooses, from a table already checked."""

        def measure_block(X: Any, block_targets: np.ndarray, block_chosen: np.ndarray) -> tuple:
            return self._run(X[block_chosen], block_targets[block_chosen])

        effort = self.effort * chosen.mean()
        parts = Rows(self.features, (targets, chosen), self.threads).each(measure_block, effort)
        outputs, losses = map(np.concatenate, zip(*parts, strict=True))
        return outputs, losses

    def _run(self, X: Any, targets: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        layout, n_rows = self.layout, X.shape[0]
        outputs = np.empty((n_rows, layout.layers[-1].outputs), layout.dtype)
        losses = np.empty(0 if targets is None else n_rows, layout.dtype)
        examples = Examples(as_rows(X, layout.dtype), outputs if targets is None else targets, losses[:0])
        units_shape = min(round_up(n_rows + 1, TILE_ROWS), SLICE_ROWS), layout.unit_columns
        room = Room(*aligned_buffers(layout.dtype, units_shape, layout.sheet_shape, layout.panel_shape))
        if not evaluate(self.network, examples, np.arange(n_rows), room, outputs, losses):
            refuse_bad_cells(self.features, layout.dtype)
        return outputs, losses


@lru_cache(maxsize=16)
def _checked_layout(shapes: tuple, n_columns: int, dtype: np.dtype, is_sparse: bool) -> Layout:
    """The kernel trusts the shapes, and users may have assigned weights of their own."""
    sizes = (n_columns, *(shape[-1] for shape in shapes[: len(shapes) // 2]))
    require_shapes(list(shapes), sizes, "coefs_ and intercepts_")
    return layout_for(sizes, dtype, is_sparse)
