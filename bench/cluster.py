"""How fits on a Dask cluster scale with workers and with rows: python -m bench.cluster [PATTERN]"""

import argparse
import logging
import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, wait

import fastml

CHUNK_ROWS = 125_000


class Case(NamedTuple):
    """The rows are enough for several seconds on one worker."""

    run: Callable[[Any, Any], Any]
    n_rows: int
    n_columns: int
    n_classes: int = 2


def search(X: Any, y: Any) -> Any:
    queries = np.random.default_rng(1).standard_normal((5000, X.shape[1]), np.float32)
    return fastml.KNeighborsClassifier().fit(X, y).predict(queries)


def fitting(name: str, **parameters: Any) -> Callable[[Any, Any], Any]:
    return lambda X, y: getattr(fastml, name)(**parameters).fit(X, y)


CASES = {
    "least squares": Case(fitting("LinearRegression"), 2_500_000, 600),
    "logistic": Case(fitting("LogisticRegression"), 10_000_000, 50, 8),
    "logistic, 20 classes": Case(fitting("LogisticRegression"), 10_000_000, 100, 20),
    "tree, depth 10": Case(fitting("DecisionTreeClassifier", max_bins=256, max_depth=10), 10_000_000, 50),
    "tree, any depth": Case(fitting("DecisionTreeClassifier", max_bins=256), 4_000_000, 50),
    "neighbours": Case(search, 4_000_000, 50),
    "network": Case(fitting("MLPClassifier", max_iter=1, random_state=0), 10_000_000, 50),
}


def start_cluster(workers: int) -> Client:
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    return Client(n_workers=workers, threads_per_worker=1, memory_limit=0, **settings)


def held_in_chunks(client: Client, count: int, *arrays: np.ndarray) -> list[da.Array]:
    """The arrays on the workers, with each chunk of y beside its chunk of X."""
    workers, held = list(client.nthreads()), []
    for array in arrays:
        parts = [
            da.from_delayed(client.scatter(part, workers[n % len(workers)]), part.shape, part.dtype)
            for n, part in enumerate(np.array_split(array, count))
        ]
        held.append(da.concatenate(parts).persist())
    wait(held)
    return held


def generate(case: Case, n_rows: int) -> list[da.Array]:
    """Standard normal float32 rows, labelled by the largest of their first few cells, with noise."""
    random, chunks = da.random.default_rng(0), (min(CHUNK_ROWS, n_rows // 2), -1)
    X = random.standard_normal((n_rows, case.n_columns), chunks=chunks, dtype=np.float32)
    noise = random.standard_normal((n_rows, case.n_classes), chunks=chunks, dtype=np.float32)
    held = [X := X.persist(), (X[:, : case.n_classes] + noise).argmax(axis=1).persist()]
    wait(held)
    return held


def best_seconds(case: Case, n_rows: int, rounds: int) -> float:
    X, y = generate(case, n_rows)
    times = []
    for _ in range(1 + rounds):  # the first warms the workers up
        began = time.perf_counter()
        case.run(X, y)
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'':38}{'1 worker':>10}{'2 workers':>11}{'gain':>7}{'a tenth of the rows':>21}{'ratio':>7}")
    for name, case in CASES.items():
        if re.search(options.pattern, name):
            measure = partial(best_seconds, case, rounds=options.rounds)
            with start_cluster(1):
                alone = measure(case.n_rows)
            with start_cluster(2):
                tenth, both = measure(case.n_rows // 10), measure(case.n_rows)
            title = f"{name}, {case.n_rows:,} x {case.n_columns}"
            by_workers = f"{alone:8.2f} s{both:9.2f} s{alone / both:6.2f}x"
            print(f"{title:38}{by_workers}{tenth:19.2f} s{both / tenth:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
