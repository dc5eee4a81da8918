import numpy as np
import pytest
from numba.core import config

from fastml.kernels.compiling import kernel
from fastml.kernels.tile import lane_count
from fastml.kernels.vector import formula, load, store_clipped, zeros


@formula
def copy_vector(source, target, place):
    view = source[1:]
    store_clipped(target, 0, load(zeros(source, 1, 1), view, place))


def copy_from(source, target, place):
    copy_vector(source, target, place)


def test_bounds_checks_reach_into_formulas(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTML_CACHE", str(tmp_path))
    monkeypatch.setattr(config, "BOUNDSCHECK", 1)
    copy, source, target = kernel(copy_from), np.arange(2.0 + lane_count(float)), np.zeros(1)
    for place in (-1, 1):
        copy(source, target, place)
        assert target == [place + 1]
    for place in (-2, 2):
        with pytest.raises(IndexError):
            copy(source, target, place)
