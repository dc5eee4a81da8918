"""Moving blocks between arrays and registers, converting the dtype on the way.

`index` is the position of the block's first element. The array's last axis must be adjacent in memory;
the block's rows run down the axis before it. Only the `clipped` forms may reach past the array's end.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from llvmlite import ir

from fastml.kernels.vector.arithmetic import columns, minimum, where, width
from fastml.kernels.vector.flow import branch
from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import (
    INDEX,
    Array,
    Block,
    builder,
    call,
    llvm_type,
    scalar,
    spread,
    stack,
    suffix,
)


def _positions(index: Any) -> tuple:
    return index if isinstance(index, tuple) else (index,)


def _addresses(like: Block, array: Array, index: Any) -> Iterator[Any]:
    *outer, column = _positions(index)
    kind = llvm_type(array.dtype, like.lanes)
    for r in range(like.rows):
        line = array[(*outer[:-1], outer[-1] + r)] if outer else array
        adjacent = replace(line, strides=(array.dtype.itemsize,))
        yield from (adjacent.address(column + v * like.lanes, kind) for v in range(like.vectors))


def _whole(like: Block, array: Array, index: Any) -> Iterator[Any]:
    return (array.checked(address, like.lanes) for address in _addresses(like, array, index))


def _masked(like: Block, array: Array, index: Any) -> Iterator[tuple[Any, Any]]:
    """Each vector's address, and the mask of its lanes that fall within the array."""
    for address, mask in zip(_addresses(like, array, index), _inside(like, array, index).parts, strict=True):
        if array.fence is not None:
            bits = builder().bitcast(mask, ir.IntType(like.lanes))
            array.checked(address, scalar(INDEX, builder().zext(builder().ctpop(bits), llvm_type(INDEX))))
        yield address, mask


def _fits(like: Block, array: Array, index: Any) -> Block:
    *outer, column = _positions(index)
    across = array.shape[-1] >= column + width(like)
    return across & (array.shape[-2] >= outer[-1] + like.rows) if outer else across


def _inside(like: Block, array: Array, index: Any) -> Block:
    """The mask of the block's lanes that fall within the array."""
    *outer, column = _positions(index)
    room = minimum(array.shape[-1] - column, width(like))
    rooms = [where(array.shape[-2] > outer[-1] + r, room, 0) if outer else room for r in range(like.rows)]
    return stack([columns(like) < row_room for row_room in rooms])


@formula
def load(like: Block, array: Array, index: Any) -> Block:
    """A block with the shape and dtype of `like`."""
    parts = [builder().load(address, align=1) for address in _whole(like, array, index)]
    return replace(like.with_parts(parts), dtype=array.dtype).astype(like.dtype)


@formula
def store(array: Array, index: Any, block: Block) -> None:
    for address, part in zip(_whole(block, array, index), block.astype(array.dtype).parts, strict=True):
        builder().store(part, address, align=1)


@formula
def load_clipped(like: Block, array: Array, index: Any) -> Block:
    """Like `load`, with zeros for whatever lies beyond the last row or column."""

    def masked() -> Block:
        zero = spread(0, array.dtype, like.lanes).only
        name = f"llvm.masked.load.{suffix(zero.type)}.p0"
        places = _masked(like, array, index)
        parts = [call(name, zero.type, address, ir.IntType(32)(1), mask, zero) for address, mask in places]
        return replace(like.with_parts(parts), dtype=array.dtype).astype(like.dtype)

    return branch(_fits(like, array, index), lambda: load(like, array, index), masked)


@formula
def store_clipped(array: Array, index: Any, block: Block) -> None:
    """Like `store`, dropping whatever lies beyond the last row or column."""

    def masked() -> None:
        parts = block.astype(array.dtype).parts
        name = f"llvm.masked.store.{suffix(parts[0].type)}.p0"
        for part, (address, mask) in zip(parts, _masked(block, array, index), strict=True):
            call(name, ir.VoidType(), part, address, ir.IntType(32)(1), mask)

    branch(_fits(block, array, index), lambda: store(array, index, block), masked)


@formula
def load_row(like: Block, array: Array, index: Any) -> Block:
    """One row as wide as `like`."""
    return load(next(like.each_row()), array, index)


@formula
def load_column(like: Block, array: Array, row: Any) -> Block:
    """For each row of `like`, a vector filled with `array[row + r]`; past the end, its last element."""
    last = array.shape[0] - 1
    return stack([spread(array[minimum(row + r, last)], like.dtype, like.lanes) for r in range(like.rows)])


@formula
def prefetch(array: Array, index: Any, to_write: bool = False) -> None:
    """Ask for an element's cache line. The index may lie outside the array."""
    access, keep_close, is_data = (ir.IntType(32)(flag) for flag in (int(to_write), 3, 1))
    address = array.address(index, ir.IntType(8))
    call("llvm.prefetch.p0", ir.VoidType(), address, access, keep_close, is_data)
