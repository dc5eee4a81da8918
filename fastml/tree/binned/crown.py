"""Grows the large nodes of a tree a level at a time, from histograms that are added up over the chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml.backends.chunks import Chunks
from fastml.kernels.tree.growth import Crown, OpenNode
from fastml.tree.binned import segments
from fastml.tree.binned.bundles import Bundle
from fastml.tree.binned.scales import finest_scale, is_fine_enough
from fastml.tree.binned.segments import N_ROWS, ROOT, Division, Layout, Order, Placement
from fastml.tree.growth import split_best_first

IsLarge = Callable[[int, int], bool]  # whether a node of so many rows, at this depth, will be counted
KEPT_BATCHES = 4  # of a level's histograms, to subtract from at the next


class Histogram(NamedTuple):
    cells: np.ndarray
    scale: np.ndarray


class Source(NamedTuple):
    """A node to count, on its own scale or on its parent's."""

    key: int
    is_inherited: bool


class Recipe(NamedTuple):
    """A node's histogram is that of the source or, if that is its sibling, the whole less that."""

    source: Source
    scale: np.ndarray
    whole: np.ndarray | int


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
    """A level is one round trip, which divides the rows and counts the smaller child of each split.

    Histograms that this does not provide for take more, of `batch_size` each.
    """

    def __init__(
        self, crown: Crown, bundles: Chunks[Bundle], layout: Layout, batch_size: int, seed: int
    ) -> None:
        self.crown, self.bundles, self.layout, self.batch_size = crown, bundles, layout, batch_size
        self.placements: Chunks[Placement] = bundles.map(segments.place_in_root)
        _, (census,) = self._ask([], [ROOT])
        self.root = Bud(ROOT, census, crown.plant(census, seed))
        self.unsearched = [self.root] if self.root.is_open else []
        self._parents: dict[Bud, Histogram] = {}  # of the last level
        self._counted: dict[Source, np.ndarray] = {}
        self._n_buds = 1

    def grow_while(self, is_large: IsLarge) -> None:
        while buds := [bud for bud in self.unsearched if is_large(bud.n_rows, bud.stem.depth)]:
            self._grow_level(buds, is_large)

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
            self._grow_level(wanted, lambda *_: False)
            divided.update(bud for bud in wanted if bud.children)

    def _grow_level(self, buds: list[Bud], is_large: IsLarge) -> None:
        divisions = {}
        kept: dict[Bud, Histogram] = {}
        orders: list[Order] = []
        for bud, histogram in self._histograms(buds):
            bud.is_searched = True
            if outcome := self.crown.split(bud.node, np.asarray(histogram.cells, np.int64), histogram.scale):
                bud.gain, column, child_of, sizes = outcome
                divisions[bud] = Division(bud.key, column, child_of, len(sizes), self._n_buds)
                if len(sizes) == 2 and len(kept) < KEPT_BATCHES * self.batch_size:
                    kept[bud] = histogram
                    if len(orders) < self.batch_size and is_large(max(sizes), bud.stem.depth + 1):
                        orders.append(Order(self._n_buds + sizes.index(min(sizes)), histogram.scale))
                self._n_buds += len(sizes)
        self.unsearched, self._parents = [bud for bud in self.unsearched if not bud.is_searched], kept
        if divisions:
            self._divide(divisions, orders)

    def _histograms(self, buds: list[Bud]) -> Iterator[tuple[Bud, Histogram]]:
        """The larger of two children is its parent less the smaller, if they can share a scale."""
        recipes = [self._plan(bud) for bud in buds]
        for position, (bud, (source, scale, whole)) in enumerate(zip(buds, recipes, strict=True)):
            if source not in self._counted:
                self._count(recipes[position:])
            cells = self._counted[source]
            yield bud, Histogram(cells if source.key == bud.key else whole - cells, scale)

    def _plan(self, bud: Bud) -> Recipe:
        scale = finest_scale(self.layout, bud.census)
        if bud.parent and (whole := self._parents.get(bud.parent)) and is_fine_enough(whole.scale, scale):
            smaller = min(bud.parent.children, key=lambda child: child.n_rows)
            return Recipe(Source(smaller.key, True), whole.scale, whole.cells)
        return Recipe(Source(bud.key, False), scale, 0)

    def _count(self, recipes: list[Recipe]) -> None:
        """Count the first batch that these lack, and forget what none of them needs."""
        scales = {source: scale for source, scale, _ in recipes}
        self._counted = {source: cells for source, cells in self._counted.items() if source in scales}
        batch = [source for source in scales if source not in self._counted][: self.batch_size]
        histograms, _ = self._ask([Order(source.key, scales[source]) for source in batch], [])
        self._counted.update(zip(batch, histograms, strict=True))

    def _divide(self, divisions: dict[Bud, Division], orders: list[Order]) -> None:
        step = partial(
            segments.place_in_children, [bud.key for bud in self.unsearched], [*divisions.values()]
        )
        self.placements = self.bundles.map(step, self.placements)
        keys = range(min(division.first_child for division in divisions.values()), self._n_buds)
        histograms, censuses = self._ask(orders, keys)
        self._counted = {
            Source(order.key, True): cells for order, cells in zip(orders, histograms, strict=True)
        }
        for bud, division in divisions.items():
            own = slice(division.first_child - keys[0], division.first_child - keys[0] + division.n_children)
            children = zip(keys[own], censuses[own], self.crown.divide(bud.node, censuses[own]), strict=True)
            bud.children = [Bud(*child, parent=bud) for child in children]
            self.unsearched += bud.open_children

    def _ask(self, orders: list[Order], keys: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        report = partial(segments.report, self.layout, orders, keys)
        histograms, censuses = self.bundles.total(report, segments.add_reports, self.placements)
        return histograms, segments.merge_censuses(self.layout, censuses)
