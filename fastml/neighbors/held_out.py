"""Leave-one-out errors for every k, from one search: a row's first k neighbours are its k nearest."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml.backends.threads import count_threads, fold
from fastml.inputs import Features
from fastml.neighbors.index import Index
from fastml.neighbors.nearest import Found, Nearest
from fastml.neighbors.questions import Batch
from fastml.neighbors.weights import Weights, weigh

PerOutput = Sequence[np.ndarray]  # targets, in an array for each output
Survey = Callable[
    [Callable[[PerOutput], Any]], list
]  # applies a task to each stretch of the training targets


class Scoring(NamedTuple):
    """A score is the share of `whole` that the errors on all the rows leave."""

    # From some rows' true targets, their neighbours' and the weights, the error after each neighbour.
    running_errors: Callable[[PerOutput, PerOutput, np.ndarray], np.ndarray]
    whole: float


class Targets(Protocol):
    """The training targets. Those of a Dask collection stay in its shards, and leave this empty."""

    def of(self, rows: Any) -> PerOutput: ...

    def scoring(self, survey: Survey, n_rows: int) -> Scoring: ...


@dataclass(slots=True, kw_only=True)
class HeldOut(Nearest):
    """A `Question` about the training rows themselves. Its answer has a line for each k up to its own."""

    targets: Targets
    scoring: Scoring
    weights: Weights

    def search(self, index: Index, queries: Features | None, n_jobs: int | None) -> Any:
        if callable(self.weights):  # its weights may depend on the other queries
            return self._errors(self.targets.of(slice(None)), *Nearest(self.k).search(index, None, n_jobs))

        def block_errors(block: slice) -> np.ndarray:
            return self._errors(self.targets.of(block), *self.find(index, None, block))

        blocks = index.blocks(None, self.k, n_jobs=1)  # the same for any number of threads, and so is the sum
        return fold(block_errors, blocks, operator.add, count_threads(n_jobs))

    def finish(self, part: Found, batch: Batch) -> Any:
        return self._errors(
            batch.targets or self.targets.of(batch.places), *Nearest(self.k).finish(part, batch)
        )

    def join(self, answers: list) -> Any:
        return sum(answers)

    def _errors(
        self, truths: PerOutput, distances: np.ndarray, rows: np.ndarray, *carried: np.ndarray
    ) -> np.ndarray:
        theirs = carried or self.targets.of(rows)
        if not callable(self.weights):
            return self.scoring.running_errors(truths, theirs, weigh(self.weights, distances))
        errors = []
        for k in range(1, self.k + 1):  # its weights for k neighbours may depend on all k
            weights = weigh(self.weights, distances[:, :k].copy())
            errors.append(self.scoring.running_errors(truths, [each[:, :k] for each in theirs], weights)[-1])
        return np.array(errors)
