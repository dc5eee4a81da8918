"""Random numbers as hashes of counters, so that they depend on no thread and leave no state to save."""

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.vector import Block, formula

GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ / φ


def scramble(counter: Block) -> Block:
    """A 32-bit hash, with the multipliers that Wellons found for least bias."""
    x = counter.astype(np.uint32)
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def _mix(x: Block) -> Block:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@formula
def _draw_below(limit: Block, key: Block) -> Block:
    """Output number `limit` of the SplitMix64 stream `key`, scaled to [0, limit)."""
    x = _mix(_mix(key.astype(np.uint64)) + limit.astype(np.uint64) * GOLDEN)
    return ((x >> 12).astype(np.int64) * 2.0**-52 * limit).astype(np.int64)


@kernel
def shuffle(items: np.ndarray, key: int) -> None:
    """Fisher and Yates's shuffle, in place."""
    for last in range(1, items.shape[0]):
        other = _draw_below(last + 1, key)
        items[last], items[other] = items[other], items[last]
