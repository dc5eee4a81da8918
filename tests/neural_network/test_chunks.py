"""Training on Dask collections, with and without a cluster, and on maps larger than memory."""

import os
import subprocess
import sys
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs

from fastml import MLPClassifier, MLPRegressor
from fastml.backends.chunks import ThisProcess
from fastml.backends.cluster import Cluster
from fastml.backends.memory import count_bytes
from fastml.neural_network import dealing, lessons, trainer
from fastml.neural_network.reading import read_source
from fastml.neural_network.request import Given
from fastml.neural_network.tasks import Numbers
from tests.chunking import OTHERWISE, chunked
from tests.neural_network.problems import fit, flat, problem


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(dealing, "LEAST_WINDOW_CELLS", 1)
    monkeypatch.setattr(trainer, "VISITS_PER_TRIP", 3)


def network(kind, **settings):
    family = MLPRegressor if kind in ("number", "numbers") else MLPClassifier
    return family(**{"hidden_layer_sizes": 9, "max_iter": 3, "random_state": 0, **settings})


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("classes", {"shuffle": False, "batch_size": 40, "dropout": 0.3, "class_weight": "balanced"}),
        ("labels", {"shuffle": False, "batch_size": 170}),
        ("numbers", {"solver": "sgd", "batch_size": 1000}),
        ("binary", {"solver": "lbfgs"}),
    ],
)
def test_takes_the_steps_taken_in_memory_where_order_is_fixed_or_moot(site, kind, settings, form, rng):
    X, y = problem(kind, 301)
    X, weights = form(X), rng.integers(0, 3, 301) * (np.arange(301) // 3 != 30)  # one chunk weighs nothing
    expected = fit(network(kind, **settings), X, y, weights)
    found = fit(clone(expected), chunked(X), chunked(y, OTHERWISE), chunked(weights, [1, 1]))
    assert_allclose(flat(found), flat(expected), rtol=0, atol=1e-12)
    assert_allclose(found.loss_, expected.loss_, rtol=1e-13)
    assert (found.n_iter_, found.t_) == (expected.n_iter_, expected.t_)


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array])
def test_each_window_gets_a_fair_share_of_every_chunk(form):
    numbers = np.arange(3000.0)
    X = chunked(form(np.c_[numbers, -numbers]), [1] * 10)
    source = read_source(Given(X, numbers, numbers + 1), "numbers", threads=2)
    windows = dealing.Dealer(source.course(Numbers(1, "identity"), X.dtype, None), 1, seed=0).deal_all().held
    assert len(windows) == 10
    assert_array_equal(np.sort(np.concatenate([window.targets[:, 0] for window in windows])), numbers)
    for features, targets, weights, _ in windows:
        assert_array_equal(features.values @ [1, 0], targets[:, 0])
        assert_array_equal(weights, targets[:, 0] + 1)
        assert_array_equal(np.bincount(targets[:, 0].astype(int) // 300), 30)


@pytest.mark.parametrize("epochs", [1, 2])
def test_chunks_that_outgrow_memory_give_the_same_bits(site, epochs, monkeypatch, rng):
    X, y = problem("classes", 300)
    weights = rng.integers(0, 3, 300) * (np.arange(300) % 50 == 0)  # so some windows weigh nothing
    train = partial(fit, network("classes", max_iter=epochs, batch_size=2), chunked(X, [1] * 9), y, weights)
    expected = flat(train())
    for kind in (Cluster, ThisProcess):
        monkeypatch.setattr(kind, "room", lambda site: 70 * 6 * dealing.ROOM_PER_CELL)
    assert_array_equal(flat(train()), expected)


def test_learns_a_class_a_chunk_as_well_as_shuffled_rows():
    X, y = make_blobs(6000, 8, centers=30, center_box=(-3, 3), shuffle=False, random_state=0)
    settings = {"hidden_layer_sizes": 30, "batch_size": 20, "learning_rate_init": 0.01, "max_iter": 2}
    wanted = [fit(MLPClassifier(random_state=seed, **settings), X, y).score(X, y) for seed in range(5)]
    chunks = da.from_array(X, (200, -1)), da.from_array(y, 200)
    found = [fit(MLPClassifier(random_state=seed, **settings), *chunks).score(X, y) for seed in range(5)]
    assert np.mean(found) > np.mean(wanted) - 2 * np.std(wanted)
    assert (
        fit(MLPClassifier(random_state=0, shuffle=False, **settings), *chunks).score(X, y) < min(found) - 0.2
    )


def test_a_frame_gives_the_same_bits_on_a_cluster_and_in_parts(cluster):
    X, y = problem("classes", 300)
    X, words = pd.DataFrame(X, columns=list("abcde")), pd.Series(np.array(["北", "s", "ö", "w"])[np.sort(y)])
    chunks, model = (chunked(X), chunked(words, OTHERWISE)), network("classes", dropout=0.2, batch_size=32)
    whole = fit(clone(model), *chunks)
    with dask.config.set(scheduler="threads"):
        for _ in range(3):
            model.partial_fit(*chunks, classes=words.unique())
    assert_array_equal(flat(model), flat(whole))
    assert model.loss_curve_ == whole.loss_curve_
    assert_array_equal(whole.classes_, ["s", "w", "ö", "北"])
    for method in (whole.predict, whole.predict_proba, whole.predict_log_proba):
        assert_array_equal(method(chunks[0]).compute(), method(X))
    assert whole.score(*chunks) == whole.score(X, words)


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_validates_on_chunks_as_in_memory(site, kind, rng):
    X, y = problem(kind, 300)
    given = {"X_val": X, "y_val": y, "sample_weight_val": rng.random(300)}
    expected = fit(network(kind, learning_rate_init=0.1), X, y, **given)
    found = fit(clone(expected), X, y, **{name: chunked(data) for name, data in given.items()})
    assert_allclose(found.validation_loss_curve_, expected.validation_loss_curve_, rtol=1e-13)
    assert_allclose(found.validation_scores_[-1], found.score(*given.values()), rtol=1e-12)


def test_stops_early_on_rows_held_out_of_every_chunk(site):
    X, y = problem("number", 600)
    model = network(
        "number", early_stopping=True, learning_rate_init=0.1, max_iter=99, n_iter_no_change=1, tol=0.01
    )
    model.fit(chunked(X), y)
    assert model.t_ == 540 * model.n_iter_
    assert min(model.best_validation_score_, model.predict(chunked(X)).compute() @ y / (y @ y)) > 0.9


def test_a_bad_cell_is_named_and_the_fit_is_kept(site):
    X, y = problem("classes", 300)
    model = fit(network("classes"), X, y)
    before, X[250, 3] = flat(model), np.nan
    with pytest.raises(ValueError, match="NaN, in column 3, row 250"):
        model.fit(chunked(X), chunked(y))
    assert_array_equal(flat(model), before)


def test_an_epoch_is_one_round_trip_that_brings_no_rows(cluster, monkeypatch):
    X, y = problem("number", 40_000)
    sizes, fetch = [], Cluster.fetch

    def weigh(site, held):
        sizes.append(count_bytes(values := fetch(site, held)))
        return values

    monkeypatch.setattr(Cluster, "fetch", weigh)
    monkeypatch.setattr(trainer, "VISITS_PER_TRIP", 64)
    fit(network("number", max_iter=5), chunked(X), chunked(y))
    assert len(sizes) == 3 + 5
    assert max(sizes) < X.nbytes / 200


def test_a_killed_worker_changes_no_bit(cluster, monkeypatch):
    X, y = problem("classes", 600)
    train = partial(fit, network("classes", batch_size=32), chunked(X), chunked(y))
    expected, fetch, trips = flat(train()), Cluster.fetch, iter(range(99))

    def fetch_after_a_death(site, held):
        if next(trips) == 4:
            holdings = cluster.has_what()
            busiest = max(holdings, key=lambda worker: len(holdings[worker]))
            os.kill(cluster.run(os.getpid)[busiest], 9)
        return fetch(site, held)

    monkeypatch.setattr(Cluster, "fetch", fetch_after_a_death)
    assert_array_equal(flat(train()), expected)
    assert next(trips) > 4
    cluster.wait_for_workers(2, timeout=60)


def test_ranges_of_rows_change_no_bit(monkeypatch, rng):
    X, y = problem("classes", 300)
    train = partial(fit, network("classes", class_weight={0: 2}), X, np.sort(y), rng.integers(0, 3, 300))
    expected = flat(train())
    monkeypatch.setattr(lessons, "ROWS_AT_ONCE", 70)
    assert_array_equal(flat(train()), expected)


CAPPED_FIT = """
import resource, sys, numpy as np, psutil
from fastml import MLPClassifier

X, y = (np.load(path, mmap_mode="r") for path in sys.argv[1:])
model = MLPClassifier(4, max_iter=1, early_stopping=True, class_weight="balanced", n_jobs=1, random_state=0)
model.fit(X[::1000], y[::1000])
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + X.nbytes // 4, -1))
sys.exit(model.fit(X, y).best_validation_score_ < 0.95)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize(("n_columns", "order"), [(4, "C"), (100, "F")])
def test_learns_a_sorted_map_four_times_the_memory_allowed(n_columns, order, tmp_path, rng):
    X = rng.standard_normal((2**27 // n_columns, n_columns), np.float32)
    y = 2 * np.arange(len(X)) // len(X)
    X[:, 0] += 6 * y - 3
    paths = tmp_path / "X.npy", tmp_path / "y.npy"
    np.save(paths[0], np.asarray(X, order=order))
    np.save(paths[1], y)
    subprocess.run([sys.executable, "-c", CAPPED_FIT, *paths], check=True)
