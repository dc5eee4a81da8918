"""Vector widths and tile shapes by processor. FASTML_PROCESSOR forces a narrower row of the table."""

import os
from typing import NamedTuple

from numba.core import codegen, config


class Processor(NamedTuple):
    """A tile's sums, one row of its right operand and one splat must fit the registers together."""

    needs: frozenset[str]
    vector_bytes: int
    tile_rows: int
    tile_vectors: int


PROCESSORS = {
    "avx512": Processor(frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"}), 64, 6, 4),
    "avx2": Processor(frozenset({"avx2", "fma"}), 32, 6, 2),
    "neon": Processor(frozenset({"neon"}), 16, 6, 4),
    "baseline": Processor(frozenset(), 16, 4, 2),
}

_listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

NAME = os.environ.get("FASTML_PROCESSOR") or next(
    name for name, processor in PROCESSORS.items() if processor.needs <= FEATURES
)
if NAME not in PROCESSORS:
    raise ValueError(f"FASTML_PROCESSOR must be one of {', '.join(PROCESSORS)}. Got {NAME!r} instead.")

_, VECTOR_BYTES, TILE_ROWS, TILE_VECTORS = PROCESSORS[NAME]
