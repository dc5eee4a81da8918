import os
import signal
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastml.backends.opening import open_chunks
from fastml.backends.threads import count_threads
from fastml.inputs import read_features, read_target, read_weights
from tests.chunking import OTHERWISE, chunked


@pytest.fixture
def table(rng):
    return rng.standard_normal((200, 3)), np.repeat(list("dacb"), 50), rng.uniform(size=200)


def collect(rows):
    blocks = rows.each(lambda X, *alongside: (sparse.csr_array(X).toarray(), *alongside))
    return [None if parts[0] is None else np.concatenate(parts) for parts in zip(*blocks, strict=True)]


FORMS = {
    "arrays": lambda X, y, w: (chunked(X), chunked(y, OTHERWISE), chunked(w, [1] * 23)),
    "frames": lambda X, y, w: (chunked(pd.DataFrame(X)), chunked(pd.Series(y), OTHERWISE), chunked(w)),
    "sparse": lambda X, y, w: (chunked(sparse.csr_array(X)), chunked(y), w),
    "parts in memory": lambda X, y, w: (tuple(np.split(X, [3, 3, 90])), y, w),
    "divided rows": lambda X, y, w: (da.from_array(X, (70, 2)), list(y), pd.Series(w)),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_stay_together_however_they_are_cut(site, table, form):
    X, y, weights = table
    rows, targets = open_chunks(*FORMS[form](*table), 2, "labels")
    found_X, codes, found_weights = collect(rows)
    assert_array_equal(found_X, X)
    assert_array_equal(targets.classes[0][codes], y)
    assert_array_equal(found_weights, weights)
    assert_allclose(targets.class_totals[0], [weights[y == label].sum() for label in "abcd"])
    assert (rows.features.n_rows, rows.features.n_columns) == X.shape


@pytest.fixture
def ordered(rng):
    frame = pd.DataFrame({"x": np.arange(500.0), "key": rng.integers(40, size=500), "y": -np.arange(500.0)})
    return dd.from_pandas(frame, 7)


def test_arrays_may_be_reordered_and_rechunked_apart(cluster, rng):
    order, values = rng.permutation(100), np.arange(100.0)
    X = da.from_array(values[:, None], 25)[order].rechunk(10, method="p2p")
    X, y, _ = collect(open_chunks(X, -values[order], None, 2, "numbers").rows)
    assert_array_equal(X[:, 0], -y)


KEYS = dd.from_pandas(pd.DataFrame({"key": range(40), "other": 1.0}), 2)
REORDERINGS = {
    "merge": lambda frame: frame.merge(KEYS, on="key", broadcast=False),
    "broadcast": lambda frame: frame.merge(KEYS, on="key", broadcast=True),
    "sort": lambda frame: frame.sort_values("key"),
    "distinct": lambda frame: frame.drop_duplicates(subset=["x"]),
    "tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "stages": lambda frame: frame.shuffle("key", shuffle_method="tasks", max_branch=2),
}


@pytest.mark.parametrize("reorder", REORDERINGS.values(), ids=REORDERINGS)
def test_targets_from_another_run_of_a_shuffle_are_refused(site, ordered, reorder):
    frame = reorder(ordered)
    for X, y in [(frame[["x"]].values, frame["y"].values), (frame[["x"]], np.zeros(500))]:
        with pytest.raises(ValueError, match="X and y do not come from one run"):
            open_chunks(X, y, None, 2, "numbers")
    X, y, _ = collect(open_chunks(frame[["x"]], frame["y"], 1.0, 2, "numbers").rows)
    assert_array_equal(X[:, 0], -y)
    assert len(set(y)) == 500


@pytest.mark.parametrize("take", [lambda y: y.values, lambda y: y.compute()])
def test_a_persisted_shuffle_gives_its_targets_in_any_form(site, ordered, take):
    held = ordered.shuffle("key").persist()
    X, y, _ = collect(open_chunks(held[["x"]], take(held["y"]), None, 2, "numbers").rows)
    assert_array_equal(X[:, 0], -y)


def test_balanced_classes_weigh_the_same(table):
    X, y, weights = table
    rows, targets = open_chunks(chunked(X), y, weights, 2, "labels").weigh_classes("balanced")
    _, codes, found = collect(rows)
    assert_allclose([np.bincount(codes, found), targets.class_totals[0]], weights.sum() / 4)


def test_several_outputs_have_their_own_classes(table):
    Y = np.column_stack([np.arange(200) // 70, 9 - np.arange(200) // 150])
    rows, targets = open_chunks(chunked(table[0]), chunked(Y, OTHERWISE), 2.0, 2, "labels", several=True)
    _, codes, weights = collect(rows)
    assert_array_equal(np.column_stack([targets.classes[k][codes[:, k]] for k in (0, 1)]), Y)
    assert_array_equal(weights, 2)


def test_a_column_of_targets_is_flattened_with_a_warning(site, table):
    with pytest.warns(DataConversionWarning):
        rows, _ = open_chunks(chunked(table[0]), chunked(table[2][:, None]), None, 2, "numbers")
    assert_array_equal(collect(rows)[1], table[2])


def test_chunks_of_two_dtypes_are_read_as_the_wider(table):
    X = chunked(table[0]).map_blocks(lambda part: part.astype("f" if len(part) > 55 else "d"), dtype=float)
    rows, _ = open_chunks(X, None, None, 2, None)
    assert set(rows.each(lambda X, *_: X.dtype)) == {rows.features.dtype} == {np.dtype(float)}


@pytest.mark.parametrize(("spoilt", "value"), [(0, np.nan), (0, np.inf), (1, np.nan), (2, -1), (2, np.inf)])
def test_a_bad_value_gives_the_error_that_it_does_in_memory(site, table, spoilt, value):
    X, y, weights = arrays = [table[0], table[0][:, 0].copy(), table[2]]
    arrays[spoilt][[140, 199]] = value

    def check_in_memory():
        read_target(y, 200), read_weights(weights, 200), read_features(X).require_finite()

    with pytest.raises(ValueError, match=r"contains|Negative") as expected:
        check_in_memory()
    with pytest.raises(ValueError, match=r"contains|Negative") as found:
        open_chunks(*map(chunked, arrays), 2, "numbers").rows.features.require_finite()
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (chunked(X), chunked(y[1:]), None), "X has 200, y 199"),
        (lambda X, y: (chunked(X), y, y[1:]), "X has 200, sample_weight 199"),
        (lambda X, y: (chunked(X), None, None), "requires y"),
        (lambda X, y: (chunked(X), y, chunked(0 * y)), "non-zero weight"),
        (lambda X, y: (chunked(X[:0]), y[:0], None), "no rows"),
        (lambda X, y: (chunked(y), y, None), "Expected 2D array"),
        (lambda X, y: (chunked(pd.DataFrame({"a": y, "b": "word"})), y, None), "'b' of X is not numeric"),
    ],
)
def test_refusals(site, table, spoil, message):
    with pytest.raises(ValueError, match=message):
        open_chunks(*spoil(table[0], table[2]), 2, "numbers")


