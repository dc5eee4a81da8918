"""Shuffling in blocks: runs of adjacent rows, from all over a table, are dealt to windows."""

from typing import NamedTuple

import numpy as np

from fastml.kernels.network.randomness import shuffle

RUNS_PER_OUTPUT = 4  # so that a window of class-sorted rows holds every class


class Runs(NamedTuple):
    """The table is dealt from top to bottom, a run to each window in turn."""

    n_rows: int
    run_rows: int
    n_windows: int

    @classmethod
    def cut(cls, n_rows: int, window_rows: float, least_runs: int, n_outputs: int) -> "Runs":
        """Each window gets at most about `window_rows`, in `least_runs` or more if it has the rows."""
        n_windows = -(-n_rows // max(1, int(window_rows)))
        run_rows = n_rows // (n_windows * max(least_runs, RUNS_PER_OUTPUT * n_outputs))
        return cls(n_rows, max(1, run_rows), n_windows)

    @property
    def n_rounds(self) -> int:
        return -(-self.n_rows // (self.run_rows * self.n_windows))

    def starts(self, window: int, key: int | None) -> np.ndarray:
        """Of its runs. Each round opens at a random window. With no key, a window's runs are adjacent."""
        rounds = np.arange(self.n_rounds)
        turns = (window + shuffled(rounds * self.n_windows // len(rounds), key)) % self.n_windows
        runs = window * len(rounds) + rounds if key is None else rounds * self.n_windows + turns
        return self.run_rows * runs[self.run_rows * runs < self.n_rows]

    def rows(self, window: int, key: int | None) -> np.ndarray:
        rows = (self.starts(window, key)[:, None] + np.arange(self.run_rows)).ravel()
        return rows[: rows.searchsorted(self.n_rows)]


def shuffled(items: np.ndarray, key: int | None) -> np.ndarray:
    """Shuffles in place, unless the key is None."""
    if key is not None:
        shuffle(items, key)
    return items
