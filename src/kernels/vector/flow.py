"""Run-time loops and conditions inside a formula."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fastml.kernels.vector.values import BOOL, INDEX, Block, builder, spread


def span(start: Any, stop: Any, step: Any = 1) -> Iterator[Block]:
    """A run-time `range`. The `for` body is traced once, so it carries nothing over but what it stores."""
    first, before = spread(start, INDEX, 0), builder().block
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)

    builder().position_at_end(test)
    index = _merging(first)
    _arrive(index, first, before)
    builder().cbranch((index < stop).only, body, after)

    builder().position_at_end(body)
    yield index
    _arrive(index, index + step, builder().block)
    builder().branch(test).set_metadata("llvm.loop", _as_written())
    builder().position_at_end(after)


def repeat(count: Any, step: Callable[[Block, Block], Block], state: Block) -> Block:
    """`for k in range(count): state = step(k, state)`, returning the last state."""
    slots = [
        cgutils.alloca_once(builder(), part.type) for part in state.parts
    ]  # LLVM keeps these in registers

    def save(block: Block) -> None:
        for part, slot in zip(block.parts, slots, strict=True):
            builder().store(part, slot)

    def saved() -> Block:
        return state.with_parts([builder().load(slot) for slot in slots])

    save(state)
    for k in span(0, count):
        save(step(k, saved()))
    return saved()


def when(condition: Any) -> AbstractContextManager:
    """A run-time `if`, as a `with` block. Values made inside it are not for use after it."""
    return builder().if_then(spread(condition, BOOL, 0).only)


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


def _merging(like: Block) -> Block:
    return like.with_parts([builder().phi(part.type) for part in like.parts])


def _arrive(merged: Block, value: Block, source: Any) -> None:
    for phi, part in zip(merged.parts, value.parts, strict=True):
        phi.add_incoming(part, source)


def _as_written() -> Any:
    """Stops LLVM unrolling a loop: the body is wide already, and would run out of address registers."""
    module = builder().module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    return loop
