"""Cuts y and the weights where X is cut."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastml.backends.chunks import Chunks, Held, Site, ThisProcess
from fastml.inputs.frames import is_chunked
from fastml.inputs.targets import require_same_length, to_array


def align(X: Any, alongside: dict[str, Any], read: Callable, assemble: Callable, threads: int) -> Chunks:
    """For each chunk of X that has rows, `assemble(read(chunk), first_row, *arrays)`.

    X is a Dask collection, or a tuple of parts in memory. The arrays are the chunk's rows of `alongside`,
    which holds Dask collections, arrays in memory, scalars or None.
    """
    site: Site
    if is_chunked(X):
        from fastml.backends.collections import evaluate

        table = by_row({"X": X} | alongside)
        readers = {name: partial(to_array, name=name) for name, data in table.items() if is_chunked(data)}
        measuring = {name: partial(_measure, reader) for name, reader in (readers | {"X": read}).items()}
        site, parts, lengths = evaluate(table, measuring, threads)
    else:
        site = ThisProcess(threads)
        parts = {"X": site.map(partial(_measure, read), [(part,) for part in X])}
        lengths = {"X": [length for length, _ in parts["X"]]}
    edges = [0, *accumulate(lengths["X"])]
    if not edges[-1]:
        raise ValueError("Found array with 0 sample(s), while a minimum of 1 is required. X has no rows.")

    sources = []
    for name, data in alongside.items():
        if name in parts:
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


def by_row(table: dict[str, Any]) -> dict[str, Any]:
    """The parts that have a value for each row."""
    return {name: data for name, data in table.items() if not (data is None or np.isscalar(data))}


def _measure(read: Callable, chunk: Any) -> tuple[int, Any]:
    length = chunk.shape[0]
    return length, read(chunk) if length else None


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
