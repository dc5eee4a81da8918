"""Trees on Dask collections and memory maps."""

import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from fastml.tree.binned.crown import Levels
from tests.chunking import OTHERWISE, chunked
from tests.tree.plain import assert_same_splits, assert_same_tree, mixed_columns, noisy_target


def mixed_frame(rng, n_rows=2000):
    """Sorted by its label, so that most chunks lack some classes and some categories."""
    towns = rng.integers(0, 40, n_rows)
    frame = pd.DataFrame(
        {
            "size": rng.standard_normal(n_rows),
            "town": pd.Series([f"town {town}" for town in towns]).mask(rng.random(n_rows) < 0.1),
            "grade": pd.Categorical(
                rng.choice(["low", "mid", "high", None], n_rows), ["mid", "low", "high", "top"]
            ),
            "rooms": pd.Series(rng.integers(0, 9, n_rows), dtype="Int64").mask(rng.random(n_rows) < 0.1),
            "is_new": rng.random(n_rows) < 0.3,
        }
    )
    signal = frame["size"] + towns / 8 + (frame["grade"] == "mid") + rng.standard_normal(n_rows) / 2
    frame = frame.iloc[signal.argsort()].reset_index(drop=True)
    frame["note"] = pd.Series(["late"] * n_rows, dtype=object).where(frame.index > 0.9 * n_rows, None)
    return frame, pd.Series(np.repeat(["c", "a", "b", "d"], n_rows // 4))


@pytest.mark.parametrize(
    ("model", "n_outputs", "is_weighted"),
    [
        (DecisionTreeClassifier(), 1, False),
        (DecisionTreeClassifier(criterion="entropy", class_weight="balanced", min_samples_leaf=5), 2, True),
        (DecisionTreeRegressor(ccp_alpha=0.001), 2, False),
        (DecisionTreeRegressor(criterion="poisson", max_leaf_nodes=6), 1, True),
    ],
)
def test_arrays_give_the_tree_of_memory(rng, site, hand_over_at, model, n_outputs, is_weighted):
    X = mixed_columns(rng, 2000, 0.05)
    y = noisy_target(rng, X, model.criterion, 3, n_outputs)
    weights = rng.random(len(X)) * (np.arange(len(X)) > 650) if is_weighted else None
    model = clone(model).set_params(max_bins=32)
    expected = clone(model).fit(X, y, weights)
    hand_over_at(500)
    model.fit(chunked(X).rechunk({1: 4}), chunked(y, OTHERWISE), weights)
    assert_same_splits(model, expected)
    np.testing.assert_equal(getattr(model, "classes_", None), getattr(expected, "classes_", None))


@pytest.mark.parametrize(
    "options", [{}, {"categorical_split": "multiway", "categorical_features": [1, 2, 3, 5]}]
)
def test_frames_give_the_exact_tree(rng, site, hand_over_at, options):
    X, y = mixed_frame(rng)
    expected = DecisionTreeClassifier(**options).fit(X, y)
    hand_over_at(600)
    model = DecisionTreeClassifier(max_bins=len(X), **options).fit(chunked(X), chunked(y, OTHERWISE))
    assert_same_splits(model, expected)
    np.testing.assert_equal(model.categories_, expected.categories_)
    np.testing.assert_array_equal(model.feature_names_in_, X.columns)
    np.testing.assert_array_equal(model.predict(chunked(X)).compute(), expected.predict(X))


def test_bundles_change_no_bit(rng, site, monkeypatch, hand_over_at):
    X = mixed_columns(rng, 2000)
    X, y = chunked(X), chunked(noisy_target(rng, X, "squared_error"))
    hand_over_at(700)
    expected = DecisionTreeRegressor(max_bins=32).fit(X, y)
    in_turn = [([3, 0], 1), ([1], 1), ([2], 1)]
    for kind in ("chunks.ThisProcess", "cluster.Cluster"):
        monkeypatch.setattr(f"fastml.backends.{kind}.places", lambda *_: in_turn)
    assert_same_tree(clone(expected).fit(X, y), expected)


def test_parquet_files(rng, tmp_path):
    X, y = mixed_frame(rng)
    for number, rows in enumerate(np.array_split(np.arange(len(X)), 3)):
        X.assign(label=y).iloc[rows].to_parquet(tmp_path / f"{number}.parquet")
    table = dd.read_parquet(tmp_path)
    model = DecisionTreeClassifier(max_bins=16).fit(table.drop(columns="label"), table["label"])
    assert_same_splits(model, clone(model).fit(X, y))


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), DecisionTreeRegressor(), C45Classifier()])
def test_answers_are_lazy(rng, model):
    X = mixed_columns(rng, 300, 0.05)
    y = noisy_target(rng, X, "gini")
    model = clone(model).fit(X[::2], y[::2])
    for name in {"apply", "predict", "predict_proba", "predict_log_proba"} & set(dir(model)):
        answer = getattr(model, name)(chunked(X))
        assert isinstance(answer, da.Array)
        np.testing.assert_array_equal(answer.compute(), getattr(model, name)(X))
    assert model.score(chunked(X), chunked(y, OTHERWISE)) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(), "Dask collection.*max_bins"),
        (DecisionTreeRegressor(), "Dask collection.*max_bins"),
        (C45Classifier(), "Dask collection.*max_bins"),
        (DecisionTreeClassifier(max_bins=8, ccp_alpha="cv"), "ccp_alpha='cv'"),
    ],
)
def test_refusals_read_no_chunk(model, message):
    X = da.ones((10, 2)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(10))


