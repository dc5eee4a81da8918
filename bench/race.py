"""Race fastml against the other libraries: python -m bench.race [PATTERN] [--against NAME ...]

Each contender has a process of its own. Its first run warms it up and its answer is judged; then the
contenders take turns, and each keeps its best time. Only peers with a good answer set the ratio.
"""

import argparse
import math
import multiprocessing
import re
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from bench.workload import Workload
from bench.workloads import all_workloads

SETTLING_SECONDS = 0.3  # lets the last contender's spinning threads go to sleep
LONG_RUN_SECONDS = 3  # warming up hardly changes a peer's run this long, so it is timed once

_timed_call: Callable[[], Any]  # set in each contender's process


@dataclass
class Entry:
    process: ProcessPoolExecutor
    seconds: float = math.inf
    loss: float = math.inf
    failure: str = ""


def warm_up(workload_name: str, contender: str, data_file: Path) -> tuple[float, float]:
    global _timed_call
    warnings.simplefilter("ignore")
    workload, data = all_workloads()[workload_name], joblib.load(data_file)
    _timed_call = workload.contenders[contender](*data)
    began = time.perf_counter()
    answer = _timed_call()
    return time.perf_counter() - began, float(workload.loss(answer, *data))


def time_once() -> float:
    began = time.perf_counter()
    _timed_call()
    return time.perf_counter() - began


def race(workload: Workload, names: list[str], rounds: int) -> dict[str, Entry]:
    entries = {}
    with ExitStack() as stack:
        data_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data"
        joblib.dump(workload.load(), data_file)
        for name in names:
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            entry = entries[name] = Entry(process)
            try:
                entry.seconds, entry.loss = process.submit(warm_up, workload.name, name, data_file).result()
            except Exception as error:
                if name == "fastml":
                    raise
                entry.failure = "missing" if isinstance(error, ImportError) else f"failed: {error}"
        for turn in range(rounds):
            for name, entry in entries.items():
                if not entry.failure and (turn == 0 or name == "fastml" or entry.seconds < LONG_RUN_SECONDS):
                    time.sleep(SETTLING_SECONDS)
                    entry.seconds = min(entry.seconds, entry.process.submit(time_once).result())
    return entries


def report(workload: Workload, entries: dict[str, Entry]) -> None:
    best = min(entry.loss for entry in entries.values() if not math.isnan(entry.loss))
    good = {name for name, entry in entries.items() if workload.is_good(entry.loss, best)}
    ours = entries["fastml"].seconds
    print(f"\n{workload.name}")
    for name, entry in sorted(entries.items(), key=lambda item: item[1].seconds):
        figures = f"{entry.seconds:8.4f} s {entry.seconds / ours:7.1f}x   loss {entry.loss:.9g}"
        print(f"  {name:30}{entry.failure or figures + ('' if name in good else '  (a worse answer)')}")
    if rivals := good - {"fastml"}:
        fastest = min(rivals, key=lambda name: entries[name].seconds)
        ratio = entries[fastest].seconds / ours
        verdict = "met" if ratio >= workload.target and "fastml" in good else "MISSED"
        print(f"  => {ratio:.1f}x {fastest}; target {workload.target:g}x {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for workload names")
    parser.add_argument("--against", nargs="*", help="race only these peers")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for workload in all_workloads().values():
        if re.search(options.pattern, workload.name):
            peers = workload.contenders if options.against is None else options.against
            names = [name for name in workload.contenders if name == "fastml" or name in peers]
            report(workload, race(workload, names, options.rounds))


if __name__ == "__main__":
    main()
