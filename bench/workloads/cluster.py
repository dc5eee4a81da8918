"""Linear models on a Dask cluster of two one-thread workers, which already hold the data."""

from collections.abc import Callable
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from bench.cluster import held_in_chunks, start_cluster
from bench.data import correlated, table
from bench.workload import Contender, Workload, fitting
from bench.workloads.linear import logistic_objective, squared_error

CHUNKS = 8


def on_cluster(path: str, **parameters: Any) -> Contender:
    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
        client = start_cluster(workers=2)
        Finalize(None, client.shutdown, exitpriority=1)  # a contender's process skips `atexit`
        return fitting(path, **parameters)(*held_in_chunks(client, CHUNKS, X, y))

    return prepare


def workload(name: str, load: Callable, model: str, loss: Callable, target: float) -> Workload:
    contenders = {
        "fastml": on_cluster(f"fastml.{model}"),
        "dask-ml": on_cluster(f"dask_ml.linear_model.{model}", solver="newton"),
    }
    return Workload(f"dask: {name}", load, contenders, loss, target, 1e-6)


def least_squares(name: str, load: Callable, target: float) -> Workload:
    return workload(f"least squares, {name}", load, "LinearRegression", squared_error, target)


def logistic(name: str, load: Callable, target: float) -> Workload:
    return workload(f"logistic, {name}", load, "LogisticRegression", logistic_objective, target)


WORKLOADS = [
    least_squares("correlated 1M x 50", partial(correlated, 1_000_000, 50, "number"), 6),
    least_squares("correlated 300k x 170", partial(correlated, 300_000, 170, "number"), 2),
    least_squares("flights", partial(table, "flights", np.float64), 2),
    logistic("correlated 1M x 50", partial(correlated, 1_000_000, 50, "label"), 8),
    logistic("correlated 3M x 7", partial(correlated, 3_000_000, 7, "label"), 3),
    logistic("adult", partial(table, "adult", np.float64), 3),
]
