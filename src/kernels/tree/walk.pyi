from typing import TypeAlias

import numpy as np

_Rows: TypeAlias = np.ndarray | tuple[np.ndarray, ...]

CASE: np.dtype

class Walker:
    def __init__(self, nodes: tuple, ends: np.ndarray, n_columns: int) -> None: ...
    def apply(self, rows: _Rows, reached: np.ndarray) -> bool: ...
    def add_values(self, rows: _Rows, reached: np.ndarray, totals: np.ndarray) -> None: ...

class ErrorPruner:
    def __init__(
        self,
        walker: Walker,
        rows: _Rows,
        cases: np.ndarray,
        is_leaf: np.ndarray,
        n_classes: int,
        n_levels: int,
    ) -> None: ...
    def prune(self, confidence: float, deviate: float, raises: bool) -> None: ...
    def take_records(self) -> tuple[np.ndarray, ...]: ...

def read_cells(table: object, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...
