"""Dask arrays and frames to `Chunks`, with y and the weights cut where X is."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import Any

import dask
import numpy as np
from dask.array import Array
from dask.base import collections_to_expr, get_scheduler
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from distributed import Client

from fastml.backends.chunks import Chunks, Held, Site, ThisProcess
from fastml.backends.cluster import Cluster
from fastml.backends.threads import threads_set_to
from fastml.inputs.frames import is_chunked
from fastml.inputs.targets import require_same_length, to_array


def whole_rows(collection: Any) -> Any:
    """The collection with no row divided among chunks."""
    if isinstance(collection, Array) and max(collection.numblocks[1:], default=1) > 1:
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def align(X: Any, alongside: dict[str, Any], read: Callable, assemble: Callable, threads: int) -> Chunks:
    """For each chunk of X that has rows, `assemble(read(chunk), first_row, *arrays)`.

    The arrays are its rows of `alongside`, which holds Dask collections, arrays in memory, scalars or None.
    """
    lazy = {name: whole_rows(data) for name, data in {"X": X, **alongside}.items() if is_chunked(data)}
    readers = [read if name == "X" else partial(to_array, name=name) for name in lazy]
    site = _find_site(threads)
    parts = dict(zip(lazy, _evaluate(site, list(lazy.values()), readers), strict=True))
    lengths = _find_lengths(site, lazy, parts)
    edges = [0, *accumulate(lengths["X"])]
    if not edges[-1]:
        raise ValueError("Found array with 0 sample(s), while a minimum of 1 is required. X has no rows.")

    sources = []
    for name, data in alongside.items():
        if name in lazy:
            require_same_length(edges[-1], sum(lengths[name]), name)
            sources.append(partial(_overlapping, parts[name], np.cumsum([0, *lengths[name]])))
        else:
            sources.append(partial(_sliced, _in_memory(data, name, edges[-1])))
    calls = []
    for part, (start, stop) in zip(parts["X"], pairwise(edges), strict=True):
        if start < stop:
            pieces = [source(start, stop) for source in sources]
            cuts = [[cut for _, cut in some] for some in pieces]
            calls.append((part, start, cuts, *(piece for some in pieces for piece, _ in some)))
    return Chunks(site, site.map(partial(_assemble, assemble), calls))


def _find_site(threads: int) -> Cluster | ThisProcess:
    """The cluster that `compute()` would use, if any."""
    client = getattr(get_scheduler(), "__self__", None)
    return Cluster(client) if isinstance(client, Client) else ThisProcess(threads)


def _evaluate(site: Cluster | ThisProcess, collections: list, readers: list[Callable]) -> list[list[Held]]:
    """Hold `(length, reader(chunk))` for each chunk of each collection."""
    graph, keys = _joint_graph(collections)
    tasks = [partial(_measure, reader) for reader, some in zip(readers, keys, strict=True) for _ in some]
    evaluate = site.evaluate if isinstance(site, Cluster) else partial(_evaluate_here, site)
    held = iter(evaluate(graph, [key for some in keys for key in some], tasks))
    return [list(islice(held, len(some))) for some in keys]


def _joint_graph(collections: list) -> tuple[dict, list[list]]:
    """Optimised apart, X and y would each get their own shuffle or merge, and so their own order of rows."""
    graph: dict = {}
    keys: dict[int, list] = {}
    for are_arrays in {isinstance(collection, Array) for collection in collections}:
        kind = {id(one): one for one in collections if isinstance(one, Array) == are_arrays}
        expression = collections_to_expr(list(kind.values())).optimize()
        graph |= expression.__dask_graph__()
        keys |= dict(zip(kind, expression.__dask_keys__(), strict=True))
    return graph, [list(flatten(keys[id(collection)])) for collection in collections]


def _evaluate_here(site: ThisProcess, graph: dict, keys: list, tasks: Sequence[Callable]) -> list[Held]:
    shelf = site.shelf

    def keep(task: Callable, chunk: Any) -> Held:
        with threads_set_to(1):
            return shelf.keep(task(chunk))

    calls = enumerate(zip(tasks, keys, strict=True))
    nodes = {
        ("fastml", n): Task(("fastml", n), partial(keep, task), TaskRef(key)) for n, (task, key) in calls
    }
    return list(dask.threaded.get(graph | nodes, list(nodes), num_workers=site.threads))


def _measure(read: Callable, chunk: Any) -> tuple[int, Any]:
    length = chunk.shape[0]
    return length, read(chunk) if length else None


def _find_lengths(site: Site, lazy: dict[str, Any], parts: dict[str, list[Held]]) -> dict[str, list[int]]:
    """Frames, and arrays made from them, cost a round trip."""
    known = {
        name: list(data.chunks[0])
        for name, data in lazy.items()
        if isinstance(data, Array) and not np.isnan(data.shape[0])
    }
    unknown = [name for name in lazy if name not in known]
    calls = [(part,) for name in unknown for part in parts[name]]
    found = iter(site.each(_length, calls) if calls else [])
    return known | {name: list(islice(found, len(parts[name]))) for name in unknown}


def _length(part: tuple[int, Any]) -> int:
    return part[0]


def _in_memory(data: Any, name: str, n_rows: int) -> np.ndarray | None:
    if data is None:
        return None
    values = to_array(data, name)
    if not values.ndim:
        return np.broadcast_to(values, n_rows)
    require_same_length(n_rows, len(values), name)
    return values


def _sliced(values: np.ndarray | None, start: int, stop: int) -> list[tuple[Held, slice]]:
    return [] if values is None else [((stop - start, values[start:stop]), slice(None))]


def _overlapping(parts: list[Held], edges: np.ndarray, start: int, stop: int) -> list[tuple[Held, slice]]:
    """The parts that hold rows `start:stop`, and which of their rows those are."""
    places = range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
    return [
        (parts[place], slice(max(0, start - edges[place]), stop - edges[place]))
        for place in places
        if edges[place] < edges[place + 1]
    ]


def _assemble(assemble: Callable, X: tuple, first_row: int, cuts: list[list[slice]], *parts: tuple) -> Any:
    arrays = (values for _, values in parts)
    pieces = [[next(arrays)[cut] for cut in some] for some in cuts]
    joined = [np.concatenate(some) if len(some) > 1 else next(iter(some), None) for some in pieces]
    return assemble(X[1], first_row, *joined)
