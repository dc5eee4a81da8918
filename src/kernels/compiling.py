"""The compile policy: `@kernel` for what Python calls, `@inline` and `@routine` for what kernels call.

Compiled code releases the GIL, follows IEEE arithmetic to the letter, and cannot allocate, which spares
it all reference counting. Callers pass in the buffers. Kernels are module-level functions, not closures.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from numba import njit, typeof, types
from numba.core.registry import CPUDispatcher

from fastml.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable)

POLICY = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _general_form(kind: Any) -> Any:
    """The type compiled for: read-only arrays count as writable, and Fortran order as strided."""
    if isinstance(kind, types.Array):
        return types.Array(kind.dtype, kind.ndim, "C" if kind.layout == "C" else "A")
    if isinstance(kind, types.BaseTuple):
        members = [_general_form(member) for member in kind]
        return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    return kind


class Kernel(CPUDispatcher):
    """Serves mapped, read-only and sliced arrays with the code it has, rather than compiling again."""

    def compile(self, signature: tuple) -> Any:
        general = tuple(map(_general_form, signature))
        entry_point = super().compile(general)
        if general != tuple(signature):
            self._insert([kind._code for kind in signature], entry_point, False)
        return entry_point


def kernel(function: Function) -> Function:
    dispatcher = Kernel(function, targetoptions={"nopython": True, **POLICY})
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def routine(function: Function) -> Function:
    """A step of a kernel, compiled once however many places call it."""
    return njit(function, no_cpython_wrapper=True, **POLICY)


def inline(function: Function) -> Function:
    """A step merged into each caller, so that the vectors it takes and returns stay in registers."""
    return njit(function, no_cpython_wrapper=True, forceinline=True, **POLICY)


def bind(function: Any, *arguments: Any) -> Callable[[], Any]:
    """A kernel's call on these very buffers, to repeat without the microseconds spent finding their types."""
    signature = tuple(_general_form(typeof(argument)) for argument in arguments)
    return partial(function.compile(signature), *arguments)
