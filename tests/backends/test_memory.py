import mmap
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal

from fastml.backends import memory


def is_mapped(array):
    return isinstance(memory._owner(memory._take_apart(array)[1][0]), mmap.mmap)


@pytest.fixture
def full_shelf(monkeypatch):
    shelf = memory.Shelf()
    monkeypatch.setattr(memory, "room", lambda: 0)
    return shelf


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_the_room_follows_the_limit_on_allocations():
    program = """
import numpy as np, psutil
from fastml.backends.memory import room, scratch
process = psutil.Process()
process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 50_000_000,) * 2)
assert 45e6 < room() < 51e6
array = scratch((100, 250_000), np.float64)
array[-1] = 1
assert array.sum() == 250_000 and room() > 45e6
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_values_stay_in_memory_while_there_is_room():
    value = np.arange(9999)
    assert memory.Shelf().keep(value) is value


def test_shelved_values_are_equal_and_mapped(full_shelf, rng):
    X = rng.standard_normal((2000, 3))
    frame = pd.DataFrame({"word": ["a", "b"] * 1000, "x": X[:, 0]})
    kept = full_shelf.keep({"C": X, "F": np.asfortranarray(X), "frame": frame})
    assert_array_equal([kept["C"], kept["F"]], [X, X])
    assert kept["F"].flags.f_contiguous
    assert kept["frame"].equals(frame)
    assert is_mapped(kept["C"])
    assert is_mapped(kept["F"])


def test_an_array_is_shelved_only_once(full_shelf):
    old = np.arange(9999)
    mapped = full_shelf.keep(old)
    kept = full_shelf.keep((old[1:], mapped[1:]), made_from=[old])
    assert np.shares_memory(kept[0], old)
    assert np.shares_memory(kept[1], mapped)


@pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")
def test_many_values_take_few_files_and_give_them_back(full_shelf):
    count_files = psutil.Process().num_fds
    before = count_files()
    kept = [full_shelf.keep(np.full(999, n)) for n in range(1000)]
    assert_array_equal(np.array(kept)[:, [0, -1]].T, [range(1000)] * 2)
    assert count_files() < before + 50
    del kept
    assert count_files() <= before
