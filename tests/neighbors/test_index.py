"""An index is built only once queries repay it, and in shards where it would outgrow memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.backends import memory
from fastml.neighbors import KNeighborsRegressor, NearestNeighbors, index
from fastml.neighbors.blocks import tapered
from fastml.neighbors.scans import PlainScan
from fastml.neighbors.tree import Tree
from tests.neighbors.plain import assert_exact, assert_same_neighbors

LAYOUTS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.every_width
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_few_queries_read_any_layout_in_place(layout, rng):
    for n, d in [(33, 3), (2501, 11), (70, 300)]:
        X = LAYOUTS[layout](rng.integers(0, 5, (n, d)).astype(float))
        model = NearestNeighbors().fit(X)
        assert_exact(model, X, rng.integers(0, 5, (5, d)), 12)
        assert isinstance(model.index_.route, PlainScan)
        assert np.shares_memory(model.index_.X, X)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_few_queries_share_out_the_rows_of_a_large_table(n_jobs, rng):
    X = rng.integers(0, 3, (200_000, 8)).astype(float)
    model, indexed = (NearestNeighbors(algorithm=name, n_jobs=n_jobs).fit(X) for name in ("auto", "kd_tree"))
    assert_exact(model, X, X[:10], 250)
    for sort_results in [False, True]:
        graphs = [each.radius_neighbors_graph(X[:10], sort_results=sort_results) for each in (model, indexed)]
        assert_array_equal(*(graph.indices for graph in graphs))
    assert model.index_.plan


@pytest.mark.parametrize("batch", [1, 500])
def test_the_index_is_built_once_queries_repay_it(batch, rng):
    X = rng.normal(size=(20_000, 3))
    model = pickle.loads(pickle.dumps(NearestNeighbors().fit(X)))
    found = [model.kneighbors(queries) for queries in np.split(X[:500], 500 // batch)]
    assert isinstance(model.index_.route, Tree)
    assert_same_neighbors([np.vstack(part) for part in zip(*found, strict=True)], model.kneighbors(X[:500]))


def test_an_interrupted_build_is_tried_again(rng, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    X = rng.normal(size=(5000, 3))
    model = NearestNeighbors().fit(X)
    with monkeypatch.context() as patch:
        patch.setattr(index.Plan, "build", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.kneighbors(X)
    model.kneighbors(X)
    assert isinstance(model.index_.route, Tree)


@pytest.fixture
def cap(monkeypatch):
    """Gives a function that leaves the process only so many bytes, as far as fastml can tell."""

    def leave(n_bytes):
        tracemalloc.start()
        for module in [memory, index]:
            monkeypatch.setattr(module, "room", lambda: n_bytes - tracemalloc.get_traced_memory()[0])

    yield leave
    tracemalloc.stop()


def mapped(X, path):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize(
    ("parameters", "d", "form"),
    [
        ({"algorithm": "kd_tree"}, 8, np.asfortranarray),
        ({"metric": "cosine"}, 32, np.asfortranarray),
        ({"metric": "haversine"}, 2, np.asarray),
        ({"algorithm": "brute"}, 32, lambda X: X.astype(">f8")),
    ],
)
def test_a_map_four_times_the_memory(parameters, d, form, rng, tmp_path, cap):
    X = mapped(form(rng.integers(0, 100, (3_000_000 // d, d)) / 100), tmp_path)
    queries, model = np.array(X[-20:]), NearestNeighbors(n_jobs=1, **parameters)
    expected, algorithm = model.fit(X).kneighbors(queries), model.algorithm_
    cap(X.nbytes // 4)
    assert model.fit(X).algorithm_ == algorithm
    assert_same_neighbors(model.kneighbors(queries), expected)
    assert tracemalloc.get_traced_memory()[0] < X.nbytes // 4


def test_a_model_in_shards_is_an_ordinary_one(rng, monkeypatch):
    X, y = rng.integers(0, 20, (6000, 2)).astype(float), rng.normal(size=6000)
    whole = KNeighborsRegressor("cv").fit(X, y)
    monkeypatch.setattr(index, "_count_shards", lambda X, threads: len(X) // 1000)
    model = KNeighborsRegressor("cv").fit(X, y)
    assert len(model.index_._shards.sizes) == 6
    assert_allclose(model.cv_results_["mean_test_score"], whole.cv_results_["mean_test_score"], rtol=1e-12)
    assert_same_neighbors(model.kneighbors(), whole.kneighbors())
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), whole.predict(X))


def test_no_index_is_built_where_none_could_save_time(rng):
    X = rng.normal(size=(100, 2000))
    model = NearestNeighbors().fit(X)
    assert_exact(model, X, X[:3] + 0.5, 5)
    model.kneighbors(np.tile(X, (3, 1)))
    assert model.index_.plan


def test_joined_blocks_cover_the_queries_and_end_small():
    blocks = tapered([slice(start, start + 3) for start in range(0, 300, 3)], share=0.1, most=4)
    assert [query for block in blocks for query in range(300)[block]] == list(range(300))
    assert blocks[0] == slice(0, 12)
    assert blocks[-1] == slice(297, 300)


def test_an_index_pickled_without_the_ranked_scan_opens(rng):
    X = rng.normal(size=(300, 3))
    model = NearestNeighbors().fit(X)
    restore, (metric, route, plan, _) = model.index_.__reduce__()
    model.index_ = restore(metric, route, plan)
    assert_exact(model, X, X[:40] + 0.1, 5)
