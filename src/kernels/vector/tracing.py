"""`@formula`: a Python function over blocks that kernels can call.

It runs while the kernel compiles, on stand-ins for its arguments, and its instructions land in the caller.
So Python's own loops and conditions unroll, and it adds no compilation of its own.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, config
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype

from fastml.kernels.vector.bounds import fenced
from fastml.kernels.vector.values import INDEX, Array, Block, active_builder, builder, llvm_type, scalar

DRY_RUN = "dry_run"


class BlockType(types.Type):
    def __init__(self, element: np.dtype, lanes: int, rows: int, vectors: int) -> None:
        self.element, self.lanes, self.rows, self.vectors = element, lanes, rows, vectors
        super().__init__(f"Block({rows}x{vectors}x{lanes} {element})")


@register_model(BlockType)
class BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: BlockType) -> None:
        vector = llvm_type(kind.element, kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(vector, kind.rows * kind.vectors))


def _stand_in(context: Any, kind: Any, value: Any) -> Any:
    """What a formula sees of a numba value. Constants, dtypes, formulas and None come as themselves."""
    if isinstance(kind, BlockType):
        outline = Block(kind.element, kind.lanes, [[None] * kind.vectors] * kind.rows)
        return outline.with_parts(cgutils.unpack_tuple(builder(), value))
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.Number | types.Boolean):
        return scalar(as_dtype(kind), value)
    if isinstance(kind, types.Array):
        dtype, fields = as_dtype(kind.dtype), context.make_array(kind)(context, builder(), value)
        shape: list[Any] = [scalar(INDEX, size) for size in cgutils.unpack_tuple(builder(), fields.shape)]
        strides: list[Any] = [scalar(INDEX, step) for step in cgutils.unpack_tuple(builder(), fields.strides)]
        if kind.layout != "A":  # a constant stride folds into the instructions
            strides[-1 if kind.layout == "C" else 0] = dtype.itemsize
        array = Array(dtype, fields.data, tuple(shape), tuple(strides))
        return fenced(context, array) if config.BOUNDSCHECK and builder().function.name != DRY_RUN else array
    if isinstance(kind, types.BaseTuple):
        values = cgutils.unpack_tuple(builder(), value, len(kind))
        members = [_stand_in(context, *member) for member in zip(kind, values, strict=True)]
        return kind.instance_class(*members) if isinstance(kind, types.BaseNamedTuple) else tuple(members)
    if isinstance(kind, types.DTypeSpec):
        return as_dtype(kind.dtype)
    if isinstance(kind, types.Function):
        return kind.typing_key
    if kind == types.none:
        return None
    raise TypeError(f"A formula cannot take {kind}.")


def _numba_value(context: Any, result: Any) -> tuple[Any, Any]:
    """The numba type and value of what a formula returned."""
    if result is None:
        return types.none, context.get_dummy_value()
    if isinstance(result, int):
        return types.int64, ir.IntType(64)(result)
    if isinstance(result, tuple):
        kinds, values = zip(*(_numba_value(context, member) for member in result), strict=True)
        kind = types.BaseTuple.from_types(kinds)
        return kind, context.make_tuple(builder(), kind, values)
    if not result.lanes:
        return from_dtype(result.dtype), result.only
    kind = BlockType(result.dtype, result.lanes, result.rows, result.vectors)
    return kind, cgutils.pack_array(builder(), result.parts)


def _trace(function: Callable, context: Any, target: Any, kinds: tuple, values: list) -> tuple[Any, Any]:
    token = active_builder.set(target)
    try:
        arguments = [_stand_in(context, *argument) for argument in zip(kinds, values, strict=True)]
        return _numba_value(context, function(*arguments))
    finally:
        active_builder.reset(token)


@cache
def _result_type(function: Callable, kinds: tuple) -> Any:
    """Found by a dry run, into a function that is thrown away, unless it is declared to be None."""
    if getattr(function, "__annotations__", {}).get("return", Any) is None:
        return types.none
    context = cpu_target.target_context
    parameters = [context.get_value_type(kind) for kind in kinds]
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), DRY_RUN)
    return _trace(function, context, ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args)[0]


def _register(name: Callable, function: Callable, patterns: list[tuple], needs_block: bool) -> None:
    class Typing(AbstractTemplate):
        key = name
        prefer_literal = True

        def generic(self, kinds: tuple, keywords: dict) -> Any:
            if keywords or (needs_block and not any(isinstance(kind, BlockType) for kind in kinds)):
                return None
            return _result_type(function, kinds)(*kinds)

    def lower(context: Any, target: Any, signature: Any, values: list) -> Any:
        return _trace(function, context, target, signature.args, values)[1]

    infer_global(name, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(name, *pattern)(lower)


def formula(function: Callable) -> Callable:
    """Let kernels call `function`, with positional arguments. Other formulas call it as plain Python."""
    _register(function, function, [(types.VarArg(types.Any),)], needs_block=False)
    return function


def _teach_operators() -> None:
    pairs: list[tuple] = [(BlockType, BlockType), (BlockType, types.Any), (types.Any, BlockType)]
    for name in ["add", "sub", "mul", "truediv", "and", "or", "xor", "lshift", "rshift"]:
        plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
        _register(plain, plain, pairs, needs_block=True)
        _register(in_place, plain, pairs, needs_block=True)
    for comparison in [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]:
        _register(comparison, comparison, pairs, needs_block=True)
    for unary in [operator.neg, operator.invert, abs]:
        _register(unary, unary, [(BlockType,)], needs_block=True)  # type: ignore[arg-type]


_teach_operators()
