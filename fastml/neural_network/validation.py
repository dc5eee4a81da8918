"""The rows on which training is watched."""

import math

import numpy as np

from fastml.kernels.network.randomness import shuffle
from fastml.neural_network.evaluation import Evaluator
from fastml.neural_network.feed import Lesson
from fastml.neural_network.packing import Model
from fastml.neural_network.tasks import Classes, Task


def hold_out(lesson: Lesson, task: Task, fraction: float, seed: int) -> tuple[Lesson, Lesson]:
    """Split the rows at random, each class in proportion: those to learn from, and those to validate on."""
    rows = np.flatnonzero(lesson.chosen)
    count = math.ceil(fraction * len(rows))
    if not 2 <= count < len(rows):
        raise ValueError(
            f"The validation set is too {'small' if count < 2 else 'large'}: validation_fraction={fraction} "
            f"takes {count} of {len(rows)} rows."
        )
    shuffle(rows, seed)
    if isinstance(task, Classes):
        rows = rows[np.argsort(lesson.targets[rows, 0], kind="stable")]
    held = np.zeros_like(lesson.chosen)
    held[rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]] = True  # evenly spaced
    if isinstance(task, Classes):  # every class keeps a row to learn from
        held[rows[np.unique(lesson.targets[rows, 0], return_index=True)[1]]] = False
    if not held.any():
        raise ValueError("The validation set is too small: no class has a row to spare for it.")
    return lesson._replace(chosen=lesson.chosen & ~held), lesson._replace(chosen=held)


def assess(model: Model, lesson: Lesson, task: Task, threads: int) -> tuple[float, float]:
    """The unpenalised loss and the score on the lesson's chosen rows."""
    evaluator = Evaluator(model.weights, lesson.features.n_columns, task.n_outputs)
    answers = evaluator.measure(lesson, model.activation, model.link, threads)
    weights = None if lesson.weights is None else lesson.weights[lesson.chosen]
    with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported by the training loss
        loss = model.loss_factor * float(np.average(answers.losses.astype(float), weights=weights))
        return loss, task.score(answers, lesson.targets[lesson.chosen], weights)
