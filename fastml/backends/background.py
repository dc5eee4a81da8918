"""Long calls into LAPACK that Ctrl-C need not wait for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def interruptibly(call: Callable[[], Result]) -> Result:
    """Wait for a call that releases the GIL. After Ctrl-C it runs on unheeded, and delays no exit."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="fastml-lapack", daemon=True).start()
    return outcome.result()
