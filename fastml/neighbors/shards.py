"""Training rows in several shards, here or on a cluster. Every query meets every shard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from fastml.backends.chunks import Chunks, ThisProcess
from fastml.backends.threads import count_threads
from fastml.neighbors.questions import Batch, Question, Shard

# A larger batch would read each shard less often, but needs more memory.
MOST_BATCH_NEIGHBORS, MOST_BATCH_CELLS = 1 << 18, 1 << 23


@dataclass(frozen=True)
class Shards:
    chunks: Chunks[Shard]
    sizes: Sequence[int]  # in rows
    cells_per_row: float
    targets: Sequence[np.ndarray] = ()  # empty, but like a shard's

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A neighbours model that was fitted on a Dask collection cannot be saved or pickled: it goes on "
            "reading the collection's chunks. Fit it again where it is needed."
        )

    def build(self, n_jobs: int | None) -> bool:
        """Build every shard's index. Returns whether most are trees."""
        are_trees = self._running_on(n_jobs).each(lambda shard: shard.index.build(None))
        return 2 * sum(are_trees) > len(are_trees)

    def ask(self, question: Question, queries: Any, n_jobs: int | None) -> Any:
        """`queries` are `Features` or a `Batch`."""
        whole = queries if isinstance(queries, Batch) else Batch(queries)
        chunks, answers = self._running_on(n_jobs), []
        for batch in map(whole.cut, self.batches(question, whole.features.n_rows)):
            part = chunks.total(
                question.search_shard, question.merge, [chunks.site.share(batch)] * len(chunks)
            )
            answers.append(question.finish(part, batch))
        return question.join(answers)

    def batches(self, question: Question, n_queries: int) -> list[slice]:
        size = max(1, int(min(MOST_BATCH_NEIGHBORS / question.k, MOST_BATCH_CELLS / self.cells_per_row)))
        return [slice(start, min(start + size, n_queries)) for start in range(0, n_queries, size)]

    def require_chunks(self) -> None:
        client = getattr(self.chunks.site, "client", None)
        if client and (client.status != "running" or any(future.cancelled() for future in self.chunks)):
            raise RuntimeError(
                "This model's training rows were on a Dask cluster that has since been closed or restarted. "
                "Fit it again."
            )

    def _running_on(self, n_jobs: int | None) -> Chunks[Shard]:
        if isinstance(self.chunks.site, ThisProcess):
            return replace(self.chunks, site=ThisProcess(count_threads(n_jobs)))
        self.require_chunks()
        return self.chunks
