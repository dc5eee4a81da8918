"""Holds BLAS and LAPACK to one thread, since their results change with the thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the libraries are listed)
from threadpoolctl import OpenBLASController, ThreadpoolController


class _Holders:
    """The limit is process-wide, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.usual_threads: list[int] = []


_holders = cache(_Holders)
_libraries = cache(lambda: ThreadpoolController().select(user_api="blas").lib_controllers)
_holders()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.cache_clear)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    holders = _holders()
    with holders.lock:
        if holders.count == 0:
            holders.usual_threads = [library.num_threads for library in _libraries()]
            _set_threads([1] * len(holders.usual_threads))
        holders.count += 1
    try:
        yield
    finally:
        with holders.lock:
            holders.count -= 1
            if holders.count == 0:
                _set_threads(holders.usual_threads)


def _set_threads(counts: list[int]) -> None:
    """threadpoolctl heeds only the thread that set a limit, but the first and last holders may differ."""
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()
