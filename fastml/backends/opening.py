"""Opens a table in chunks for a fit: the checks made on arrays in memory, run where the chunks are."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from fastml.backends.aligning import align
from fastml.backends.chunked_rows import ChunkedRows, Outline
from fastml.backends.rows import Rows
from fastml.inputs import Features, encode_labels, read_features, read_numbers, read_target, read_weights
from fastml.inputs.features import FLOAT64
from fastml.inputs.targets import class_factors, require_some_weight, require_target, warn_column_vector

TargetKind = Literal["numbers", "labels"] | None


class Targets(NamedTuple):
    """What is known of y and the weights. `classes` and `class_totals` have an array for each output."""

    shape: tuple[int, ...]  # of one row of y
    total_weight: float
    classes: list[np.ndarray]
    class_totals: list[np.ndarray]  # of the weights


class Opened(NamedTuple):
    """Alongside X run y and the weights, or None. y is float64, or int32 positions in the classes."""

    rows: ChunkedRows
    targets: Targets

    def weigh_classes(self, class_weight: Any) -> "Opened":
        """As `weigh_classes` does in memory, for one output."""
        if class_weight is None:
            return self
        (classes,), (totals,) = self.targets.classes, self.targets.class_totals
        factors = class_factors(class_weight, classes, lambda: totals)
        require_some_weight(total := factors @ totals)
        return Opened(
            self.rows.with_alongside(lambda y, w: (y, factors[y] if w is None else factors[y] * w)),
            self.targets._replace(total_weight=total, class_totals=[factors * totals]),
        )


class _Chunk(NamedTuple):
    rows: Rows  # with labels as positions in the chunk's own classes
    targets: Targets


def open_chunks(
    X: Any,
    y: Any,
    sample_weight: Any,
    threads: int,
    kind: TargetKind,
    several: bool = False,
    read: Callable[[Any], Features] = read_features,
    zero_weights: bool = False,
) -> Opened:
    """One round trip for arrays, two for frames. Cells of X are checked for NaN later, as in memory.

    `several` allows a matrix y, and `zero_weights` weights that are all zero. `read` runs on each chunk of X.
    X may also be a tuple of parts of a table in memory, for which Dask is not needed.
    """
    if kind is not None:
        require_target(y)
    alongside = {"y": y if kind else None, "sample_weight": sample_weight}
    chunks = align(X, alongside, read, partial(_check_chunk, kind, several), threads)
    outlines, parts = zip(*chunks.each(_describe), strict=True)
    dtype = _common_dtype(outlines)
    targets, renumberings = _merge_targets(parts)
    if not zero_weights:
        require_some_weight(targets.total_weight)
    if targets.shape == (1,) and not several:
        warn_column_vector()
        targets = targets._replace(shape=())
    rows = chunks.map(partial(_conform, dtype), renumberings)
    return Opened(ChunkedRows(rows, [outline._replace(dtype=dtype) for outline in outlines]), targets)


def _check_chunk(
    kind: TargetKind, several: bool, features: Features, first_row: int, y: Any, weights: Any
) -> _Chunk:
    n_rows, shape, classes, totals = features.n_rows, np.shape(y)[1:], [], []
    if kind is not None:
        y = read_target(y[:, 0] if shape == (1,) and not several else y, n_rows, several)
    weights = read_weights(weights, n_rows, first_row, may_be_zero=True)
    if kind == "numbers":
        y = read_numbers(y)
    elif kind == "labels":
        classes, codes = map(list, zip(*map(encode_labels, y.reshape(n_rows, -1).T), strict=True))
        totals = [np.bincount(column, weights).astype(float) for column in codes]
        y = np.column_stack(codes).reshape(y.shape)
    targets = Targets(shape, n_rows if weights is None else weights.sum(), classes, totals)
    return _Chunk(Rows(replace(features, first_row=first_row), (y, weights)), targets)


def _describe(chunk: _Chunk) -> tuple[Outline, Targets]:
    return Outline.of(chunk.rows.features), chunk.targets


def require_same_columns(first: Outline | Features, other: Outline | Features) -> None:
    if other.n_columns != first.n_columns or not np.array_equal(other.names, first.names):  # type: ignore[arg-type]
        raise ValueError("The chunks of X must all have the same columns, in the same order.")


def _common_dtype(outlines: tuple[Outline, ...]) -> np.dtype:
    first = outlines[0]
    for other in outlines:
        require_same_columns(first, other)
        if other.is_sparse != first.is_sparse:
            raise ValueError("The chunks of X must be all dense or all sparse.")
    return np.result_type(*{outline.dtype for outline in outlines})


def _merge_targets(parts: tuple[Targets, ...]) -> tuple[Targets, list[list[np.ndarray]]]:
    """Also, for each chunk and output, where its own classes stand among them all."""
    if len({part.shape for part in parts}) > 1:
        raise ValueError("The chunks of y must all have the same number of columns.")
    merged = Targets(parts[0].shape, float(sum(part.total_weight for part in parts)), [], [])
    renumberings: list[list[np.ndarray]] = [[] for _ in parts]
    for output in range(len(parts[0].classes)):
        found = [part.classes[output] for part in parts]
        classes, places = encode_labels(np.concatenate(found))
        merged.classes.append(classes)
        totals = np.concatenate([part.class_totals[output] for part in parts])
        merged.class_totals.append(np.bincount(places, totals))
        for own, some in zip(renumberings, np.split(places, np.cumsum([*map(len, found)])[:-1]), strict=True):
            own.append(some)
    return merged, renumberings


def _conform(dtype: np.dtype, chunk: _Chunk, renumberings: list[np.ndarray]) -> Rows:
    features, (y, weights) = chunk.rows.features, chunk.rows.alongside
    if features.dtype != dtype:
        features = replace(features, values=features.block().astype(FLOAT64))
    if y is not None and any(places[-1] >= len(places) for places in renumberings):
        columns = zip(renumberings, y.reshape(len(y), -1).T, strict=True)
        y = np.column_stack([places[codes] for places, codes in columns]).reshape(y.shape)
    return Rows(features, (y, weights))
