import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from fastml import KNeighborsRegressor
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


def test_a_shuffled_frame_is_scored_row_by_row(site, rng):
    frame = dd.from_pandas(pd.DataFrame({"x": rng.random(300), "y": rng.integers(30, size=300)}), 6).shuffle(
        "y"
    )
    assert KNeighborsRegressor(1).fit(frame[["x"]], frame["y"]).score(frame[["x"]], frame["y"]) == 1
