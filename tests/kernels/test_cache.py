import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastml.kernels import cache
from fastml.kernels.compiling import kernel


def corner(matrix):
    return matrix[-1, -1]


def compilations():
    """Of a fresh dispatcher, as a new process would make."""
    compiled = kernel(corner)
    assert compiled(np.eye(2)) == 1
    return sum(compiled.stats.cache_misses.values())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTML_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_second_load_compiles_nothing():
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("kept", [0, 10, -10])
def test_a_truncated_file_is_compiled_again(folder, kept):
    compilations()
    (stored,) = folder.glob("*/*")
    stored.write_bytes(stored.read_bytes()[:kept])
    assert [compilations(), compilations()] == [1, 0]


def test_runs_where_nothing_can_be_written(folder):
    folder.write_text("a file, where the folder should be")
    assert [compilations(), compilations()] == [1, 1]


def test_any_kernel_source_is_part_of_the_key(tmp_path, monkeypatch):
    sources = shutil.copytree(
        Path(cache.__file__).parent, tmp_path / "kernels", ignore=shutil.ignore_patterns("*.so")
    )
    monkeypatch.setattr(cache, "__file__", str(sources / "cache.py"))
    assert cache._build_key() == cache.BUILD_KEY
    with (sources / "vector" / "flow.py").open("a") as source:
        source.write("\n")
    assert cache._build_key() != cache.BUILD_KEY
    assert [compilations(), compilations()] == [1, 1]  # what this process compiles now belongs to neither


def test_read_only_and_sliced_arrays_need_no_more_compiling():
    compiled, matrix = kernel(corner), np.arange(12.0).reshape(3, 4)
    frozen = matrix.view()
    frozen.flags.writeable = False
    assert [compiled(form) for form in (matrix, frozen, matrix.T, frozen.T, frozen[:, :2])] == [
        11,
        11,
        11,
        11,
        9,
    ]
    assert len(compiled.signatures) == 2


def test_four_cold_starts_at_once():
    program = """
import sys, numpy as np
from fastml.kernels.tile import transpose_into
source, target = np.arange(6, dtype=sys.argv[1]).reshape(2, 3), np.empty((3, 2), sys.argv[1])
transpose_into(source, target)
sys.exit(int((target != source.T).any()))
"""
    for _ in ("cold", "warm"):
        runs = [subprocess.Popen([sys.executable, "-c", program, dtype], env=os.environ) for dtype in "fdfd"]
        assert [run.wait() for run in runs] == [0] * 4


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_once_and_only_of_real_compiling(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for expected in (is_terminal, 0):
        cache._say_compiling.cache_clear()
        compilations()
        assert capsys.readouterr().err.count("compiling") == expected
