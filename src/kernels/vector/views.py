"""Choosing between two arrays at run time, so that the code which reads either is written out once."""

from dataclasses import replace
from functools import partial
from typing import Any

from fastml.kernels.vector.arithmetic import where
from fastml.kernels.vector.flow import branch
from fastml.kernels.vector.values import Array, Block, builder


def either_matrix(condition: Block, chosen: Array, otherwise: Array) -> Array:
    """Both have one shape and dtype, and adjacent columns."""

    def fence(*place: Any) -> None:
        branch(condition, *(partial(array.fence, *place) for array in (chosen, otherwise) if array.fence))

    start = builder().select(condition.only, chosen.start, otherwise.start)
    stride = where(condition, chosen.strides[0], otherwise.strides[0])
    return replace(chosen, start=start, strides=(stride, chosen.dtype.itemsize), fence=chosen.fence and fence)
