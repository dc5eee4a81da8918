"""Stand-ins for run-time values. Arithmetic on them writes LLVM instructions."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)

active_builder: ContextVar[Any] = ContextVar("active_builder")
builder = active_builder.get


def llvm_type(dtype: np.dtype, lanes: int = 0) -> Any:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def call(name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic or a C function by its full name."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(cgutils.get_or_insert_function(builder().module, kind, name), arguments)


def suffix(kind: Any) -> str:
    """How LLVM spells a type in an intrinsic's name."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def shuffle(first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder().shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(list(picks)))


def _operator(for_floats: str, for_integers: str, for_unsigned: str = "") -> tuple[Callable, Callable]:
    """A binary operator and its reflection, from the builder's method names."""

    def apply(left: Any, right: Any) -> "Block":
        names = {"f": for_floats, "u": for_unsigned or for_integers}
        name = names.get(common_dtype([left, right]).kind, for_integers)
        return lanewise(getattr(builder(), name), left, right)

    return apply, lambda right, left: apply(left, right)


def _comparison(sign: str) -> Any:
    def apply(left: Any, right: Any) -> "Block":
        for_floats = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        name = {"f": for_floats, "i": "icmp_signed"}.get(common_dtype([left, right]).kind, "icmp_unsigned")
        return replace(lanewise(lambda a, b: getattr(builder(), name)(sign, a, b), left, right), dtype=BOOL)

    return apply


