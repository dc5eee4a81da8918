"""Run-time loops and conditions inside a formula."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from numba.core import cgutils

from fastml.kernels.vector.values import BOOL, INDEX, Block, builder, scalar, spread


def span(start: Any, stop: Any, step: Any = 1) -> Iterator[Block]:
    """A run-time `range`. The `for` body is traced once, so it carries nothing over but what it stores."""
    bounds = (spread(bound, INDEX, 0).only for bound in (start, stop, step))
    with cgutils.for_range_slice(builder(), *bounds) as (index, _):
        yield scalar(INDEX, index)


def when(condition: Any) -> AbstractContextManager:
    """A run-time `if`, as a `with` block. Values made inside it are not for use after it."""
    return builder().if_then(spread(condition, BOOL, 0).only)


def _merging(like: Block) -> Block:
    return like.with_parts([builder().phi(part.type) for part in like.parts])


def _arrive(merged: Block, value: Block, source: Any) -> None:
    for phi, part in zip(merged.parts, value.parts, strict=True):
        phi.add_incoming(part, source)


def repeat(count: Any, step: Callable[[Block, Block], Block], state: Block) -> Block:
    """`for k in range(count): state = step(k, state)`, returning the last state."""
    zero, before = spread(0, INDEX, 0), builder().block
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)

    builder().position_at_end(test)
    k, current = _merging(zero), _merging(state)
    _arrive(k, zero, before)
    _arrive(current, state, before)
    builder().cbranch((k < count).only, body, after)

    builder().position_at_end(body)
    following = step(k, current)
    _arrive(k, k + 1, builder().block)
    _arrive(current, following, builder().block)
    builder().branch(test)

    builder().position_at_end(after)
    return current


def branch(condition: Block, usually: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`usually() if condition else otherwise()`, where both give a block of one shape, or both None."""
    outcomes = []
    with builder().if_else(condition.only, likely=True) as arms:
        for arm, action in zip(arms, [usually, otherwise], strict=True):
            with arm:
                outcomes.append((action(), builder().block))
    if outcomes[0][0] is None:
        return None
    merged = _merging(outcomes[0][0])
    for value, source in outcomes:
        _arrive(merged, value, source)
    return merged
