"""The rows on which training is watched."""

import math
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from fastml.backends.threads import count_threads
from fastml.neural_network.dealing import chosen_rows
from fastml.neural_network.evaluation import Evaluator
from fastml.neural_network.lessons import Course, Lesson, row_by_row
from fastml.neural_network.packing import Model
from fastml.neural_network.runs import shuffled
from fastml.neural_network.tasks import Classes, Marks, Task, add_marks


def hold_out(course: Course, task: Task, fraction: float, seed: int) -> tuple[Course, Course]:
    """Split the rows at random, each class in proportion: those to learn from, and those to validate on."""
    count = math.ceil(fraction * course.n_rows)
    if not 2 <= count < course.n_rows:
        raise ValueError(
            f"The validation set is too {'small' if count < 2 else 'large'}: validation_fraction={fraction} "
            f"takes {count} of {course.n_rows} rows."
        )
    rows_before = [0, *accumulate(course.counts[:-1])]
    held = course.lessons.map(partial(_choose, isinstance(task, Classes), fraction, seed), rows_before)
    kept = Course.of(course.lessons.map(_without, held))
    if kept.n_rows == course.n_rows:
        raise ValueError("The validation set is too small: no class has a row to spare for it.")
    if course.is_chunked:  # so that validating reads no other rows
        held = held.map(chosen_rows)
    return kept, Course.of(held)


def _choose(by_class: bool, fraction: float, seed: int, lesson: Lesson, rows_before: int) -> Lesson:
    def choose_among(some: slice) -> np.ndarray:
        nonlocal rows_before
        chosen, classes = lesson.chosen[some], lesson.targets[some, 0]
        rows = shuffled(np.flatnonzero(chosen), seed + rows_before)
        count = math.ceil(fraction * (rows_before + len(rows))) - math.ceil(fraction * rows_before)
        rows_before += len(rows)
        if by_class:
            rows = rows[np.argsort(classes[rows], kind="stable")]
        held = np.zeros(len(chosen), bool)
        held[rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]] = True  # evenly spaced
        if by_class:  # every class keeps a row to learn from
            held[rows[np.unique(classes[rows], return_index=True)[1]]] = False
        return held

    return lesson._replace(chosen=row_by_row(choose_among, len(lesson.chosen)))


def _without(lesson: Lesson, held: Lesson) -> Lesson:
    return lesson._replace(
        chosen=row_by_row(lambda some: lesson.chosen[some] & ~held.chosen[some], len(lesson.chosen))
    )


def mark(model: Model, course: Course, task: Task) -> Marks:
    """How the model does on the course's chosen rows."""
    lessons = course.lessons
    return lessons.total(partial(_mark, task), add_marks, [lessons.site.share(model)] * len(lessons))


def _mark(task: Task, lesson: Lesson, model: Model) -> Marks:
    evaluator = Evaluator(model.weights, lesson.features.n_columns, task.n_outputs)
    return reduce(add_marks, evaluator.mark(lesson, model.activation, task, count_threads(None)))
