"""Answers as lazy Dask arrays: for queries in a collection, or for the rows of one that was fitted."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
from dask.delayed import Delayed

from fastml.backends.chunks import ThisProcess, merge_down
from fastml.backends.cluster import Errand, Parcel, unwrap
from fastml.backends.lazy import counting_within_chunk, row_blocks
from fastml.backends.opening import require_same_columns
from fastml.backends.threads import count_threads
from fastml.inputs import Features, read_features
from fastml.neighbors.index import Index
from fastml.neighbors.questions import Batch, Question, Shard
from fastml.neighbors.shards import Shards


def ask_lazily(
    index: Any, question: Question, present: Callable[[Any], Sequence], X: Any, like: Features | None
) -> list[da.Array]:
    """The arrays of `present(answer)`, with a chunk for each of X's. `like` has the columns of X."""
    if isinstance(index, Shards):
        index.require_chunks()
    if like is None:
        batches, sizes = _own_batches(index, question)
    else:
        blocks = row_blocks(X)
        chunks = blocks.to_delayed(optimize_graph=False).ravel()  # optimising lets go of persisted rows
        batches, sizes = [_later(partial(_read_batch, like), chunk) for chunk in chunks], blocks.chunks[0]
    examples = present(question.answer_nothing(index.targets if isinstance(index, Shards) else ()))
    held = _held(present), _held(examples)
    shown = [
        dask.delayed(unwrap)(_later(_show, *held, answer)) for answer in _answers(index, question, batches)
    ]
    return [
        da.concatenate(
            [
                da.from_delayed(arrays[position], (size, *example.shape[1:]), meta=example)
                for arrays, size in zip(shown, sizes, strict=True)
            ]
        )
        for position, example in enumerate(examples)
    ]


def ask_of_own_rows(shards: Shards, question: Question, n_jobs: int | None) -> Any:
    """The answer for all the training rows as queries. Only each batch's answer comes to this process."""
    answers = _answers(shards, question, _own_batches(shards, question)[0])
    scheduler = getattr(shards.chunks.site, "client", "threads")
    parcels = dask.compute(*answers, scheduler=scheduler, num_workers=count_threads(n_jobs))
    return question.join([*map(unwrap, parcels)])


def _own_batches(shards: Shards, question: Question) -> tuple[list[Delayed], list[int]]:
    held = map(_held, shards.chunks) if _is_here(shards) else shards.chunks
    cuts = [
        (shard, rows)
        for shard, size in zip(held, shards.sizes, strict=True)
        for rows in shards.batches(question, size)
    ]
    batches = [_later(partial(Shard.as_batch, rows=rows), shard) for shard, rows in cuts]
    return batches, [rows.stop - rows.start for _, rows in cuts]


def _answers(index: Index | Shards, question: Question, batches: list[Delayed]) -> list[Delayed]:
    """On a cluster each batch goes to every shard. Otherwise the index goes to the batch."""
    asked = _held(question)
    if isinstance(index, Index) or _is_here(index):
        held = _held(index)
        return [_later(_ask, held, asked, batch) for batch in batches]

    def from_every_shard(batch: Delayed) -> Delayed:
        parts = [_later(_search, asked, shard, batch) for shard in index.chunks]
        last = merge_down(parts, lambda groups: [_later(_merge, asked, *group) for group in groups])
        return _later(_finish, asked, batch, *last)

    return [*map(from_every_shard, batches)]


def _is_here(shards: Shards) -> bool:
    return isinstance(shards.chunks.site, ThisProcess)


def _held(value: Any) -> Delayed:
    return dask.delayed(Parcel(value), traverse=False)


def _later(task: Callable, *arguments: Any) -> Delayed:
    name, errand = Errand.named(task)
    return dask.delayed(errand, traverse=False)(*arguments, dask_key_name=name)


# In these tasks, None stands for an empty chunk of queries and for all that is made of it.


def _read_batch(like: Features, chunk: Any) -> Batch | None:
    if not chunk.shape[0]:
        return None
    features = read_features(chunk)
    require_same_columns(like, features)
    with counting_within_chunk():
        features.require_finite()
    return Batch(features)


def _ask(index: Index | Shards, question: Question, batch: Batch | None) -> Any:
    if isinstance(index, Shards):
        return batch and index.ask(question, batch, None)
    return batch and index.ask(question, batch.features, None)


def _search(question: Question, shard: Shard, batch: Batch | None) -> Any:
    return batch and question.search_shard(shard, batch)


def _merge(question: Question, *parts: Any) -> Any:
    return parts[0] and reduce(question.merge, parts)


def _finish(question: Question, batch: Batch | None, *parts: Any) -> Any:
    return batch and question.finish(_merge(question, *parts), batch)


def _show(present: Callable, examples: Sequence, answer: Any) -> Sequence:
    return examples if answer is None else present(answer)
