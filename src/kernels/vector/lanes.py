"""Reading one lane of a block, moving all its lanes along by one, and counting those of a mask."""

import numpy as np
from numba.core import cgutils

from fastml.kernels.vector.memory import store
from fastml.kernels.vector.tracing import formula
from fastml.kernels.vector.values import Array, Block, builder, intrinsic, lanewise, shuffle


@formula
def lane(row: Block, position: Block) -> Block:
    """The value at a run-time position across a one-row block."""
    memory = cgutils.alloca_once(builder(), row.parts[0].type, row.vectors)
    values = Array(row.dtype, memory, (row.vectors * row.lanes,), (row.dtype.itemsize,))
    store(values, 0, row)
    return values[position]


@formula
def shift_in(before: Block, vector: Block) -> Block:
    """The last lane of `before`, then all but the last lane of `vector`."""
    picks = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return lanewise(lambda first, second: shuffle(first, second, picks), before, vector)


@formula
def count_bits(word: Block) -> Block:
    return intrinsic("ctpop", word).astype(np.int64)
