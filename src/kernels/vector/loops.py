"""Run-time loops, inside a formula, whose body writes to memory and carries nothing."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from fastml.kernels.vector.values import INDEX, Block, builder, scalar, spread


def for_range(start: Any, stop: Any, step: int = 1) -> Callable[[Callable[[Block], None]], None]:
    """Decorates a loop's body, and runs it there and then for each index in `range(start, stop, step)`."""

    def run(body: Callable[[Block], None]) -> None:
        bounds = (spread(bound, INDEX, 0).only for bound in (start, stop, step))
        with cgutils.for_range_slice(builder(), *bounds) as (index, _):
            body(scalar(INDEX, index))

    return run
