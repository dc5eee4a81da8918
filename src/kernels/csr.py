"""Sparse rows, as every kernel takes them."""

from typing import Any, NamedTuple

from fastml.kernels.vector import Array, Block


class SparseRows(NamedTuple):
    """A CSR matrix whose rows' columns are sorted and distinct."""

    values: Any
    columns: Any
    starts: Any

    def stored(self, row: Block) -> tuple[Array, Array]:
        """The columns and values of a row's stored cells, inside a formula."""
        cells = slice(self.starts[row].astype(int), self.starts[row + 1].astype(int))
        return self.columns[cells], self.values[cells]
