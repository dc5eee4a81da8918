from collections import Counter

import pytest

from fastml.backends.pacing import Pacer


def steps_by_size(pacer, seconds_per_step, n_steps):
    taken = Counter()
    while taken.total() < n_steps:
        size, steps = pacer.size, min(pacer.steps_left, 7)
        pacer.record(steps, steps * seconds_per_step[size])
        taken[size] += steps
    return taken


@pytest.mark.parametrize("first", range(4))
def test_finds_the_fastest_size_and_follows_a_change(first):
    pacer = Pacer([1, 2, 4, 8], first, trial_steps=10)
    assert steps_by_size(pacer, {1: 4, 2: 3, 4: 2, 8: 5}, 50_000)[4] > 48_000
    assert steps_by_size(pacer, {1: 1, 2: 3, 4: 5, 8: 9}, 50_000)[1] > 47_000


def test_a_single_size_is_kept():
    assert list(steps_by_size(Pacer([3], 0, 10), {3: 1}, 1000)) == [3]
