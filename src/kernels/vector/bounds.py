"""Extends NUMBA_BOUNDSCHECK=1 to formulas."""

from dataclasses import replace
from typing import Any

from fastml.kernels.vector.values import INDEX, Array, Block, builder, intrinsic, llvm_type, scalar, spread


def fenced(context: Any, array: Array) -> Array:
    """The array, such that reaching outside its memory through any view of it raises IndexError."""
    low = _number(array.start)
    high, n_elements = low + array.dtype.itemsize, 1
    for size, stride in zip(array.shape, array.strides, strict=True):
        reach = (size - 1) * stride
        low, high = low + intrinsic("smin", reach, 0), high + intrinsic("smax", reach, 0)
        n_elements *= size

    def fence(address: Any, n_bytes: Any) -> None:
        first, n_bytes = _number(address), spread(n_bytes, INDEX, 0)
        is_outside = (first < low) | (first + n_bytes > high) | (n_elements == 0)
        with builder().if_then((is_outside & (n_bytes > 0)).only, likely=False):
            context.call_conv.return_user_exc(builder(), IndexError, ("a formula's index is out of bounds",))

    return replace(array, fence=fence)


def _number(address: Any) -> Block:
    return scalar(INDEX, builder().ptrtoint(address, llvm_type(INDEX)))
