"""What a benchmark is: data, contenders, and a way to judge their answers."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

# Given the data, a contender does its imports and untimed set-up, and returns the call to time.
Contender = Callable[..., Callable[[], Any]]


@dataclass(frozen=True)
class Workload:
    """`loss(answer, *data)` is lower for a better answer. One within the slack of the best is good."""

    name: str
    load: Callable[[], tuple]
    contenders: dict[str, Contender]
    loss: Callable[..., float]
    target: float
    relative_slack: float = 0
    absolute_slack: float = 0

    def is_good(self, loss: float, best: float) -> bool:
        return loss <= best + self.relative_slack * abs(best) + self.absolute_slack


def estimator(path: str, **parameters: Any) -> Any:
    """Build an estimator from its dotted name. A library that is not installed raises ImportError."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)(**parameters)


def fitting(path: str, **parameters: Any) -> Contender:
    """A contender whose timed call is `fit(X, y)`, and whose answer is the fitted model."""

    def prepare(X: Any, y: Any, *_: Any) -> Callable[[], Any]:
        estimator(path, **parameters)
        return lambda: estimator(path, **parameters).fit(X, y)

    return prepare
