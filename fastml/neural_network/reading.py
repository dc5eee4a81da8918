"""From the X, y and weights that a user passes, in memory or in Dask collections, to a course."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml.backends.chunked_rows import AnyFeatures
from fastml.backends.chunks import Chunks, InMemory
from fastml.backends.opening import TargetKind, open_chunks
from fastml.backends.rows import Rows
from fastml.inputs import encode_labels, is_chunked, read_features, read_target, read_weights
from fastml.inputs.targets import class_factors, require_some_weight, warn_column_vector
from fastml.neural_network.lessons import Course, Lesson, refuse_bad_cells, row_by_row, row_ranges
from fastml.neural_network.request import Given
from fastml.neural_network.tasks import Classes, Task


class Source(NamedTuple):
    """Rows whose task is not yet known."""

    chunks: Chunks[Rows]
    features: AnyFeatures
    row_shape: tuple[int, ...]  # of y
    labels: list[np.ndarray]  # if there are any, each column of y holds positions in its array of them

    def find_classes(self) -> np.ndarray:
        if self.labels:
            return self.labels[0]
        (rows,) = self.chunks
        y = rows.alongside[0]
        found = [encode_labels(y[some].ravel())[0] for some in row_ranges(len(y))]
        return encode_labels(np.concatenate(found))[0] if len(found) > 1 else found[0]

    def course(self, task: Task, dtype: np.dtype, class_weight: Any) -> Course:
        """The kernels check a table's cells. Chunks are checked now, while their rows have numbers."""
        checks_cells = not isinstance(self.chunks.site, InMemory)
        lessons = self.chunks.map(partial(_prepare, task, dtype, self.labels, checks_cells))
        if class_weight is not None:
            if not isinstance(task, Classes):
                raise ValueError("class_weight does not apply to a multilabel y; pass sample_weight instead.")
            sum_weights = partial(lessons.total, partial(_class_totals, len(task.classes)), np.add)
            lessons = lessons.map(partial(_reweigh, class_factors(class_weight, task.classes, sum_weights)))
        course = Course.of(lessons)
        require_some_weight(course.n_rows)
        return course


def read_source(given: Given, kind: TargetKind, threads: int) -> Source:
    if is_chunked(given.X):
        rows, targets = open_chunks(*given, threads, kind, several=True)
        source = Source(rows.chunks, rows.features, targets.shape, targets.classes)
    else:
        features = read_features(given.X)
        y = read_target(given.y, features.n_rows, several=True)
        whole = Rows(features, (y, read_weights(given.sample_weight, features.n_rows)))
        source = Source(Chunks(InMemory(threads), [whole]), features, y.shape[1:], [])
    if source.row_shape == (1,):
        warn_column_vector()
        return source._replace(row_shape=())
    return source


def _prepare(task: Task, dtype: np.dtype, labels: list[np.ndarray], checks_cells: bool, rows: Rows) -> Lesson:
    features, y, weights = rows.features, *rows.alongside
    assert y is not None

    def encode(some: slice) -> np.ndarray:
        columns = y[some].reshape(some.stop - some.start, -1)
        if labels:
            columns = np.column_stack([*map(np.take, labels, columns.T)])
        targets = task.encode(columns if columns.shape[1] > 1 else columns[:, 0])
        if targets.dtype.kind == "f" and np.abs(targets).max() > np.finfo(dtype).max:
            raise ValueError(f"Input y contains a value too large for {dtype}, this network's dtype.")
        return np.ascontiguousarray(targets, dtype)

    lesson = _weighed(features, row_by_row(encode, len(y)), weights)
    if checks_cells or features.is_sparse:  # the kernels check dense cells only
        refuse_bad_cells(features, dtype)
    return lesson


def _weighed(features: Any, targets: np.ndarray, weights: np.ndarray | None) -> Lesson:
    if weights is None:
        return Lesson(
            features,
            targets,
            None,
            row_by_row(lambda some: np.ones(some.stop - some.start, bool), len(targets)),
        )
    chosen = row_by_row(lambda some: weights[some] > 0, len(targets))
    if not chosen.all():  # the kernels will not see every cell
        features.require_finite()
    return Lesson(features, targets, weights, chosen)


def _class_totals(n_classes: int, lesson: Lesson) -> np.ndarray:
    totals = np.zeros(n_classes)
    for some in row_ranges(len(lesson.targets)):
        weights = None if lesson.weights is None else lesson.weights[some]
        totals += np.bincount(lesson.targets[some, 0].astype(int), weights, n_classes)
    return totals


def _reweigh(factors: np.ndarray, lesson: Lesson) -> Lesson:
    def weigh(some: slice) -> Any:
        weights = factors[lesson.targets[some, 0].astype(int)]
        product = weights if lesson.weights is None else weights * lesson.weights[some]
        return read_weights(product, len(product), may_be_zero=True)

    return _weighed(lesson.features, lesson.targets, row_by_row(weigh, len(lesson.targets)))
