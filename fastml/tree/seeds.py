"""The one number from which all of a tree's draws follow."""

import threading
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


class _Spare(threading.local):
    """Making a RandomState takes half as long as a small fit, and seeding one again a tenth of that."""

    def __init__(self) -> None:
        self.generator = np.random.RandomState()


_spare = _Spare()


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        _spare.generator.seed(int(random_state))
        random_state = _spare.generator
    return int(check_random_state(random_state).randint(2**31 - 1))
