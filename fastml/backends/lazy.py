"""A fitted model's answers for a Dask collection, as Dask arrays that have not been computed yet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.array import Array
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.dataframe.utils import UNKNOWN_CATEGORIES, meta_nonempty
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
from scipy import sparse

from fastml.backends.cluster import Parcel
from fastml.backends.collections import whole_rows
from fastml.backends.threads import threads_set_to

MADE_UP_WORD = "01"  # reads as a number, but is not how a tree would spell a category that is one


def answer_lazily(answer: Callable[[Any], Any], X: Any) -> Any:
    """`answer(X)` chunk by chunk. It gives an array with X's rows, or a tuple or list of such arrays."""
    example = answer(made_up_row(X))  # which also checks the model and the columns now
    if not isinstance(example, tuple | list):
        return _map_rows(answer, X, example)
    nothing = [part[:0] for part in example]
    joint = _map_blocks(answer, row_blocks(X), nothing, np.empty(0, object), ())
    return type(example)(
        _map_blocks(partial(_pick, position), joint, None, part, part.shape[1:])
        for position, part in enumerate(nothing)
    )


def made_up_row(X: Any) -> Any:
    """One row of the collection's kind, columns and dtypes, found without reading any."""
    if isinstance(X, Array):
        if np.isnan(X.shape[1:]).any():
            raise ValueError("The number of columns in X is unknown. Call X.compute_chunk_sizes() first.")
        row = np.ones((1, *X.shape[1:]), X.dtype)
        return sparse.csr_array(row) if sparse.issparse(meta_from_array(X)) else row
    row = meta_nonempty(X._meta).iloc[:1]
    if row.ndim == 1:
        return row
    row = row.astype(dict.fromkeys(row.select_dtypes("category"), object))
    return row.replace(["a", "foo", UNKNOWN_CATEGORIES], MADE_UP_WORD)  # Dask's own stand-ins


def row_blocks(X: Any) -> Array:
    """An array with one block for each chunk of X: that chunk as it is, be it a frame or a matrix."""
    X = whole_rows(X)
    if isinstance(X, Array):
        return X
    parts, name = X.to_delayed(), f"fastml-rows-{tokenize(X)}"
    layer: dict = {(name, n, 0): Alias((name, n, 0), part.key) for n, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, parts[:1])  # the parts share one graph
    return Array(graph, name, ((np.nan,) * len(parts), (X.shape[1],)), meta=np.empty((0, 0)))


@contextmanager
def counting_within_chunk() -> Iterator[None]:
    """A lazy answer does not know where its chunk starts, so an error's row needs explaining."""
    try:
        yield
    except ValueError as error:
        error.add_note("Rows are counted from the start of their chunk.")
        raise


def _map_rows(answer: Callable, X: Any, example: Any) -> Array:
    return _map_blocks(answer, row_blocks(X), example[:0], example[:0], example.shape[1:])


def _map_blocks(answer: Callable, blocks: Array, nothing: Any, meta: Any, widths: tuple[int, ...]) -> Array:
    held = dask.delayed(Parcel((answer, nothing)), traverse=False)  # sent once, not with every task
    axes = range(1, 1 + len(widths))
    return dask.array.blockwise(
        _answer_block,
        (0, *axes),
        *(blocks, (0, -1)[: blocks.ndim], held, None),
        new_axes=dict(zip(axes, widths, strict=True)),
        meta=meta,
        token="fastml-answer",
    )


def _answer_block(block: Any, held: Parcel) -> Any:
    answer, nothing = held.value
    if nothing is None:
        return answer(block)
    (rows,) = block  # the only chunk across the columns
    if not rows.shape[0]:
        return nothing
    with threads_set_to(1), counting_within_chunk():
        return answer(rows)


def _pick(position: int, parts: Any) -> Any:
    return parts[position]
