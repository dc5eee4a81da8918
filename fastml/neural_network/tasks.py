"""What a network's outputs stand for: classes, several labels at once, or numbers."""

from typing import NamedTuple

import numpy as np

from fastml.inputs import encode_labels, read_numbers
from fastml.kernels.network.evaluating import Answers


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

    def score(self, answers: Answers, targets: np.ndarray, weights: np.ndarray | None) -> float:
        choices = np.minimum(answers.choices, len(self.classes) - 1)  # a lone class has an output too
        return float(np.average(choices == targets[:, 0], weights=weights))


class Labels(NamedTuple):
    """Any number of labels a row, as a matrix of zeros and ones."""

    n_outputs: int
    link: str = "logistic"

    def encode(self, y: np.ndarray) -> np.ndarray:
        _require_columns(y, self.n_outputs)
        if not ((y == 0) | (y == 1)).all():
            raise ValueError("Multioutput target data is not supported: a 2d y must hold only 0 and 1.")
        return y

    def score(self, answers: Answers, targets: np.ndarray, weights: np.ndarray | None) -> float:
        return float(np.average(((answers.outputs > 0.5) == targets).all(axis=1), weights=weights))


class Numbers(NamedTuple):
    n_outputs: int
    link: str

    def encode(self, y: np.ndarray) -> np.ndarray:
        _require_columns(y, self.n_outputs)
        numbers = read_numbers(y).reshape(len(y), -1)
        if self.link == "exp" and numbers.min() < 0:
            raise ValueError("loss='poisson' needs a y with no negative value.")
        return numbers

    def score(self, answers: Answers, targets: np.ndarray, weights: np.ndarray | None) -> float:
        """R², averaged over the outputs. As in scikit-learn, a constant one scores 1 if exact, else 0."""
        y = targets.astype(float)
        error = np.average((y - answers.outputs) ** 2, axis=0, weights=weights)
        spread = np.average((y - np.average(y, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
        return float(np.mean(np.where(spread > 0, 1 - error / np.where(spread > 0, spread, 1), error == 0)))


Task = Classes | Labels | Numbers


def count_columns(y: np.ndarray) -> int:
    return 1 if y.ndim == 1 else y.shape[1]


def _require_columns(y: np.ndarray, n_outputs: int) -> None:
    if count_columns(y) != n_outputs:
        raise ValueError(f"y has {count_columns(y)} columns, but this network has {n_outputs} outputs.")
