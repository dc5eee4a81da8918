"""Cholesky's method in float64, with an estimate of how far it can be trusted."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

MOST_AMPLIFICATION = 1e7  # of rounding errors, which then leave nine digits or more
MOST_INVERTED_SIZE = 200  # beyond this, the inverse is only probed
PROBES = 32
PROBE_MARGIN = 4  # so many probes understate a variance by more than this once in 100,000 times


class Cholesky(NamedTuple):
    upper: np.ndarray  # R, with RᵀR the matrix
    variances: np.ndarray  # the diagonal of the matrix's inverse, or an estimate from above
    condition: float  # after equilibration: the sum of the variance inflation factors

    def solve_transposed(self, right: np.ndarray) -> np.ndarray:
        """R⁻ᵀ·right."""
        return lapack.dtrtrs(self.upper.T, right, lower=True)[0]

    def solve(self, right: np.ndarray) -> np.ndarray:
        """R⁻¹·right."""
        return lapack.dtrtrs(self.upper.T, right, lower=True, trans=True)[0]


def factor(matrix: np.ndarray) -> Cholesky | None:
    """Overwrites the matrix. None where rounding errors would be amplified too much."""
    diagonal = matrix.diagonal().copy()
    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        return None
    if len(matrix) <= MOST_INVERTED_SIZE:
        roots = lapack.dtrtri(lower, lower=True)[0].T
    else:
        probes = np.random.default_rng(0).normal(0, np.sqrt(PROBE_MARGIN / PROBES), (PROBES, len(matrix)))
        roots = lapack.dtrtrs(lower, probes.T, lower=True, trans=True)[0]
    variances = np.einsum("ij,ij->i", roots, roots)
    condition = diagonal @ variances
    return Cholesky(lower.T, variances, condition) if condition <= MOST_AMPLIFICATION else None
