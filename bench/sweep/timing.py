"""Times one library on one setting, and measures the error of each answer."""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from bench.sweep.cases import Setting
from bench.sweep.tables import Sample, sample

JUDGED_ROWS, BATCH_ROWS = 1000, 200
REPEAT_SECONDS, LEAST_REPEATS = 0.03, 2
LONG_RUN_SECONDS = 0.25  # warming up hardly changes a run this long


class Result(NamedTuple):
    seconds: float
    error: float


class Trial:
    """An estimator and its data. Each entry of METHODS gives the call to time and a judge of its answer."""

    def __init__(self, model: Any, setting: Setting) -> None:
        self.model, option, (n_rows, n_columns) = model, setting.option, setting.shape
        kind = (setting.form, option.classes if is_classifier(model) else None, option.outputs)
        self.training = self.queries = sample(setting.shape, *kind)
        if setting.table.queries is not None:
            self.queries = sample((min(setting.table.queries, n_rows), n_columns), *kind, seed=1)
        self.weights = {"sample_weight": 1 + np.arange(n_rows) % 7 / 4} if option.weighted else {}
        self.is_fitted = False

    def fit(self) -> Any:
        self.is_fitted = True
        return self.model.fit(*self.training, **self.weights)

    @property
    def fitted(self) -> Any:
        return self.model if self.is_fitted else self.fit()

    @property
    def query_name(self) -> str:
        return "predict" if hasattr(self.model, "predict") else "kneighbors"

    def error(self, answer: Any) -> float:
        """The mean distance to the neighbours, the Brier score, the share wrong, or the squared error."""
        if isinstance(answer, tuple):
            return float(np.concatenate(answer[0][:JUDGED_ROWS]).mean())
        answer, y = answer[:JUDGED_ROWS], self.queries.y[:JUDGED_ROWS]
        if not is_classifier(self.model):
            return float(np.mean((answer - y) ** 2))
        if answer.ndim > y.ndim:
            return float(np.mean((answer - (y[:, None] == self.model.classes_)) ** 2))
        return float(np.mean(answer != y))

    def model_error(self, model: Any) -> float:
        return self.error(getattr(model, self.query_name)(self.queries.X[:JUDGED_ROWS]))


Timed = tuple[Callable[[], Any], Callable[[Any], float]]


def _query(method: str, trial: Trial) -> Timed:
    return partial(getattr(trial.fitted, method), trial.queries.X), trial.error


def _query_one_row(method: str, trial: Trial) -> Timed:
    """One row says little about a model, so the model is judged."""
    call = partial(getattr(trial.fitted, method), trial.queries.X[:1].copy())
    return call, lambda _: trial.model_error(trial.fitted)


def _fit_and_query(trial: Trial) -> Timed:
    return lambda: getattr(trial.fit(), trial.query_name)(trial.queries.X), trial.error


def _partial_fit(trial: Trial) -> Timed:
    batch = Sample(trial.training.X[:BATCH_ROWS], trial.training.y[:BATCH_ROWS])
    return partial(deepcopy(trial.fitted).partial_fit, *batch), trial.model_error


METHODS: dict[str, Callable[[Trial], Timed]] = {
    "fit": lambda trial: (trial.fit, trial.model_error),
    "fit_and_query": _fit_and_query,
    "partial_fit": _partial_fit,
    **{
        name: partial(_query, name) for name in ("predict", "predict_proba", "kneighbors", "radius_neighbors")
    },
    **{f"{name}_one": partial(_query_one_row, name) for name in ("predict", "predict_proba", "kneighbors")},
}


def measure(model: Any, setting: Setting, methods: list[str], repeats: bool, compiles: bool) -> list[Result]:
    """The best time of each method. The first run of a library that `compiles` never stands alone."""
    trial, results = Trial(clone(model), setting), []
    for method in methods:
        call, judge = METHODS[method](trial)
        first, answer = _time(call)
        error, times = judge(answer), []
        if repeats and (compiles or first < LONG_RUN_SECONDS):
            while sum(times) < (REPEAT_SECONDS if len(times) >= LEAST_REPEATS else LONG_RUN_SECONDS):
                times.append(_time(call)[0])
        results.append(Result(min([first, *times]), error))
    return results


def _time(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = call()
    return time.perf_counter() - began, answer
