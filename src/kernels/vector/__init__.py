"""The vector layer: the only code that speaks LLVM.

Kernels compute on blocks, small matrices held in registers, with ordinary operators and these functions.
"""

from fastml.kernels.vector.arithmetic import (
    add_rows,
    any_true,
    bits,
    columns,
    fma,
    full,
    height,
    highest,
    lowest,
    lowest_bit,
    maximum,
    minimum,
    quick_sqrt,
    row_totals,
    sqrt,
    square_zeros,
    total,
    transpose,
    where,
    width,
    zeros,
)
from fastml.kernels.vector.flow import branch, repeat, span, when
from fastml.kernels.vector.memory import (
    load,
    load_clipped,
    load_column,
    load_row,
    prefetch,
    store,
    store_clipped,
)
from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import Array, Block, stack
