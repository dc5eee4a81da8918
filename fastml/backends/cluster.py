"""Runs tasks on the workers of a Dask cluster. One that is lost with its worker is run again by Dask."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar
from uuid import uuid4
from weakref import WeakSet

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from dask.utils import funcname
from distributed import Client, Future, rejoin, secede

from fastml.backends.blas import one_blas_thread
from fastml.backends.chunks import Held, merge_down
from fastml.backends.memory import count_bytes
from fastml.backends.threads import threads_set_to

Result = TypeVar("Result")

_configuring = threading.Lock()  # Dask's settings are the whole process's


@dataclass(frozen=True, eq=False)
class Parcel:
    """A value that Dask does not look inside, with the size by which Dask places and spills it."""

    value: Any
    n_bytes: int = 0
    refusal: ValueError | None = None  # travels in place of a value, so the table's first is the one raised

    def __sizeof__(self) -> int:
        return self.n_bytes


@dataclass(frozen=True, eq=False)
class Errand:
    """A task as a worker runs it: on one core, and treating floating-point errors as its sender does."""

    task: Callable[..., Any]
    float_errors: Any

    @classmethod
    def named(cls, task: Callable[..., Any]) -> tuple[str, "Errand"]:
        """Dask learns how long tasks take by the start of their names."""
        return f"fastml-{funcname(task).strip('<_>')}-{uuid4().hex}", cls(task, np.geterr())

    def __call__(self, *arguments: Any) -> Parcel:
        with threads_set_to(1), one_blas_thread(), np.errstate(**self.float_errors):
            try:
                result = self.task(*map(unwrap, arguments))
            except ValueError as error:
                return Parcel(None, refusal=error)
        return Parcel(result, count_bytes(result))


class _Unawaited(threading.local):
    """What a thread has submitted since it last fetched, and so what Ctrl-C cancels."""

    def __init__(self) -> None:
        self.futures: WeakSet[Future] = WeakSet()  # weak, or no step on the way could be released


class Cluster:
    """A `Site`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._unawaited = _Unawaited()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A model whose rows stay on a Dask cluster cannot be saved or pickled.")

    def evaluate(self, graph: dict, calls: list[tuple[Callable, Any]]) -> list[Held]:
        """Compute a collection's graph, and keep what each task makes of its key's value."""
        return self._submit(_plan(_read, [(task, TaskRef(key)) for task, key in calls]), graph)

    def map(self, task: Callable[..., Any], calls: Sequence[tuple]) -> list[Held]:
        return self._submit(_plan(task, calls))

    def each(self, task: Callable[..., Result], calls: Sequence[tuple]) -> list[Result]:
        return self._fetch_once(self.map(task, calls))

    def total(self, task: Callable[..., Result], calls: Sequence[tuple], merge: Callable) -> Result:
        beneath: dict = {}

        def merge_each(groups: list[tuple]) -> list[Task]:
            beneath.update((node.key, node) for group in groups for node in group)
            return _plan(partial(_merge, merge), groups)

        last = merge_down(_plan(task, calls), merge_each)
        return _merge(merge, *self._fetch_once(self._submit(last, beneath)))

    def share(self, value: Any) -> Held:
        return self.map(unwrap, [(value,)])[0]  # unlike a scattered value, this outlives its worker

    def fetch(self, held: Sequence[Held]) -> list[Any]:
        unawaited, self._unawaited.futures = self._unawaited.futures, WeakSet()
        try:
            with _thread_given_up():
                return [*map(unwrap, self.client.gather(list(held)))]
        except KeyboardInterrupt:
            _drop(unawaited)
            raise

    def count_slots(self) -> int:
        return sum(self.client.nthreads().values())

    def room(self) -> float:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return min((worker["memory_limit"] or math.inf for worker in workers), default=math.inf)

    def places(self, held: Sequence[Held]) -> list[tuple[list[int], int]]:
        holders, threads, found = self.client.who_has(list(held)), self.client.nthreads(), defaultdict(list)
        for position, future in enumerate(held):
            found[min(holders.get(future.key, ()), default=None)].append(position)
        return [(positions, threads.get(worker, 1)) for worker, positions in found.items()]

    def _fetch_once(self, futures: list[Future]) -> list[Any]:
        try:
            return self.fetch(futures)
        except Exception:
            _drop(futures)  # a traceback would keep them running
            raise

    def _submit(self, nodes: Sequence[Task], beneath: dict | None = None) -> list[Future]:
        graph = {**(beneath or {}), **{node.key: node for node in nodes}}
        with _any_size_of_graph():
            futures = self.client.get(graph, [node.key for node in nodes], sync=False)
        self._unawaited.futures.update(futures)
        return futures


def _drop(futures: Iterable[Future]) -> None:
    """Stop their tasks. `Client.cancel` would break the connection where a later task has no future."""
    for future in list(futures):
        future.release()


def _plan(task: Callable[..., Any], calls: Sequence[tuple]) -> list[Task]:
    name, errand = Errand.named(task)
    return [Task((name, n), errand, *map(_wrap, arguments)) for n, arguments in enumerate(calls)]


def _wrap(argument: Any) -> Any:
    return TaskRef(argument.key) if isinstance(argument, Future | Task | TaskRef) else Parcel(argument)


def unwrap(argument: Any) -> Any:
    if not isinstance(argument, Parcel):
        return argument
    if argument.refusal is not None:
        raise argument.refusal
    return argument.value


def _read(task: Callable, chunk: Any) -> Any:
    return task(chunk)


def _merge(merge: Callable, first: Result, *rest: Result) -> Result:
    return reduce(merge, rest, deepcopy(first)) if rest else first


@contextmanager
def _any_size_of_graph() -> Iterator[None]:
    """A model or a batch of queries may be large, and is in the graph on purpose."""
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
        yield


@contextmanager
def _thread_given_up() -> Iterator[None]:
    """A fit that is itself a worker's task must not hold the thread that its own tasks are waiting for."""
    with ExitStack() as stack:
        with suppress(ValueError, KeyError):  # this is no worker's thread, or it has been given up already
            secede()
            stack.callback(rejoin)
        yield
