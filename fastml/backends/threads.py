"""The process's one thread pool, for kernels that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

import joblib

from fastml import environment

Item = TypeVar("Item")
Result = TypeVar("Result")

_share: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def _usable_cores() -> int:
    return joblib.cpu_count()  # honours affinity and container quotas


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(_usable_cores(), 8), thread_name_prefix="fastml")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


@contextmanager
def threads_set_to(count: int) -> Iterator[None]:
    """Overrule `n_jobs` within a task that shares the cores with others."""
    token = _share.set(count)
    try:
        yield
    finally:
        _share.reset(token)


def count_threads(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: None and -1 are all that the process may use, -2 all but one."""
    if share := _share.get():
        return share
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores()
    limit = environment.OMP_NUM_THREADS.partition(",")[0]
    if limit.isdigit():
        cores = min(cores, int(limit))
    return max(1, cores + 1 + (n_jobs or -1))


def run_each(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return `[task(item) for item in items]`, computed on up to `threads` threads.

    Items start in order. The caller works too and never waits for a helper that has not started, so
    calls may nest and overlap. An error or Ctrl-C drops the items that have not begun, and the error
    raised is that of the first item to have one, as on one thread.
    """
    if min(threads, len(items)) <= 1:
        return [task(item) for item in items]

    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for position in waiting:
                results[position] = task(items[position])
        except Exception as error:
            errors[position] = error
        finally:
            list(waiting)  # leaves none for the others

    helpers = []
    try:
        with suppress(RuntimeError):  # once the main thread has ended, the pool takes no more work
            for _ in range(min(threads, len(items)) - 1):
                helpers.append(_pool().submit(copy_context().run, work))
        work()
    finally:
        list(waiting)
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    if errors:
        raise errors.pop(min(errors))
    return [results[position] for position in range(len(items))]


def fold(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Result, Result], Result],
    threads: int,
) -> Result:
    """Return `reduce(merge, map(task, items))`, with the tasks on threads and the merges in item order.

    A result is merged as soon as those before it have been, so few are held at once.
    """
    if len(items) == 1:
        return task(items[0])

    ready: dict[int, Result] = {}
    lock = threading.Lock()
    merged = 0  # ready[merged] is the total of items 0 to `merged`

    def run_and_merge(position: int) -> None:
        nonlocal merged
        result = task(items[position])
        with lock:
            ready[position] = result
            while merged in ready and merged + 1 in ready:
                ready[merged + 1] = merge(ready.pop(merged), ready[merged + 1])
                merged += 1

    run_each(run_and_merge, range(len(items)), threads)
    return ready[merged]
