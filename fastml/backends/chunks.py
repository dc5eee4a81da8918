"""One value for each chunk of a table, held where the chunk is: in this process, or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from fastml.backends.memory import Shelf, room
from fastml.backends.threads import fold, run_each, threads_set_to

Value = TypeVar("Value")
Result = TypeVar("Result")
Held: TypeAlias = Any  # a value, or a future of one: pass it to a task, or `fetch` it

MERGED_AT_ONCE = 16  # so neither a worker nor the client takes in more results than this


class Site(Protocol):
    """Where tasks run. A task may be run again after a fault, so it must leave its arguments unchanged.

    `calls` lists the arguments of each task in turn. Inside a task, `count_threads` gives its share.
    """

    def map(self, task: Callable[..., Any], calls: Sequence[tuple]) -> list[Held]:
        """Keep each result where it was made. On a cluster this does not wait, and errors come later."""

    def each(self, task: Callable[..., Result], calls: Sequence[tuple]) -> list[Result]:
        """Bring back the results, in one round trip; or raise the error of the first task that has one."""

    def total(self, task: Callable[..., Result], calls: Sequence[tuple], merge: Callable) -> Result:
        """Like `each`, with the results merged in a fixed order. `merge` may change its first argument."""

    def share(self, value: Any) -> Held:
        """Send a large value once, for many tasks to take as an argument."""

    def fetch(self, held: Sequence[Held]) -> list[Any]:
        """Bring held values to this process."""

    def count_slots(self) -> int:
        """How many tasks can run at once."""

    def room(self) -> float:
        """How many bytes of held values one process can read again without going to disk."""

    def places(self, held: Sequence[Held]) -> list[tuple[list[int], int]]:
        """For each process that holds any of these, their positions and its threads."""


@dataclass(frozen=True)
class ThisProcess:
    """Runs tasks at once, on the thread pool. What it keeps goes to disk when memory runs short."""

    threads: int

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf()

    def map(self, task: Callable[..., Any], calls: Sequence[tuple]) -> list[Held]:
        shelf = self.shelf
        return self.each(lambda *arguments: shelf.keep(task(*arguments), made_from=arguments), calls)

    def each(self, task: Callable[..., Result], calls: Sequence[tuple]) -> list[Result]:
        with threads_set_to(max(1, self.threads // max(1, len(calls)))):
            return run_each(lambda arguments: task(*arguments), calls, self.threads)

    def total(self, task: Callable[..., Result], calls: Sequence[tuple], merge: Callable) -> Result:
        with threads_set_to(max(1, self.threads // len(calls))):
            return fold(lambda arguments: task(*arguments), calls, merge, self.threads)

    def share(self, value: Any) -> Held:
        return value

    def fetch(self, held: Sequence[Held]) -> list[Any]:
        return list(held)

    def count_slots(self) -> int:
        return self.threads

    def room(self) -> float:
        return room(for_maps=True)

    def places(self, held: Sequence[Held]) -> list[tuple[list[int], int]]:
        return [(list(range(len(held))), self.threads)]


class InMemory(ThisProcess):
    """For a job that is known to fit, or that puts its own arrays on disk: no task looks at the room left."""

    def map(self, task: Callable[..., Any], calls: Sequence[tuple]) -> list[Held]:
        return self.each(task, calls)


@dataclass(frozen=True)
class Chunks(Generic[Value]):
    """A task takes a chunk's value, then its item from each of `others`: more `Chunks`, or plain lists."""

    site: Site
    held: list[Held] = field(repr=False)

    def __len__(self) -> int:
        return len(self.held)

    def __iter__(self) -> Iterator[Held]:
        return iter(self.held)

    def pick(self, positions: Sequence[int]) -> "Chunks[Value]":
        return Chunks(self.site, [self.held[position] for position in positions])

    def map(self, task: Callable[..., Result], *others: Any) -> "Chunks[Result]":
        return Chunks(self.site, self.site.map(task, self._calls(others)))

    def each(self, task: Callable[..., Result], *others: Any) -> list[Result]:
        return self.site.each(task, self._calls(others))

    def total(self, task: Callable[..., Result], merge: Callable, *others: Any) -> Result:
        return self.site.total(task, self._calls(others), merge)

    def join(self, task: Callable[..., Result], most: int = 1) -> "Chunks[Result]":
        """At most so many chunks, each `task(*values)` of a run of these."""
        count = min(most, len(self))
        edges = pairwise(len(self) * run // count for run in range(count + 1))
        return Chunks(self.site, self.site.map(task, [tuple(self.held[start:stop]) for start, stop in edges]))

    def _calls(self, others: tuple) -> list[tuple]:
        return list(zip(self.held, *others, strict=True))


def merge_down(parts: Sequence[Held], merge_each: Callable[[list[tuple]], Sequence[Held]]) -> tuple:
    """Merge runs of consecutive parts, stage by stage, until one task can take all that are left."""
    while len(parts) > MERGED_AT_ONCE:
        starts = range(0, len(parts), MERGED_AT_ONCE)
        parts = merge_each([tuple(parts[start : start + MERGED_AT_ONCE]) for start in starts])
    return tuple(parts)
