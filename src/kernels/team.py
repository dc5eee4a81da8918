"""Threads that go through numbered phases together, inside one kernel call.

Each phase has one share of work for each member. A member does its own, then any that nobody has begun,
so the team finishes even if only one of its threads ever gets a core.
"""

import numpy as np

from fastml.kernels.compiling import routine
from fastml.kernels.tile import aligned_zeros
from fastml.kernels.vector import Array, Block, branch, formula
from fastml.kernels.vector.machine import acquire, advance_from, pause, release, yield_core

BEGUN, FINISHED = 0, 1  # for each share, the number of phases in which it has been
SPINS_BEFORE_YIELDING = 500


def new_team(size: int) -> np.ndarray:
    return aligned_zeros((size, 16), np.int64)  # two cache lines a share, as they are fetched in pairs


@formula
def claim_share(team: Array, share: Block, phase: Block) -> Block:
    is_taken = acquire(team, (share, BEGUN)) > phase  # looking first leaves the line in its owner's cache
    return branch(is_taken, lambda: ~is_taken, lambda: advance_from(team, (share, BEGUN), phase))


@formula
def finish_share(team: Array, share: Block, phase: Block) -> None:
    release(team, (share, FINISHED), phase + 1)


@routine
def wait_for_phase(team: np.ndarray, phase: int) -> None:
    spins = 0
    for share in range(team.shape[0]):
        while acquire(team, (share, FINISHED)) <= phase:
            spins += 1
            if spins < SPINS_BEFORE_YIELDING:
                pause()
            else:
                yield_core()
