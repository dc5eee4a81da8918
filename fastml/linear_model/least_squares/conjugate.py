"""The method of conjugate gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, dnrm2, dscal

from fastml.backends.memory import scratch

PATIENCE = 500  # steps in which the residual should shrink tenfold
MOST_REMEMBERED_CELLS = 1 << 28
MOST_REMEMBERING_WORK = 1 << 37  # residuals² × their length: about a minute


class System(NamedTuple):
    """A symmetric matrix with no negative eigenvalue."""

    times: Callable[[np.ndarray], np.ndarray]
    preconditioner: np.ndarray | float  # roughly the inverse of its diagonal
    scales: np.ndarray | float = 1  # in which residuals are measured


class _Memory:
    """Keeps each residual orthogonal to those before it, as exact arithmetic would.

    A huge eigenvalue then costs one step. Otherwise rounding brings it back again and again.
    """

    def __init__(self, system: System, used: np.ndarray, most: int) -> None:
        """`used` marks the unknowns that steps move; a hashed table leaves most columns empty."""
        self.used, self.count, size = np.flatnonzero(used), 0, int(used.sum())
        self.roots = np.sqrt(np.broadcast_to(system.preconditioner, used.shape)[used])
        most = min(most, size + 1, MOST_REMEMBERED_CELLS // size, math.isqrt(MOST_REMEMBERING_WORK // size))
        self.basis = scratch((most, size), np.float64)

    def purify(self, residual: np.ndarray) -> None:
        known, even = self.basis[: self.count], residual[self.used] * self.roots
        for _ in range(2):  # the second time removes the first's rounding
            even -= known @ even @ known
        self.basis[self.count], self.count = even / dnrm2(even), self.count + 1
        residual[self.used] = even / self.roots


def conjugate_gradients(
    system: System, right: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, int]:
    """Solve until the residual has shrunk by `tol`. Also counts the steps; `max_iter` of them is failure."""
    goal = tol * dnrm2(right * system.scales)
    solution, steps, is_solved = _iterate(system, right, goal, max_iter, PATIENCE)
    if is_solved or steps == max_iter:
        return solution, steps

    # Purifying discards a little of the residual, so each round starts from the true one.
    residual, last_size = right - system.times(solution), np.inf
    while steps < max_iter and goal < (size := dnrm2(residual * system.scales)) < last_size / 2:
        memory = _Memory(system, (solution != 0) | (residual != 0), max_iter - steps)
        change, more, is_solved = _iterate(system, residual, goal, len(memory.basis), memory=memory)
        solution, steps, last_size = solution + change, steps + more, size if is_solved else 0
        residual = right - system.times(solution)
    change, more, _ = _iterate(system, residual, goal, max_iter - steps)
    return solution + change, steps + more


def _iterate(
    system: System,
    right: np.ndarray,
    goal: float,
    max_iter: int,
    patience: float = np.inf,
    memory: _Memory | None = None,
) -> tuple[np.ndarray, int, bool]:
    """The solution so far, the steps taken, and whether they met the goal."""
    solution, direction, residual = np.zeros(len(right)), np.zeros(len(right)), right.copy()
    last_length = milestone = deadline = np.inf
    for steps in range(max_iter):
        if memory:
            memory.purify(residual)
        if (size := dnrm2(residual * system.scales)) < milestone:
            milestone, deadline = size / 10, steps + patience
        if size <= goal or steps >= deadline:
            return solution, steps, size <= goal
        length = residual @ (steered := system.preconditioner * residual)
        direction, last_length = daxpy(steered, dscal(length / last_length, direction)), length
        bent = system.times(direction)
        distance = length / (direction @ bent)
        if not np.isfinite(distance):
            return solution * np.nan, max_iter, False
        solution, residual = daxpy(direction, solution, a=distance), daxpy(bent, residual, a=-distance)
    return solution, max_iter, False
