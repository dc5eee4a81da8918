import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastml import DecisionTreeClassifier, KNeighborsRegressor, Ridge
from fastml.inputs import read_features
from fastml.queries import lazy_on_chunks
from fastml.scoring import RegressorMixin
from tests.chunking import chunked


class Echo(RegressorMixin):
    factor = 1

    @lazy_on_chunks
    def predict(self, X):
        return self.factor * sparse.csr_array(read_features(X).block()).toarray()

    @lazy_on_chunks
    def describe(self, X, last):
        X = self.predict(X)
        return X[:, last].astype(str).astype(object), sparse.csr_array(X), X[:, :, None]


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
