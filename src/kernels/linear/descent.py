"""Batch gradient descent. θ is flat, and a *part* is some rows' summed loss followed by its slopes."""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.compiling import kernel
from fastml.kernels.linear.losses import add_gradient
from fastml.kernels.team import claim_share, finish_share, wait_for_phase


class Rule(NamedTuple):
    penalties: Any  # for each term
    shares: Any  # for each term: 1/m, or 0 to hold it still
    rate: float
    tol: float


class Crew(NamedTuple):
    """What the threads share within one call."""

    edges: Any  # of the blocks of rows
    parts: Any  # one for each block, with a vector to spare
    readers: Any  # a team with a share for each block
    stepper: Any  # a team with one share


@kernel
def take_step(rule: Rule, parts: np.ndarray, theta: np.ndarray, record: np.ndarray) -> None:
    """θ −= rate·shares·(slopes + penalties·θ). Records the summed objective and the steepest mean slope."""
    for block in range(1, len(parts)):
        for cell in range(1 + len(theta)):
            parts[0, cell] += parts[block, cell]
    objective, steepest = parts[0, 0], 0.0
    for term in range(len(theta)):
        pull = rule.penalties[term] * theta[term]
        objective += pull * theta[term] / 2
        slope = (parts[0, 1 + term] + pull) * rule.shares[term]
        theta[term] -= rule.rate * slope
        steepest = np.maximum(steepest, abs(slope))
    record[0], record[1] = objective, steepest


@kernel
def run_epochs(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rule: Rule,
    theta: np.ndarray,
    records: np.ndarray,
    crew: Crew,
    scores: np.ndarray,
    first_block: int,
) -> int:
    """For a model with one score, an epoch for each record or until `tol` is met. Returns how many.

    Each thread calls this, with scratch `scores` and a `first_block` of its own.
    """
    for epoch in range(len(records)):
        for turn in range(len(crew.parts)):
            block = (first_block + turn) % len(crew.parts)
            if claim_share(crew.readers, block, epoch):
                start, stop, part = crew.edges[block], crew.edges[block + 1], crew.parts[block]
                for cell in range(len(part)):
                    part[cell] = 0
                part[0], part[1] = add_gradient(
                    X[start:stop], y[start:stop], weights[start:stop], theta[1:], theta[0], scores, part[2:]
                )
                finish_share(crew.readers, block, epoch)
        wait_for_phase(crew.readers, epoch)
        if claim_share(crew.stepper, 0, epoch):
            take_step(rule, crew.parts, theta, records[epoch])
            finish_share(crew.stepper, 0, epoch)
        wait_for_phase(crew.stepper, epoch)
        if records[epoch, 1] < rule.tol:
            return epoch + 1
    return len(records)
