"""Search for each query's k nearest rows."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.kernels.neighbors.metrics import Precomputed
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.shortlist import MOST_KEPT_SORTED, empty_lists, sort_piles
from fastml.neighbors.index import Index
from fastml.neighbors.questions import Batch, Shard

# Arrays with a line for each query and a column for each neighbour: the distances, the rows, and then,
# from shards that hold the targets, those rows' targets in each output.
Found = Sequence[np.ndarray]

OVERFLOW = "The distances to some neighbors overflow float64. Scale X down."


def _as_found(*found: np.ndarray) -> Found:
    return found


@dataclass(slots=True)
class Nearest:
    """A `Question`. Of each block of queries, only the arrays of `summary(*found)` are kept."""

    k: int
    summary: Callable[..., Sequence[np.ndarray]] = _as_found
    is_final: bool = True  # otherwise, nearer rows may yet replace those whose distances overflow

    def search(self, index: Index, queries: Features | None, n_jobs: int | None) -> Sequence[np.ndarray]:
        if index.singles and queries and not queries.is_sparse:
            found = index.singles.nearest(queries.values, self.k)
            if found:
                return self.summary(*found)
        blocks = index.blocks(queries, self.k, n_jobs)
        if len(blocks) == 1:
            return list(map(np.ascontiguousarray, self.summary(*self.find(index, queries, blocks[0]))))

        outputs: list[np.ndarray] = []  # shaped after the first block to finish
        lock = threading.Lock()

        def summarise(block: slice) -> None:
            parts = self.summary(*self.find(index, queries, block))
            with lock:
                if not outputs:
                    outputs.extend(np.empty((blocks[-1].stop, *part.shape[1:]), part.dtype) for part in parts)
            for output, part in zip(outputs, parts, strict=True):
                output[block] = part

        run_each(summarise, blocks, count_threads(n_jobs))
        return outputs

    def find(self, index: Index, queries: Features | None, block: slice) -> Found:
        n_queries = block.stop - block.start
        wanted = self.k + (queries is None)
        lists = empty_lists(n_queries, wanted)
        index.search(index.read(queries, block), lists)
        if wanted > MOST_KEPT_SORTED:
            sort_piles(lists, False)
        found: Found = lists.distances[:n_queries, :wanted], lists.rows[:n_queries, :wanted]
        if queries is None:
            found = _without_selves(found, block)
        if self.is_final and _falls_short(found):
            self._refuse_missing_neighbors(index, lists.counts.min())
        return found

    def _refuse_missing_neighbors(self, index: Index, fewest: int) -> NoReturn:
        if isinstance(index.metric, Precomputed):
            raise ValueError(
                f"{self.k} neighbors per samples are required, but some samples have only {fewest} stored in "
                "the precomputed graph. Lower n_neighbors (with 'cv', max_neighbors), or store more."
            )
        Features(index.X).require_finite()  # it may have been changed since the fit
        raise ValueError(OVERFLOW)

    def search_shard(self, shard: Shard, batch: Batch) -> Found:
        wanted = min(self.k + batch.are_training_rows, shard.index.X.shape[0])
        distances, rows = shard.index.ask(Nearest(wanted, is_final=False), batch.features, None)
        if _falls_short([distances]):
            Features(shard.index.X, first_row=shard.first_row).require_finite()
        held = np.minimum(rows, shard.index.X.shape[0] - 1)  # the row of an empty place lies past the end
        return distances, rows + shard.first_row, *(output[held] for output in shard.targets)

    def merge(self, earlier: Found, later: Found) -> Found:
        """A stable sort leaves equal distances in the order of their rows. One spare is kept, for a self."""
        both = [np.concatenate(pair, axis=1) for pair in zip(earlier, later, strict=True)]
        places = both[0].argsort(axis=1, kind="stable")[:, : self.k + 1]
        places = places + np.arange(len(places))[:, None] * both[0].shape[1]
        return [array.take(places) for array in both]

    def finish(self, part: Found, batch: Batch) -> Sequence[np.ndarray]:
        found = _without_selves(part, batch.places) if batch.are_training_rows else part
        found = [np.ascontiguousarray(array[:, : self.k]) for array in found]
        if self.is_final and _falls_short(found):
            raise ValueError(OVERFLOW)
        return self.summary(*found)

    def join(self, answers: list[Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
        return [np.concatenate(arrays) for arrays in zip(*answers, strict=True)]

    def answer_nothing(self, targets: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        dtypes = [np.float64, np.int64, *(output.dtype for output in targets)]
        return self.summary(*(np.empty((0, self.k), dtype) for dtype in dtypes))


def _without_selves(found: Found, own_rows: slice) -> Found:
    """One neighbour fewer, for queries that are those training rows."""
    others = found[1] != np.arange(own_rows.start, own_rows.stop)[:, None]
    others[others.all(axis=1), -1] = False  # earlier duplicates have crowded the row itself out
    return [array[others].reshape(len(others), -1) for array in found]


def _falls_short(found: Found) -> bool:
    return largest_magnitude(found[0][:, -1].ravel()) == np.inf
