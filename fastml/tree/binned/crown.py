"""Grows the large nodes of a tree a level at a time, from histograms that are added up over the chunks."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import Chunks
from fastml.kernels.tree.growth import Crown, OpenNode
from fastml.tree.binned import segments
from fastml.tree.binned.scales import finest_scale, is_fine_enough
from fastml.tree.binned.segments import N_ROWS, Coded, Division, Layout, Placement
from fastml.tree.growth import split_best_first

KEPT_BATCHES = 4  # of a level's histograms, to subtract from at the next


class Histogram(NamedTuple):
    cells: np.ndarray
    scale: np.ndarray


@dataclass(eq=False)
class Bud:
    """A node of the crown. One that must be a leaf has no spans."""

    key: int
    census: np.ndarray
    node: OpenNode
    parent: "Bud | None" = None
    is_searched: bool = False
    gain: float = 0
    children: list["Bud"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.n_rows, self.stem, self.is_open = int(self.census[N_ROWS]), self.node.stem, self.node.n_spans > 0

    @property
    def open_children(self) -> list["Bud"]:
        return [child for child in self.children if child.is_open]


class Levels:
    """A level takes two passes: one counts the nodes, `batch_size` at a time, and one divides their rows."""

    def __init__(
        self, crown: Crown, chunks: Chunks[Coded], layout: Layout, batch_size: int, seed: int
    ) -> None:
        self.crown, self.chunks, self.layout, self.batch_size = crown, chunks, layout, batch_size
        self.placements: Chunks[Placement] = chunks.map(partial(segments.place_in_root, layout))
        (census,) = self._censuses()
        self.root = Bud(0, census, crown.plant(census, seed))
        self.unsearched = [self.root] if self.root.is_open else []
        self._kept: dict[Bud, Histogram] = {}
        self._n_buds = 1

    def grow_while(self, is_large: Callable[[Bud], bool]) -> None:
        while buds := [*filter(is_large, self.unsearched)]:
            self._grow_level(buds)

    def grow_best_first(self, max_leaves: int) -> list[Bud]:
        """Return the buds that were split on trial, and must be cut back.

        Each level grows all that the order of gains might reach, to judge by what is known so far.
        """
        wanted: list[Bud] = []
        divided: set[Bud] = set()

        def look_up(buds: list[Bud]) -> list[tuple[float, int] | None]:
            wanted.extend(bud for bud in buds if not bud.is_searched)
            return [(bud.gain, len(bud.children)) if bud.children else None for bud in buds]

        def take(bud: Bud) -> list[Bud]:
            surplus.discard(bud)
            return bud.open_children

        while True:
            surplus, wanted = set(divided), []
            split_best_first([self.root] if self.root.is_open else [], max_leaves, look_up, take)
            if not wanted:
                return list(surplus)
            self._grow_level(wanted)
            divided.update(bud for bud in wanted if bud.children)

    def _grow_level(self, buds: list[Bud]) -> None:
        parents, self._kept = self._kept, {}
        divisions = {}
        for start in range(0, len(buds), self.batch_size):
            batch = buds[start : start + self.batch_size]
            for bud, histogram in zip(batch, self._count(batch, parents), strict=True):
                bud.is_searched = True
                if outcome := self.crown.split(bud.node, *histogram):
                    bud.gain, n_children, column, child_of = outcome
                    divisions[bud] = Division(bud.key, column, child_of, n_children, self._n_buds)
                    self._n_buds += n_children
                    if n_children == 2 and len(self._kept) < KEPT_BATCHES * self.batch_size:
                        self._kept[bud] = histogram
        self.unsearched = [bud for bud in self.unsearched if not bud.is_searched]
        if divisions:
            self._divide(divisions)

    def _count(self, buds: list[Bud], parents: dict[Bud, Histogram]) -> list[Histogram]:
        """The larger of two children is its parent less the smaller, if they can share a scale."""
        scales: dict[tuple[int, bool], np.ndarray] = {}  # by the node to count, and whether on its parent's
        recipes = []
        for bud in buds:
            source, scale, whole = bud, finest_scale(self.layout, bud.census), None
            if bud.parent and bud.parent in parents and is_fine_enough(parents[bud.parent].scale, scale):
                source = min(bud.parent.children, key=lambda child: child.n_rows)
                whole, scale = parents[bud.parent]
            is_inherited = whole is not None
            scales[source.key, is_inherited] = scale
            recipes.append(((source.key, is_inherited), None if source is bud else whole))
        count = partial(segments.count, self.layout, [key for key, _ in scales], list(scales.values()))
        counted = dict(zip(scales, self.chunks.total(count, operator.iadd, self.placements), strict=True))
        return [
            Histogram(counted[source] if whole is None else whole - counted[source], scales[source])
            for source, whole in recipes
        ]

    def _divide(self, divisions: dict[Bud, Division]) -> None:
        kept = [bud.key for bud in self.unsearched]
        step = partial(segments.place_in_children, self.layout, kept, list(divisions.values()))
        self.placements = self.chunks.map(step, self.placements)
        waiting = iter(self._censuses())
        for bud, division in divisions.items():
            censuses = list(itertools.islice(waiting, division.n_children))
            nodes = self.crown.divide(bud.node, censuses)
            keys = itertools.count(division.first_child)
            bud.children = [Bud(*child, parent=bud) for child in zip(keys, censuses, nodes, strict=False)]
            self.unsearched += bud.open_children

    def _censuses(self) -> np.ndarray:
        return segments.merge_censuses(self.layout, self.placements.each(operator.attrgetter("censuses")))
