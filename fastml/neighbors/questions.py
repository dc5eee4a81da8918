"""What is asked of the training rows, in a form that suits one index or many shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from fastml.inputs import Features

if TYPE_CHECKING:
    from fastml.neighbors.index import Index


class Batch(NamedTuple):
    """Queries on their way to every shard."""

    features: Features
    start: int = 0  # the place of the first among all the question's queries
    are_training_rows: bool = False  # then a place is a row, and none is its own neighbour
    targets: Sequence[np.ndarray] = ()  # of those rows, if the shards hold the targets

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.features.n_rows)

    def cut(self, rows: slice) -> "Batch":
        whole = self.features
        values = whole.block(rows) if whole.is_sparse else whole.values[rows]
        features = replace(whole, values=values, first_row=whole.first_row + rows.start)
        targets = [output[rows] for output in self.targets]
        return Batch(features, self.start + rows.start, self.are_training_rows, targets)


@dataclass(frozen=True)
class Shard:
    """Consecutive training rows, with an index of their own."""

    index: "Index"
    first_row: int
    targets: Sequence[np.ndarray] = ()  # an array for each output, unless the model holds them

    def as_batch(self, rows: slice) -> Batch:
        return Batch(
            Features(self.index.X, first_row=self.first_row), self.first_row, True, self.targets
        ).cut(rows)


class Question(Protocol):
    """One index answers it with `search`. Shards each give a *part*, and those are merged and finished."""

    @property
    def k(self) -> int:
        """About how many neighbours a query has."""

    def search(self, index: "Index", queries: Features | None, n_jobs: int | None) -> Any:
        """The answer. Where `queries` is None, they are the training rows."""

    def search_shard(self, shard: Shard, batch: Batch) -> Any:
        """A part."""

    def merge(self, earlier: Any, later: Any) -> Any:
        """The part of two consecutive shards together."""

    def finish(self, part: Any, batch: Batch) -> Any:
        """A batch's answer, from the part of all the shards."""

    def join(self, answers: list) -> Any:
        """The answer for consecutive batches together."""

    def answer_nothing(self, targets: Sequence[np.ndarray]) -> Any:
        """The answer for no queries, given arrays like a shard's targets."""
