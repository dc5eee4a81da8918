"""Linear models on a Dask cluster of two one-thread workers, which already hold the data."""

from collections.abc import Callable
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from bench.cluster import held_in_chunks, start_cluster
from bench.data import correlated
from bench.workload import Contender, Workload, fitting
from bench.workloads.linear import logistic_objective, squared_error

CHUNKS = 8


def on_cluster(path: str, **parameters: Any) -> Contender:
    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
        client = start_cluster(workers=2)
        Finalize(None, client.shutdown, exitpriority=1)  # a contender's process skips `atexit`
        return fitting(path, **parameters)(*held_in_chunks(client, CHUNKS, X, y))

    return prepare


def workload(name: str, model: str, target_kind: Any, loss: Callable, target: float) -> Workload:
    contenders = {
        "fastml": on_cluster(f"fastml.{model}"),
        "dask-ml": on_cluster(f"dask_ml.linear_model.{model}", solver="newton"),
    }
    load = partial(correlated, 1_000_000, 50, target_kind)
    return Workload(f"dask: {name}, correlated 1M x 50", load, contenders, loss, target, 1e-6)


WORKLOADS = [
    workload("least squares", "LinearRegression", "number", squared_error, 6),
    workload("logistic", "LogisticRegression", "label", logistic_objective, 8),
]
