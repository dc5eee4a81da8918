"""The ranked scan gives the reference's bits or gives up, and on ordinary data it does not give up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastml.kernels.neighbors.ranking import GAVE_UP, RUN, ranked_scan, scratch_for
from fastml.neighbors import NearestNeighbors
from tests.neighbors.plain import all_distances, assert_exact, assert_same_neighbors, least


def count_giving_up(X, queries, k):
    """Checks the answers of the rest."""
    distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    n_given_up = ranked_scan(X, queries, k, distances, rows, scratch_for(X, k))
    done = rows[:, 0] != GAVE_UP
    assert done.sum() == len(queries) - n_given_up
    if done.any():
        assert_same_neighbors((distances[done], rows[done]), least(all_distances(X, queries[done]), k))
    return n_given_up


@pytest.mark.every_width
def test_sizes_around_the_tiles_groups_and_runs(rng):
    for n, d in [(8, 1), (9, 65), (130, 130), (RUN, 2), (RUN + 1, 3), (2 * RUN + 9, 9)]:
        X = rng.normal(size=(n, d))
        for n_queries, k in [(1, 8), (16, 1), (17, 5), (33, 6), (3, min(n, 200))]:
            queries = np.vstack([X[-1], rng.normal(size=(n_queries - 1, d))])
            assert not count_giving_up(X, queries, k)


@pytest.mark.parametrize("form", [np.asfortranarray, lambda X: X.repeat(2, axis=1)[::-1, ::2]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_layout_of_sorted_rows(form, dtype, rng):
    for n in [101, 3 * RUN]:
        X = form(np.sort(rng.normal(size=(n, 3)), axis=0).astype(dtype))
        assert not count_giving_up(X, X[:: n // 40].astype(np.float64, order="C"), 10)


@given(
    seed=st.integers(0, 2**32),
    d=st.sampled_from([1, 2, 7, 300]),
    k=st.integers(1, 14),
    offset=st.sampled_from([0, 1, 1e3, 1e5, 1e6, 1e7]),
    spread=st.sampled_from([1e-9, 1e-6, 1e-3]),
    unit=st.sampled_from([1, 1, 1, 1e-170, 1e-44, 1e-22, 1e-15, 1e17, 1e19, 1e38, 1e100]),
)
def test_rows_that_float32_puts_in_the_wrong_order(seed, d, k, offset, spread, unit):
    """A few more than k lie on a thin shell, so that rounding decides which of them seem nearest."""
    rng = np.random.default_rng(seed)
    centre, directions = offset * rng.normal(size=(1, d)), rng.normal(size=(60, d))
    radii = np.where(rng.permutation(60) < k + 2, 1 + spread * rng.random(60), 3)
    X = centre + directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    n_given_up = count_giving_up(unit * X, unit * centre, k)
    assert not (n_given_up and unit == 1 and offset <= 1e3)


def test_a_table_too_fine_for_float32_is_ranked_only_once(rng):
    X = 1e9 + rng.normal(size=(500, 4))
    model = NearestNeighbors().fit(X)
    assert model.index_.ranks
    assert_exact(model, X, X[:40] + 0.1, 5)
    assert not model.index_.ranks


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflow")])
@pytest.mark.parametrize("n_rows", [8, 300])
def test_the_short_cut_lets_no_bad_query_through(value, message, n_rows, rng):
    model, queries = NearestNeighbors().fit(rng.normal(size=(n_rows, 3))), rng.normal(size=(20, 3))
    queries[-1, -1] = value
    with pytest.raises(ValueError, match=message):
        model.kneighbors(queries)


def test_the_short_fit_is_the_general_one(rng):
    X = rng.normal(size=(50, 3))
    short, general = (vars(NearestNeighbors(metric=name).fit(X)) for name in ["minkowski", "euclidean"])
    assert vars(short["index_"]).keys() == vars(general["index_"]).keys()
    for name in ["metric", "plan", "ranks"]:
        assert getattr(short["index_"], name) == getattr(general["index_"], name)
    assert short | {"metric": "euclidean", "index_": general["index_"]} == general
