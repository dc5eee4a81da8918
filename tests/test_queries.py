import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score

from fastml import DecisionTreeClassifier, KNeighborsClassifier, KNeighborsRegressor, Ridge
from fastml.inputs import read_features
from fastml.queries import ClassifierMixin, RegressorMixin, lazy_on_chunks
from tests.chunking import OTHERWISE, chunked


class Echo(RegressorMixin):
    factor = 1

    @lazy_on_chunks
    def predict(self, X):
        return self.factor * sparse.csr_array(read_features(X).block()).toarray()

    @lazy_on_chunks
    def describe(self, X, last):
        X = self.predict(X)
        return X[:, last].astype(str).astype(object), sparse.csr_array(X), X[:, :, None]


class Sign(ClassifierMixin):
    @lazy_on_chunks
    def predict(self, X):
        return np.where(X[:, 0] > 0, "up", "down")


FORMS = [chunked, lambda X: chunked(pd.DataFrame(X)), lambda X: da.from_array(X, (9, 2))]


@pytest.mark.parametrize("form", [*FORMS, lambda X: chunked(sparse.csr_array(X))])
def test_answers_are_lazy_and_ignore_a_later_fit(site, rng, form):
    X, model = rng.standard_normal((100, 3)), Echo()
    whole, (words, graph, cube) = model.predict(form(X)), model.describe(form(X), last=-1)
    model.factor = 2
    assert (whole.shape[1], words.dtype, cube.shape[1:]) == (3, object, (3, 1))
    assert_array_equal(whole.compute(), X)
    assert_array_equal(words.compute(), X[:, -1].astype(str))
    assert_array_equal(graph.compute().toarray(), X)
    assert_array_equal(cube.compute()[:, :, 0], X)


def test_nothing_is_read_until_asked():
    lazy = Echo().predict(da.ones((9, 2)).map_blocks(lambda _: 1 / 0, meta=np.ones((0, 0))))
    with pytest.raises(ZeroDivisionError):
        lazy.compute()


@pytest.mark.parametrize("dtype", [str, "category"])
def test_digits_held_as_text_are_numbers(dtype):
    X = chunked(pd.DataFrame({"a": ["1.5", "2"]})).astype(dtype)
    assert Echo().predict(X).compute().tolist() == [[1.5], [2]]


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


@pytest.mark.parametrize("model", [Ridge(), KNeighborsRegressor()], ids=repr)
def test_a_lazy_answer_keeps_the_persisted_rows_that_it_needs(cluster, rng, model):
    X = pd.DataFrame({"x": rng.random(20)})
    model = clone(model).fit(X, X["x"])
    lazy = model.predict((dd.from_pandas(X, 3) + 0).persist())
    cluster.submit(int, pure=False).result()  # by now the scheduler has heard of any release
    assert_allclose(lazy.compute(), model.predict(X))


def test_a_tree_answers_for_numbers_held_as_categories():
    X = chunked(pd.DataFrame({"store": [1, 2, 3, 1]})).astype("category")
    tree = DecisionTreeClassifier(max_bins=8).fit(X, list("abca"))
    assert tree.predict(X).compute().tolist() == list("abca")


def test_a_collection_that_is_no_table_is_refused():
    model, X = Ridge().fit(np.eye(2), [0, 1]), da.ones((4, 2))
    with pytest.raises(ValueError, match="2-dimensional"):
        model.predict(chunked(pd.Series([1.0, 2.0])))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        model.predict(X[:, X[0] > 0])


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
