"""Deals the rows of chunks into windows that each hold a fair share of the whole table.

A chunk may hold one class only, so no order of whole chunks would do. The chunks that one process holds
form a pile. Each pile deals a hand to each window, and a window's hands are then joined. So a row is sent
once at most, and a window costs a task for each process, however many chunks there are.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.backends.chunks import Chunks, Held, InMemory, Site, ThisProcess
from fastml.inputs import Features
from fastml.neural_network.lessons import Course, Lesson
from fastml.neural_network.runs import Runs

LEAST_WINDOW_CELLS = 1 << 20  # larger chunks get windows of their own size
LEAST_RUNS = 1024  # in a window, which keeps its rows from epoch to epoch
ROOM_PER_CELL = 32  # bytes: for a pile, its hands and those of the pile before, with some to spare

Pile = list[tuple[range, Lesson]]  # which rows of the table each chunk is, and the chunk


class Hand(NamedTuple):
    rows: np.ndarray  # of the table, ascending
    lesson: Lesson
    places: np.ndarray | None = None  # of those rows in the lesson, if it holds others too


class Dealer:
    """The windows follow from the chunks' sizes and the seed alone, wherever and whenever they are made."""

    def __init__(self, course: Course, n_outputs: int, seed: int) -> None:
        self.chunks, self.site, self.seed = course.lessons, course.lessons.site, seed
        self.ranges = [range(*ends) for ends in pairwise([0, *accumulate(course.lengths)])]
        n_rows = self.ranges[-1].stop
        window_rows = max(LEAST_WINDOW_CELLS / course.cells_per_row, -(-n_rows // len(self.ranges)))
        self.runs = Runs.cut(n_rows, window_rows, LEAST_RUNS, n_outputs)

        # For each process, the chunks of each pile. It has several piles if its chunks outgrow its memory.
        self.piles: list[list[list[int]]] = []
        pile_rows = self.site.room() / (ROOM_PER_CELL * (course.cells_per_row + 1))
        for positions, _ in self.site.places(self.chunks.held):
            numbers = np.cumsum([course.lengths[position] for position in positions]) // max(1, pile_rows)
            starts = 1 + np.flatnonzero(np.diff(numbers))
            self.piles.append([pile.tolist() for pile in np.split(positions, starts)])

    def __len__(self) -> int:
        return self.runs.n_windows

    @property
    def has_all_in_memory(self) -> bool:
        return max(map(len, self.piles)) == 1

    def deal_all(self) -> Chunks[Lesson]:
        return Chunks(self.site, self._deal(self.site, range(len(self))))

    def pick(self, windows: list[int]) -> Iterable[Held]:
        """For one visit. Workers start dealing now; this process deals too few at a time to need its disk."""
        if not isinstance(self.site, ThisProcess):
            return self._deal(self.site, windows) if windows else []
        site, step = InMemory(self.site.threads), self.site.threads
        return chain.from_iterable(
            self._deal(site, windows[n : n + step]) for n in range(0, len(windows), step)
        )

    def _deal(self, site: Site, windows: Sequence[int]) -> list[Held]:
        dealt, deal_hand = [], partial(_hand, self.runs, self.seed)
        for piles in self.piles:
            hands: list[Held] = []
            for positions in piles:
                chunks = self.chunks.pick(positions).held
                (pile,) = site.map(partial(_pile, [self.ranges[n] for n in positions]), [(*chunks, *hands)])
                dealt.append(hands := site.map(deal_hand, [(pile, window, chunks[0]) for window in windows]))
        return site.map(_window, [*zip(*dealt, strict=True)])


def chosen_rows(lesson: Lesson) -> Lesson:
    rows = np.flatnonzero(lesson.chosen)
    return _join([Hand(rows, lesson, rows)]).lesson if len(rows) else lesson


def _pile(ranges: list[range], *chunks_then_hands: Any) -> Pile:
    """It takes the hands of the pile before only to wait for them, so that no chunk leaves the disk twice."""
    return [*zip(ranges, chunks_then_hands, strict=False)]


def _hand(runs: Runs, seed: int, pile: Pile, window: int, _chunk: Lesson) -> Hand | None:
    """Dask would send tasks that share their only input to every worker. The chunk keeps them by the pile."""
    rows, parts = runs.rows(window, seed), []
    for held, lesson in pile:
        if len(some := rows[slice(*rows.searchsorted([held.start, held.stop]))]):
            parts.append(Hand(some, lesson, some - held.start))
    return _join(parts) if parts else None


def _window(*hands: Hand | None) -> Lesson:
    dealt = [*filter(None, hands)]
    return (_join(dealt) if len(dealt) > 1 else dealt[0]).lesson


def _join(hands: list[Hand]) -> Hand:
    """A copy of their rows in the table's order, which no grouping of the chunks changes."""
    rows = np.concatenate([hand.rows for hand in hands])
    order = rows.argsort(kind="stable")
    ranks = np.split(order.argsort(kind="stable"), [*accumulate(len(hand.rows) for hand in hands[:-1])])

    def join(arrays: Sequence[Any], dtype: Any) -> Any:
        parts = map(_take, arrays, hands)
        if sparse.issparse(arrays[0]):
            return sparse.vstack([*parts], "csr")[order]
        whole = np.empty((len(rows), *arrays[0].shape[1:]), dtype)
        for part, places in zip(parts, ranks, strict=True):
            whole[places] = part
        return whole

    features, targets, weights, chosen = zip(*(hand.lesson for hand in hands), strict=True)
    X, y = (join(arrays, targets[0].dtype) for arrays in ([part.values for part in features], targets))
    all_weights = None if weights[0] is None else join(weights, float)
    return Hand(rows[order], Lesson(Features(X), y, all_weights, join(chosen, bool)))


def _take(array: Any, hand: Hand) -> Any:
    return array if hand.places is None else array[hand.places]
