import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score

from fastml import DecisionTreeClassifier, KNeighborsClassifier, KNeighborsRegressor
from fastml.queries import lazy_on_chunks
from fastml.scoring import ClassifierMixin
from tests.chunking import OTHERWISE, chunked
from tests.test_queries import FORMS, Echo


class Sign(ClassifierMixin):
    @lazy_on_chunks
    def predict(self, X):
        return np.where(X[:, 0] > 0, "up", "down")


@pytest.mark.parametrize("form", FORMS)
def test_scores_are_those_in_memory(site, rng, form):
    X, weights = 1e6 + rng.standard_normal((100, 3)), rng.uniform(size=100) * (np.arange(100) > 30)
    Y = np.column_stack([X[:, :2] + rng.standard_normal((100, 2)), np.full(100, 7.0)])
    found = Echo().score(form(X), chunked(Y, OTHERWISE), weights)
    varying = r2_score(Y[:, :2], X[:, :2], sample_weight=weights)
    assert found == pytest.approx(varying * 2 / 3)  # a constant that is missed scores 0


def test_accuracy_is_that_in_memory(site, rng):
    X, y = rng.standard_normal((100, 3)), rng.choice(["up", "down"], 100)
    assert Sign().score(chunked(X), chunked(y, OTHERWISE)) == accuracy_score(y, Sign().predict(X))
    with pytest.raises(ValueError, match="same type"):
        Sign().score(chunked(X), np.ones(100))


def test_a_shuffled_frame_is_scored_row_by_row(site, rng, tmp_path):
    rows = pd.DataFrame(rng.random((400, 8))).add_prefix("x").assign(y=rng.random(400), key=range(400))
    dd.from_pandas(rows, 8).to_parquet(tmp_path)  # from which Dask joins files by the columns that are read
    frame = dd.read_parquet(tmp_path).drop_duplicates(subset=["key"])
    X, y = frame[["x0", "x1", "x2", "x3"]], frame["y"]
    assert KNeighborsRegressor(1).fit(X, y).score(X, y) == 1


CODES = np.arange(12) % 3
LABELS = {
    "intervals": pd.cut(pd.Series(CODES), 3),
    "zoned times": pd.Series(pd.to_datetime(CODES, unit="D", utc=True)),
    "objects": CODES.astype(object),
    "numbers and words": pl.DataFrame({"n": CODES, "w": np.array(list("zab"))[CODES]}),
    "flags and numbers": pd.DataFrame({"f": CODES > 0, "n": CODES}),
    "large ids and floats": pd.DataFrame({"id": CODES + 2**60, "f": CODES * 1.0}),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), KNeighborsClassifier(1)], ids=repr)
def test_labels_come_back_as_given_and_can_be_scored(model, y):
    X = CODES[:, None]
    model = clone(model).fit(X, y)
    outputs = [y] if len(y.shape) == 1 else [y[name] for name in y.columns]
    for given, found in zip(outputs, model.predict(X).reshape(len(X), -1).T, strict=True):
        assert [*map(str, found)] == [*map(str, given)]
    assert (model.score(X, y), model.score(X * 0, y)) == (1, 1 / 3)


def test_continuous_labels_cannot_be_scored():
    with pytest.raises(ValueError, match="continuous"):
        DecisionTreeClassifier().fit([[0], [1]], [0, 1]).score([[0], [1]], [0.5, 1])


@pytest.mark.parametrize("y", [[b"0", b"1"], np.array([0, "a"], object), np.array([0, 1], "M8[D]")], ids=str)
def test_labels_of_another_kind_cannot_be_scored(y):
    with pytest.raises(ValueError, match="same type"):
        DecisionTreeClassifier().fit([[0], [1]], [0, 1]).score([[0], [1]], y)
