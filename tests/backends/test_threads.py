import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from fastml import environment
from fastml.backends import threads
from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import MOST_BLOCK_CELLS, ROW_ALIGNMENT, Rows, split_rows
from fastml.backends.threads import count_threads, fold, run_each
from fastml.inputs import read_features


@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_results_and_merges_keep_item_order(n_threads):
    def task(item):
        time.sleep(0.002 * (item % 3 == 0))
        return [item]

    assert run_each(task, range(20), n_threads) == [[item] for item in range(20)]
    assert fold(task, range(20), list.__add__, n_threads) == list(range(20))


def test_tasks_really_overlap():
    meeting = threading.Barrier(3, timeout=20)
    assert sorted(run_each(lambda _: meeting.wait(), range(3), 3)) == [0, 1, 2]


def test_nested_calls_cannot_exhaust_the_pool():
    assert run_each(lambda n: sum(run_each(abs, range(n), 40)), range(40), 40) == [
        sum(range(n)) for n in range(40)
    ]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_drops_the_remaining_items(error):
    done = []

    def task(item):
        if item == 3:
            raise error
        time.sleep(0.001)
        done.append(item)

    with pytest.raises(error):
        run_each(task, range(5000), 2)
    assert len(done) < 1000


def test_the_first_items_error_is_raised_whichever_thread_meets_it():
    meeting, caller = threading.Barrier(2, timeout=20), threading.get_ident()

    def task(item):
        meeting.wait()
        if item >= 2:
            raise ValueError(f"item {item}")
        time.sleep(0.02 * (threading.get_ident() == caller))  # so a helper takes item 2, and the caller 3

    with pytest.raises(ValueError, match="item 2"):
        run_each(task, range(4), 2)


@pytest.mark.parametrize(
    ("n_jobs", "limit", "expected"),
    [
        (None, "", 8),
        (-1, "", 8),
        (-2, "", 7),
        (-20, "", 1),
        (3, "1", 3),
        (None, "2", 2),
        (None, "2,1", 2),
        (None, "99", 8),
    ],
)
def test_thread_count(n_jobs, limit, expected, monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)
    monkeypatch.setattr(environment, "OMP_NUM_THREADS", limit)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as starting a local Dask cluster does
    assert count_threads(n_jobs) == expected


def test_blas_is_held_until_the_last_holder_leaves():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert counts() == {1}
        assert counts() == {2}

        first = one_blas_thread()
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(first.__enter__).result()
            with one_blas_thread():
                elsewhere.submit(first.__exit__, None, None, None).result()
                assert counts() == {1}
            assert counts() == {2}


@given(st.integers(1, 10**7), st.integers(1, 1000), st.floats(0.1, 100))
def test_blocks_tile_the_rows_within_the_size_limit(n_rows, cells, effort):
    blocks = split_rows(n_rows, cells * effort, cells)
    assert [block.start for block in blocks] + [n_rows] == [0] + [block.stop for block in blocks]
    assert all(
        0 < block.stop - block.start <= 1.5 * MOST_BLOCK_CELLS / cells + ROW_ALIGNMENT for block in blocks
    )


def test_a_pass_gives_the_same_bits_on_any_threads(rng):
    X, y = rng.random((100_000, 20)), rng.random(100_000)

    def weighted_sum(block, weights, absent):
        assert absent is None
        return (block * weights[:, None]).sum(axis=0)

    totals = [Rows(read_features(X), (y, None), n_threads).total(weighted_sum) for n_threads in (1, 2, 3)]
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0], y @ X, rtol=1e-12)


def test_work_goes_on_after_the_main_thread_has_ended():
    program = """
import threading
from fastml.backends.threads import run_each
threading.Thread(target=lambda: threading.main_thread().join() or print(run_each(abs, [-1, -2], 2))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 2]\n"