def test_the_error_is_the_first_in_the_table_and_not_in_time(site, table):
    def refuse(rows):
        time.sleep(0.2 * (rows.features.first_row == 0))
        raise ValueError(f"from row {rows.features.first_row}.")

    chunks = open_chunks(chunked(table[0]), None, None, 2, None).rows.chunks
    with pytest.raises(ValueError, match=r"from row 0\."):
        chunks.map(refuse).join(max).each(abs)


def test_many_results_merge_in_order(site, table):
    rows, _ = open_chunks(chunked(table[0], [1] * 40), None, None, 2, None)
    assert rows.total(lambda X, *_: X[:, 0].tolist(), merge=list.__iadd__) == table[0][:, 0].tolist()


def test_a_task_on_a_worker_takes_one_thread(cluster, table):
    rows, _ = open_chunks(chunked(table[0]), None, None, 2, None)
    found = rows.chunks.each(lambda _: (os.getpid(), count_threads(8)))
    assert all(pid != os.getpid() and threads == 1 for pid, threads in found)


def test_a_value_is_shared_and_chunks_are_joined(site, table):
    chunks = open_chunks(chunked(table[0]), None, None, 2, None).rows.chunks
    shared = chunks.site.share([1000])
    lengths = chunks.map(lambda rows, extra: rows.features.n_rows + extra[0], [shared] * len(chunks))
    assert lengths.pick([0, 3]).join(lambda *parts: parts).each(list) == [[1060, 1050]]
    assert lengths.pick([0, 3, 0]).join(lambda *parts: parts, 2).each(list) == [[1060], [1050, 1060]]


def test_a_killed_worker_costs_no_part_of_the_answer(cluster, table, tmp_path):
    def sum_or_die(X, *_):
        if len(X) == 88 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return X.sum(axis=0)

    rows, _ = open_chunks(chunked(table[0]), table[1], None, 2, "labels")
    assert_allclose(rows.total(sum_or_die), table[0].sum(axis=0))
    assert (tmp_path / "died").exists()
    cluster.wait_for_workers(2, timeout=60)


def test_an_interrupt_drops_the_tasks_that_wait_and_no_others(cluster, table, tmp_path):
    def dawdle(X, *_):
        (tmp_path / str(X[0, 0])).touch()
        while not (tmp_path / "interrupted").exists():
            time.sleep(0.01)
        return 0

    def interrupt_once_begun():
        while not any(tmp_path.iterdir()):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def count_ours(dask_scheduler):
        return sum("fastml-total" in key[0] for key in dask_scheduler.tasks)

    X = chunked(table[0], [1] * 40).persist()
    rows, _ = open_chunks(X, None, None, 2, None)
    threading.Thread(target=interrupt_once_begun).start()
    with pytest.raises(KeyboardInterrupt) as _keeps_the_futures_alive:
        rows.total(dawdle)
    for _ in range(3000):
        if not cluster.run_on_scheduler(count_ours):
            break
        time.sleep(0.01)
    (tmp_path / "interrupted").touch()
    assert_array_equal(X.compute(), table[0])
    assert len(list(tmp_path.iterdir())) < 10


def test_fits_that_fill_every_worker_still_get_their_own_tasks_run(cluster, table):
    def count_rows(X):
        return open_chunks(chunked(X), None, None, 2, None).rows.total(lambda X, *_: len(X))

    fits = [cluster.submit(count_rows, table[0], workers=worker, pure=False) for worker in cluster.nthreads()]
    assert [fit.result(timeout=60) for fit in fits] == [200, 200]
