import numpy as np

COLUMN: np.dtype

class Sorter:
    def __init__(
        self,
        items: np.ndarray,
        columns: np.ndarray,
        n_levels: np.ndarray,
        places: np.ndarray | None,
        n_rows: int,
    ) -> None: ...
    def sort_dense(self, block: np.ndarray, first: int, start: int) -> bool: ...
    def sort_sparse(
        self, values: np.ndarray, rows: np.ndarray, bounds: np.ndarray, first: int, start: int
    ) -> bool: ...
