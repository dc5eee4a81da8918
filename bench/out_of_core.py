"""Fits on data four times the memory allowed, with no cluster: python -m bench.out_of_core [PATTERN]

Each fit has a process of its own. That loads its libraries and kernels on a few rows, and then lets its
allocations (RLIMIT_DATA, so Linux only) grow by a quarter of the data's size at most.
"""

import argparse
import multiprocessing
import re
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil

import fastml

N_COLUMNS, PART_ROWS, TEST_ROWS = 50, 100_000, 1000
COLUMNS = [f"x{column}" for column in range(N_COLUMNS)]
MODELS: dict[str, Callable[[], Any]] = {
    "least squares": lambda: fastml.LinearRegression(),
    "logistic": lambda: fastml.LogisticRegression(),
    "tree": lambda: fastml.DecisionTreeClassifier(max_bins=256, max_depth=10),
    "network": lambda: fastml.MLPClassifier(max_iter=1, random_state=0),
    "neighbours": lambda: fastml.KNeighborsClassifier(),
}


def make_part(seed: int, n_rows: int = PART_ROWS) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, N_COLUMNS), np.float32)
    return X, (X[:, :3].sum(axis=1) + random.standard_normal(n_rows) > 0).astype(np.int64)


def write_data(folder: Path, n_parts: int) -> None:
    folder.mkdir()
    open_map = np.lib.format.open_memmap
    X = open_map(folder / "X.npy", "w+", np.float32, (n_parts * PART_ROWS, N_COLUMNS))
    y = open_map(folder / "y.npy", "w+", np.int64, (len(X),))
    for part in range(n_parts):
        rows = slice(part * PART_ROWS, (part + 1) * PART_ROWS)
        X[rows], y[rows] = make_part(part + 1)
        pd.DataFrame(X[rows], columns=COLUMNS).assign(y=y[rows]).to_parquet(folder / f"{part:04}.parquet")


def read_map(folder: Path) -> tuple[Any, Any]:
    return np.load(folder / "X.npy", "r"), np.load(folder / "y.npy", "r")


def read_parquet(folder: Path) -> tuple[Any, Any]:
    frame = dd.read_parquet(folder / "*.parquet")
    return frame[COLUMNS], frame["y"]


SOURCES = {"memory map": read_map, "Parquet": read_parquet}


def fit_and_score(model: str, source: str, folder: Path) -> float:
    return MODELS[model]().fit(*SOURCES[source](folder)).score(*make_part(0, TEST_ROWS))


def run_capped(model: str, source: str, folder: Path, allowed: int) -> tuple[float, int, float]:
    """The seconds, the most that allocations grew, and the score on new rows."""
    warnings.simplefilter("ignore")
    fit_and_score(model, source, folder / "small")
    process, done = psutil.Process(), threading.Event()
    sizes: list[int] = []

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().data)

    threading.Thread(target=watch, daemon=True).start()
    before, began = process.memory_info().data, time.perf_counter()
    process.rlimit(psutil.RLIMIT_DATA, (before + allowed,) * 2)
    score = fit_and_score(model, source, folder / "large")
    done.set()
    return time.perf_counter() - began, max(sizes) - before, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help='a regular expression, such as "tree, Parquet"'
    )
    parser.add_argument("--parts", type=int, default=100, help=f"of {PART_ROWS:,} rows each")
    parser.add_argument("--folder", type=Path, help="where to keep the data between runs")
    options = parser.parse_args()
    n_bytes = options.parts * PART_ROWS * N_COLUMNS * 4
    print(f"X takes {n_bytes / 1e6:,.0f} MB; allocations may grow by {n_bytes / 4e6:,.0f} MB")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        for size, n_parts in {"small": 2, "large": options.parts}.items():
            if not (folder / size).exists():
                write_data(folder / size, n_parts)
        for model, source in [(model, source) for model in MODELS for source in SOURCES]:
            if re.search(options.pattern, title := f"{model}, {source}"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, peak, score = process.submit(
                        run_capped, model, source, folder, n_bytes // 4
                    ).result()
                print(
                    f"{title:28}{seconds:7.2f} s   peak {peak / 1e6:4.0f} MB   score {score:.3f}", flush=True
                )


if __name__ == "__main__":
    main()
