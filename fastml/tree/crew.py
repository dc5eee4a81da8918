"""Kernel objects, one for each thread at work."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from fastml.backends.threads import run_each

Worker = TypeVar("Worker")


class Crew(Generic[Worker]):
    """Workers with scratch space of their own, hired as threads need them and lent to one at a time."""

    def __init__(self, hire: Callable[[int], Worker], threads: int) -> None:
        self.threads = threads
        self.hired: dict[int, Worker] = {}
        self._hire = hire
        self._idle = list(reversed(range(threads)))

    def do(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return `job(worker, *arguments)`."""
        number = self._idle.pop()
        try:
            if number not in self.hired:
                self.hired[number] = self._hire(number)
            return job(self.hired[number], *arguments)
        finally:
            self._idle.append(number)

    def do_each(self, job: Callable[..., Any], calls: list[tuple]) -> list:
        return run_each(lambda arguments: self.do(job, *arguments), calls, self.threads)
