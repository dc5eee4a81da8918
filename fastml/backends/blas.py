"""Holds BLAS and LAPACK to one thread, since their results change with the thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController


class _Holders:
    """The limit is process-wide, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.limit = ExitStack()


_holders = cache(_Holders)
_libraries = cache(lambda: ThreadpoolController().select(user_api="blas"))
_holders()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.cache_clear)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    holders = _holders()
    with holders.lock:
        if holders.count == 0:
            holders.limit.enter_context(_libraries().limit(limits=1))
        holders.count += 1
    try:
        yield
    finally:
        with holders.lock:
            holders.count -= 1
            if holders.count == 0:
                holders.limit.close()