@dataclass(frozen=True, eq=False)
class Block:
    """A small matrix held in registers: `grid[r][v]` is vector v of row r. With no lanes, a scalar.

    Operators act lane by lane. A single row, a single vector or a scalar is repeated to fit.
    """

    dtype: np.dtype
    lanes: int
    grid: list[list[Any]]

    __array_ufunc__ = None  # so that NumPy's scalars defer to the reflected operators

    __add__, __radd__ = _operator("fadd", "add")
    __sub__, __rsub__ = _operator("fsub", "sub")
    __mul__, __rmul__ = _operator("fmul", "mul")
    __truediv__, __rtruediv__ = _operator("fdiv", "")
    __floordiv__, __rfloordiv__ = _operator("", "sdiv", "udiv")  # for numbers that are not negative
    __and__, __rand__ = _operator("", "and_")
    __or__, __ror__ = _operator("", "or_")
    __xor__, __rxor__ = _operator("", "xor")
    __lshift__, __rlshift__ = _operator("", "shl")
    __rshift__, __rrshift__ = _operator("", "ashr", "lshr")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __neg__(self) -> "Block":
        return lanewise(builder().fneg, self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Block":
        return self ^ (True if self.dtype == BOOL else -1)

    def __abs__(self) -> "Block":
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot test a run-time value with `if`; use `where` or `branch`.")

    @property
    def rows(self) -> int:
        return len(self.grid)

    @property
    def vectors(self) -> int:
        return len(self.grid[0])

    @property
    def parts(self) -> list[Any]:
        return [part for row in self.grid for part in row]

    @property
    def only(self) -> Any:
        (part,) = self.parts
        return part

    def with_parts(self, parts: Sequence[Any]) -> "Block":
        step = self.vectors
        return replace(self, grid=[list(parts[start : start + step]) for start in range(0, len(parts), step)])

    def each_row(self) -> Iterator["Block"]:
        return (replace(self, grid=[row]) for row in self.grid)

    def each_vector(self) -> Iterator["Block"]:
        """The block's columns of vectors, left to right."""
        return (replace(self, grid=[[row[v]] for row in self.grid]) for v in range(self.vectors))

    def astype(self, dtype: Any) -> "Block":
        """Convert each lane's value, keeping the number of lanes."""
        source, target = self.dtype, np.dtype(dtype)
        kind = llvm_type(target, self.lanes)
        if kind == llvm_type(source, self.lanes):
            return replace(self, dtype=target)
        wider = target.itemsize > source.itemsize or source == BOOL
        if source.kind == "f" and target.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif source.kind == "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = ("sext" if source.kind == "i" else "zext") if wider else "trunc"
        return replace(lanewise(lambda part: getattr(builder(), name)(part, kind), self), dtype=target)

    def view(self, dtype: Any) -> "Block":
        """The same bits as another dtype."""
        target = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // target.itemsize
        cast = lanewise(lambda part: builder().bitcast(part, llvm_type(target, lanes)), self)
        return Block(target, lanes, cast.grid)


def scalar(dtype: Any, value: Any) -> Block:
    return Block(np.dtype(dtype), 0, [[value]])


def stack(rows: Sequence[Block]) -> Block:
    return replace(rows[0], grid=[row for block in rows for row in block.grid])


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    """The first vector's dtype, so that a float64 scalar never widens float32 arithmetic."""
    blocks = [operand for operand in operands if isinstance(operand, Block)]
    if vectors := [block for block in blocks if block.lanes]:
        if any(vector.dtype != vectors[0].dtype for vector in vectors):
            raise TypeError("Vectors of different dtypes meet; convert one first.")
        return vectors[0].dtype
    return np.result_type(*(getattr(operand, "dtype", operand) for operand in operands))


def spread(operand: Any, dtype: np.dtype, lanes: int) -> Block:
    """A constant, scalar or block as a block of that dtype and lane count."""
    kind = llvm_type(dtype, lanes)
    if not isinstance(operand, Block):
        number = float(operand) if dtype.kind == "f" else int(operand)
        return Block(dtype, lanes, [[kind([number] * lanes if lanes else number)]])
    block = operand.astype(dtype)
    if block.lanes == lanes:
        return block

    def splat(part: Any) -> Any:
        first = builder().insert_element(kind(ir.Undefined), part, ir.IntType(32)(0))
        return shuffle(first, first, [0] * lanes)

    return Block(dtype, lanes, [[splat(part) for part in row] for row in block.grid])


def zip_parts(emit: Callable, blocks: Sequence[Block]) -> list[list[Any]]:
    """Apply `emit` to the matching vectors of the blocks, repeating single rows and columns."""
    rows, vectors = np.broadcast_shapes(*((block.rows, block.vectors) for block in blocks))
    return [
        [emit(*(block.grid[r % block.rows][v % block.vectors] for block in blocks)) for v in range(vectors)]
        for r in range(rows)
    ]


def lanewise(emit: Callable, *operands: Any) -> Block:
    dtype, lanes = common_dtype(operands), max(getattr(operand, "lanes", 0) for operand in operands)
    return Block(dtype, lanes, zip_parts(emit, [spread(operand, dtype, lanes) for operand in operands]))


def intrinsic(name: str, *operands: Any) -> Block:
    """Apply one of LLVM's portable lane-by-lane functions."""

    def emit(*parts: Any) -> Any:
        return call(f"llvm.{name}.{suffix(parts[0].type)}", parts[0].type, *parts)

    return lanewise(emit, *operands)


@dataclass(frozen=True, eq=False)
class Array:
    """A numba array. Indices and slices are neither clipped nor wrapped, and checked only by a `fence`."""

    dtype: np.dtype
    start: Any
    shape: tuple
    strides: tuple
    fence: Callable[[Any, Any], None] | None = None  # takes an address, and how many bytes there are used

    @property
    def T(self) -> "Array":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def address(self, index: Any, kind: Any) -> Any:
        positions = index if isinstance(index, tuple) else (index,)
        pointer = builder().bitcast(self.start, ir.IntType(8).as_pointer())
        for position, stride in zip(positions, self.strides[: len(positions)], strict=True):
            if isinstance(position, Block) or position:
                pointer = builder().gep(pointer, [(spread(position, INDEX, 0) * stride).only])
        return builder().bitcast(pointer, kind.as_pointer())

    def checked(self, address: Any, n_elements: Any = 1) -> Any:
        if self.fence is not None:
            self.fence(address, n_elements * self.dtype.itemsize)
        return address

    def __getitem__(self, index: Any) -> Any:
        keys = index if isinstance(index, tuple) else (index,)
        keys += (slice(None),) * (len(self.shape) - len(keys))
        firsts, shape, strides = [], [], []
        for key, size, stride in zip(keys, self.shape, self.strides, strict=True):
            if isinstance(key, slice):
                firsts.append(0 if key.start is None else key.start)
                shape.append((size if key.stop is None else key.stop) - firsts[-1])
                strides.append(stride)
            else:
                firsts.append(key)
        pointer = self.address(tuple(firsts), llvm_type(self.dtype))
        if shape:
            return replace(self, start=pointer, shape=tuple(shape), strides=tuple(strides))
        return scalar(self.dtype, builder().load(self.checked(pointer)))

    def __setitem__(self, index: Any, value: Any) -> None:
        address = self.checked(self.address(index, llvm_type(self.dtype)))
        builder().store(spread(value, self.dtype, 0).only, address)
