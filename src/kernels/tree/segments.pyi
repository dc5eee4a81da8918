import numpy as np

class CensusTaker:
    def __init__(self, targets: np.ndarray, weights: np.ndarray | None, is_poisson: bool) -> None: ...
    def take_censuses(self, segment: np.ndarray, bounds: np.ndarray, zeros: np.ndarray) -> None: ...

class Counter(CensusTaker):
    def __init__(
        self,
        codes: np.ndarray,
        code_bounds: np.ndarray,
        n_slots: int,
        targets: np.ndarray,
        weights: np.ndarray | None,
        is_poisson: bool,
    ) -> None: ...
    def count(self, segment: np.ndarray, scale: np.ndarray, histogram: np.ndarray) -> None: ...

def divide(
    codes: np.ndarray, segment: np.ndarray, column: int, child_of: np.ndarray, n_children: int
) -> list[np.ndarray]: ...
def transpose(codes: np.ndarray, by_column: np.ndarray, start: int) -> None: ...
