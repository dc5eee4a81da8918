"""What a network's outputs stand for: classes, several labels at once, or numbers."""

from typing import Any, NamedTuple

import numpy as np

from fastml.inputs import encode_labels, read_numbers
from fastml.kernels.network.evaluating import Answers


class Marks(NamedTuple):
    """Weighted sums over some rows, from which a score follows. Only numbers have a mean and a spread."""

    weight: float
    loss: float
    merit: Any  # the weight of the right answers or, for each output, the squared error
    mean: Any = 0
    spread: Any = 0


def add_marks(first: Marks, second: Marks) -> Marks:
    weight, gap = first.weight + second.weight, second.mean - first.mean
    share = second.weight / weight
    spread = first.spread + second.spread + gap**2 * first.weight * share
    return Marks(
        weight, first.loss + second.loss, first.merit + second.merit, first.mean + gap * share, spread
    )


def _mark(answers: Answers, merits: np.ndarray, weights: np.ndarray) -> Marks:
    return Marks(
        float(weights.sum()), float(_weighted_sum(answers.losses, weights)), _weighted_sum(merits, weights)
    )


def _weighted_sum(values: np.ndarray, weights: np.ndarray) -> Any:
    return (weights * values.T).sum(axis=-1)


class Classes(NamedTuple):
    """One class a row. With one output, it is the probability of the second class."""

    classes: np.ndarray
    link: str
    n_outputs: int

    def encode(self, y: np.ndarray) -> np.ndarray:
        if y.ndim != 1:
            raise ValueError(f"This network predicts one class a row, but y has shape {y.shape}.")
        found, codes = encode_labels(y)
        position_of = {label: position for position, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in found.tolist() if label not in position_of]:
            raise ValueError(f"`y` has classes not in `self.classes_`: {unknown} are not in {self.classes}.")
        return np.array([position_of[label] for label in found.tolist()])[codes, None]

    def mark(self, answers: Answers, targets: np.ndarray, weights: np.ndarray) -> Marks:
        choices = np.minimum(answers.choices, len(self.classes) - 1)  # a lone class has an output too
        return _mark(answers, choices == targets[:, 0], weights)

    def score(self, marks: Marks) -> float:
        return float(marks.merit / marks.weight)


class Labels(NamedTuple):
    """Any number of labels a row, as a matrix of zeros and ones."""

    n_outputs: int
    link: str = "logistic"

    def encode(self, y: np.ndarray) -> np.ndarray:
        _require_columns(y, self.n_outputs)
        if not ((y == 0) | (y == 1)).all():
            raise ValueError("Multioutput target data is not supported: a 2d y must hold only 0 and 1.")
        return y

    def mark(self, answers: Answers, targets: np.ndarray, weights: np.ndarray) -> Marks:
        return _mark(answers, ((answers.outputs > 0.5) == targets).all(axis=1), weights)

    def score(self, marks: Marks) -> float:
        return float(marks.merit / marks.weight)


class Numbers(NamedTuple):
    n_outputs: int
    link: str

    def encode(self, y: np.ndarray) -> np.ndarray:
        _require_columns(y, self.n_outputs)
        numbers = read_numbers(y).reshape(len(y), -1)
        if self.link == "exp" and numbers.min() < 0:
            raise ValueError("loss='poisson' needs a y with no negative value.")
        return numbers

    def mark(self, answers: Answers, targets: np.ndarray, weights: np.ndarray) -> Marks:
        y = targets.astype(float)
        marks = _mark(answers, (y - answers.outputs) ** 2, weights)
        mean = y[0] + _weighted_sum(y - y[0], weights) / marks.weight  # exact for a constant
        return marks._replace(mean=mean, spread=_weighted_sum((y - mean) ** 2, weights))

    def score(self, marks: Marks) -> float:
        """R², averaged over the outputs. As in scikit-learn, a constant one scores 1 if exact, else 0."""
        error, spread = marks.merit, marks.spread
        return float(np.mean(np.where(spread > 0, 1 - error / np.where(spread > 0, spread, 1), error == 0)))


Task = Classes | Labels | Numbers


def _require_columns(y: np.ndarray, n_outputs: int) -> None:
    if (n_columns := 1 if y.ndim == 1 else y.shape[1]) != n_outputs:
        raise ValueError(f"y has {n_columns} columns, but this network has {n_outputs} outputs.")
