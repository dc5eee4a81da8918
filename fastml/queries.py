"""Lets a fitted model answer for a Dask collection."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from fastml.inputs import is_chunked

Method = TypeVar("Method", bound=Callable)


def lazy_on_chunks(method: Method) -> Method:
    """For a method that answers row by row: given a Dask collection, it returns lazy Dask arrays."""

    @wraps(method)
    def answer(self: Any, X: Any, *options: Any, **named: Any) -> Any:
        if type(X) is np.ndarray or not is_chunked(X):
            return method(self, X, *options, **named)
        from fastml.backends.lazy import answer_lazily

        # The copy keeps these answers from a later fit.
        return answer_lazily(partial(_call, copy(self), method.__name__, options, named), X)

    return cast(Method, answer)


def _call(model: Any, name: str, options: tuple, named: dict, X: Any) -> Any:
    return getattr(model, name)(X, *options, **named)
