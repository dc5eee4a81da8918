"""Deals the rows of chunks, once, into windows that each hold a fair share of every chunk.

A chunk may hold one class only, so no order of whole chunks would do. Each chunk is shuffled into a pile.
Then a few piles at a time are merged, until one is left: each window of the new pile takes the next run of
rows from each old pile, and shuffles them together. So tasks grow as chunks·log(chunks), not as the square.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, count, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml.backends.chunks import Chunks, Held, Site
from fastml.inputs import Features
from fastml.neural_network.feed import shuffled
from fastml.neural_network.lessons import Course, Lesson

LEAST_WINDOW_CELLS = 1 << 20  # larger chunks get windows of their own size
MOST_PILES_MERGED = 32


class Pile(NamedTuple):
    windows: list[Held]
    edges: list[int]  # window w holds rows edges[w] to edges[w + 1] of the pile

    def runs(self, share: int, n_shares: int) -> list[tuple[Held, slice]]:
        """The windows that hold that share of the rows, and which of their rows it is."""
        start, stop = (self.edges[-1] * end // n_shares for end in (share, share + 1))
        places = range(np.searchsorted(self.edges, start, "right") - 1, np.searchsorted(self.edges, stop))
        return [
            (
                self.windows[w],
                slice(
                    max(start, self.edges[w]) - self.edges[w], min(stop, self.edges[w + 1]) - self.edges[w]
                ),
            )
            for w in places
            if start < stop
        ]


def deal(course: Course, seed: int) -> Course:
    """The windows follow from the chunks' sizes and the seed alone, wherever they are made."""
    site, keys = course.lessons.site, count(seed - 1, -1)
    window_rows = max(LEAST_WINDOW_CELLS / course.cells_per_row, course.n_rows / len(course.counts))
    piles = _first_piles(course, keys)
    while len(piles) > 1:
        stages = math.ceil(math.log(len(piles), MOST_PILES_MERGED))
        n_groups = math.ceil(len(piles) ** (1 - 1 / stages))  # even stages take the fewest tasks
        piles = [_merge(site, piles[group::n_groups], window_rows, keys) for group in range(n_groups)]
    return course._replace(lessons=Chunks(site, piles[0].windows), counts=np.diff(piles[0].edges).tolist())


def chosen_rows(lesson: Lesson) -> Lesson:
    return lesson if lesson.chosen.all() else _cut(lesson, np.flatnonzero(lesson.chosen))


def _first_piles(course: Course, keys: Iterator[int]) -> list[Pile]:
    own_keys = [*islice(keys, len(course.counts))]
    chunks = course.lessons.map(lambda lesson, key: _mix(key, chosen_rows(lesson)), own_keys)
    return [Pile([chunk], [0, n_rows]) for chunk, n_rows in zip(chunks, course.counts, strict=True)]


def _merge(site: Site, piles: list[Pile], window_rows: float, keys: Iterator[int]) -> Pile:
    n_windows = max(1, round(sum(pile.edges[-1] for pile in piles) / window_rows))
    hands = [
        hand
        for share in range(n_windows)
        if (hand := [run for pile in piles for run in pile.runs(share, n_windows)])
    ]
    runs = [run for hand in hands for run in hand]
    pieces = iter(site.map(_cut, runs) if n_windows > 1 else [window for window, _ in runs])
    windows = site.map(_mix, [(next(keys), *islice(pieces, len(hand))) for hand in hands])
    return Pile(windows, [0, *accumulate(sum(rows.stop - rows.start for _, rows in hand) for hand in hands)])


def _cut(lesson: Lesson, rows: Any) -> Lesson:
    features, targets, weights, chosen = lesson
    return Lesson(
        Features(features.values[rows]),
        targets[rows],
        None if weights is None else weights[rows],
        chosen[rows],
    )


def _mix(key: int, *lessons: Lesson) -> Lesson:
    """All their rows in a random order, as the kernels read them."""
    features, targets, weights, chosen = zip(*lessons, strict=True)
    places = shuffled(np.arange(sum(map(len, targets))), key)
    scatter, dtype = partial(_scatter, places), targets[0].dtype
    tables = [part.values for part in features]
    X = sparse.vstack(tables, "csr")[places.argsort()] if features[0].is_sparse else scatter(tables, dtype)
    mixed_weights = None if weights[0] is None else scatter(weights, float)
    return Lesson(Features(X), scatter(targets, dtype), mixed_weights, np.concatenate(chosen))


def _scatter(places: np.ndarray, parts: Any, dtype: Any) -> np.ndarray:
    whole = np.empty((len(places), *parts[0].shape[1:]), dtype)
    for part, (start, stop) in zip(parts, pairwise([0, *accumulate(map(len, parts))]), strict=True):
        whole[places[start:stop]] = part
    return whole
