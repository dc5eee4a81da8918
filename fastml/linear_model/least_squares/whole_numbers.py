"""Least squares from float64 sums where only columns of whole numbers are redundant, as one-hot blocks are.

Such columns' sums of products are exact, so elimination finds their relations without a pass to 30 digits.
"""

import numpy as np

from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model import passes
from fastml.linear_model.least_squares.normal_equations import (
    Solution,
    keeps_residuals,
    solve_exactly,
    solve_quickly,
)
from fastml.linear_model.least_squares.sums import EXACT_SUMS_NOISE, Sums
from fastml.linear_model.samples import GOLDEN_RATIO

MOST_EXACT_SUM = 2.0**44  # so that a sum of fractions still shows some


def solve_with_whole_relations(rows: AnyRows, sums: Sums) -> Solution | None:
    """None unless the rows bear out each relation, and the columns that remain are well conditioned."""
    gram, terms = sums.gram[0], slice(sums.n_terms)
    is_whole = (gram[0, terms] % 1 == 0) & (gram.diagonal()[terms] % 1 == 0)
    is_whole &= gram.diagonal()[terms] < MOST_EXACT_SUM
    if not (is_whole[0] and is_whole[1:].any()):
        return None
    solution = solve_exactly(sums, 0, passes.own_threads(rows))
    if not len(solution.null_space) or solution.null_space[:, ~is_whole].any():
        return None
    kept = sums.select(1 + np.flatnonzero(solution.triangle.diagonal()[1:]))
    quick = solve_quickly(kept, 0) if solution.rank else None
    is_sound = quick and keeps_residuals(kept, quick) and _vanish(rows, sums, solution.null_space)
    return solution if is_sound else None


def _vanish(rows: AnyRows, sums: Sums, relations: np.ndarray) -> bool:
    """Whether a blend of the relations is zero on all rows. The sums would hide a slight departure."""
    norms = (sums.norms() + sums.norms()[0] * abs(sums.shift))[: sums.n_terms]
    sizes = abs(relations) @ norms
    shares = (1 + np.arange(len(relations)) * GOLDEN_RATIO % 1) / np.where(sizes > 0, sizes, 1)
    loss = passes.squared_gradient(rows, (shares @ relations)[None], [None]).loss
    return bool(2 * loss <= len(relations) * EXACT_SUMS_NOISE**2)