@pytest.mark.parametrize(("name", "value"), [("X", np.inf), ("y", np.nan), ("y", -1), ("sample_weight", -1)])
def test_a_bad_cell_gives_the_error_of_memory(rng, site, name, value):
    data = {"X": rng.random((500, 3)), "y": rng.random(500), "sample_weight": rng.random(500)}
    data[name][[333, -1]] = value
    model = DecisionTreeRegressor(criterion="poisson", max_bins=8)
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        model.fit(**data)
    with pytest.raises(ValueError) as found:  # noqa: PT011
        model.fit(**{name: chunked(array) for name, array in data.items()})
    assert str(found.value) == str(expected.value)


def test_a_lost_worker_changes_no_bit(rng, cluster, monkeypatch, hand_over_at):
    X = mixed_columns(rng, 2000)
    X, y = chunked(X), chunked(noisy_target(rng, X, "squared_error"))
    hand_over_at(700)
    expected, grow_level = DecisionTreeRegressor(max_bins=32).fit(X, y), Levels._grow_level

    def grow_and_lose(levels, buds, is_large):
        grow_level(levels, buds, is_large)
        if buds == [levels.root]:
            holders = cluster.who_has(levels.placements.held[:1])
            cluster.restart_workers(list(*holders.values()))

    monkeypatch.setattr(Levels, "_grow_level", grow_and_lose)
    assert_same_tree(clone(expected).fit(X, y), expected)
    cluster.wait_for_workers(2)


UNDER_A_CAP = """
import resource, sys, numpy as np, psutil
from fastml.tree import DecisionTreeClassifier

X = np.lib.format.open_memmap(sys.argv[1], "w+", np.float32, (1_500_000, 64))
X[:, :3] = np.random.default_rng(0).random((len(X), 3))
X, y = np.load(sys.argv[1], "r"), X[:, 0] + X[:, 1] > 1
model = DecisionTreeClassifier(max_bins=255)
expected = model.fit(X, y).tree_.threshold
cap = psutil.Process().memory_info().data + X.nbytes // 4
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
assert np.array_equal(model.fit(X, y).tree_.threshold, expected)
try:
    DecisionTreeClassifier().fit(X, y)
except MemoryError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_a_map_of_four_times_the_memory(tmp_path):
    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path / "X.npy"]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}  # each thread's stack counts
    assert "max_bins" in subprocess.check_output(command, text=True, env=environment)
