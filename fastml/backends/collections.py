"""Dask arrays and frames computed, each chunk staying where it is made."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.array import Array
from dask.base import collections_to_expr, get_scheduler
from dask.core import flatten
from dask.dataframe import from_graph
from dask.optimization import cull
from dask.task_spec import Task, TaskRef
from distributed import Client

from fastml.backends.chunks import Held, Site, ThisProcess
from fastml.backends.cluster import Cluster
from fastml.backends.threads import threads_set_to
from fastml.inputs import is_chunked

# In the keys of the inner steps of a frame's shuffles (on disk, by tasks, between workers) and joins.
REORDERING = re.compile(r"zpartd-|group-(stage|\w+shuffle)|(shuffle|join)-transfer|inter-broadcastjoin")


class Evaluated(NamedTuple):
    site: Site
    parts: dict[str, list[Held]]
    lengths: dict[str, list[int]]


def whole_rows(collection: Any) -> Any:
    """The collection with no row divided among chunks."""
    if isinstance(collection, Array) and max(collection.numblocks[1:], default=1) > 1:
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def evaluate(table: dict[str, Any], readers: Mapping[str, Callable], threads: int) -> Evaluated:
    """Compute the parts that have readers, and hold what those make of each chunk: its length and a value."""
    site, lazy = _find_site(threads), {name: whole_rows(table[name]) for name in readers}
    graph, keys = _joint_graph(table | lazy)
    run = site.evaluate if isinstance(site, Cluster) else partial(_evaluate_here, site)
    held = iter(run(graph, [(readers[name], key) for name in lazy for key in keys[name]]))
    parts = {name: list(islice(held, len(keys[name]))) for name in lazy}
    return Evaluated(site, parts, _find_lengths(site, lazy, parts))


def persist_together(table: dict[str, Any], client: Client) -> dict[str, Any]:
    """The same parts, whose rows now keep one order however each is used.

    `dask.persist` loses partitions where it joins small files.
    """
    graph, keys = _joint_graph(table)
    held = dict(table)
    for name, futures in zip(keys, client.get(graph, [*keys.values()], sync=False), strict=True):
        data, layer = table[name], dict(zip(keys[name], futures, strict=True))
        if isinstance(data, Array):
            held[name] = Array(layer, data.name, data.chunks, meta=data)
        else:
            held[name] = from_graph(layer, data._meta, (None,) * (len(layer) + 1), keys[name], "fastml-held")
    return held


def _find_site(threads: int) -> Cluster | ThisProcess:
    """The cluster that `compute()` would use, if any."""
    client = getattr(get_scheduler(), "__self__", None)
    return Cluster(client) if isinstance(client, Client) else ThisProcess(threads)


def _joint_graph(table: dict[str, Any]) -> tuple[dict, dict[str, list]]:
    """Optimised apart, X and y would each get their own shuffle or merge, and so their own order of rows."""
    graph: dict = {}
    keys: dict[str, list] = {}
    lazy = {name: data for name, data in table.items() if is_chunked(data)}
    for are_arrays in {isinstance(data, Array) for data in lazy.values()}:
        kind = {name: data for name, data in lazy.items() if isinstance(data, Array) == are_arrays}
        expression = collections_to_expr(list(kind.values())).optimize()
        graph |= expression.__dask_graph__()
        keys |= {
            name: list(flatten(some)) for name, some in zip(kind, expression.__dask_keys__(), strict=True)
        }
    _require_one_order(graph, {name: keys.get(name, []) for name in table})
    return graph, keys


def _require_one_order(graph: dict, keys: dict[str, list]) -> None:
    """The order that a shuffle leaves depends on timing, and on partitions that change with the columns."""
    shuffles = {key for key in graph if isinstance(key, tuple) and REORDERING.search(str(key[0]))}
    if shuffles and len({frozenset(shuffles & cull(graph, some)[0].keys()) for some in keys.values()}) > 1:
        raise ValueError(
            f"{' and '.join(keys)} do not come from one run of a shuffle (as in merge, sort_values, "
            "set_index or drop_duplicates), so their rows may be in different orders. Pass them as columns "
            "of the Dask frame, without .values or compute(); or persist() the frame first."
        )


def _evaluate_here(site: ThisProcess, graph: dict, calls: list[tuple[Callable, Any]]) -> list[Held]:
    shelf = site.shelf

    def keep(read: Callable, chunk: Any) -> Held:
        with threads_set_to(1):
            return shelf.keep(read(chunk))

    nodes = [Task(("fastml", n), partial(keep, read), TaskRef(key)) for n, (read, key) in enumerate(calls)]
    graph = graph | {node.key: node for node in nodes}
    return list(dask.threaded.get(graph, [node.key for node in nodes], num_workers=site.threads))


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
