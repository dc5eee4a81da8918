"""Chooses the size of a team of threads by trial.

Whether a short step gains from more threads depends on how far apart their cores are and on what else is
running, and both change during a fit. So it is measured, for work whose result the size cannot change.
"""

from collections.abc import Iterator
from itertools import cycle

LONGEST_REIGN = 64  # in trials; the losing sizes then take a negligible share of the time


class Pacer:
    """Run at most `steps_left` steps on `size` threads, `record` them, and look again."""

    def __init__(self, sizes: list[int], first: int, trial_steps: int) -> None:
        """`sizes` ascend, and the first to be tried is `sizes[first]`."""
        self._seconds = 0.0
        self._turns = self._take_turns(sizes, first, trial_steps)
        self.size, self.steps_left = next(self._turns)

    def record(self, steps: int, seconds: float) -> None:
        self._seconds += seconds
        self.steps_left -= steps
        if self.steps_left <= 0:
            self.size, self.steps_left = next(self._turns)
            self._seconds = 0.0

    def _take_turns(self, sizes: list[int], best: int, trial_steps: int) -> Iterator[tuple[int, int]]:
        """The best size reigns a while, then a neighbour gets a trial. Each one lost doubles the reign."""
        reign = 1
        for direction in cycle([1, -1]):
            yield sizes[best], reign * trial_steps
            to_beat, reign = self._seconds / reign, min(2 * reign, LONGEST_REIGN)
            rival = best + direction if 0 <= best + direction < len(sizes) else best - direction
            if 0 <= rival < len(sizes):
                yield sizes[rival], trial_steps
                if self._seconds < to_beat:
                    best, reign = rival, 2
