"""Each pass against NumPy, around the edges of vectors, tiles and panels."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

from fastml.backends.rows import Rows
from fastml.inputs import read_features
from fastml.linear_model import blocks, passes, samples
from fastml.linear_model.likelihood import curvature_passes
from tests.linear_model.plain import dense, softmax_loss, with_ones

SHAPES = [*product([1, 7, 17, 129], [1, 7, 8, 9, 33]), (1100, 3), (300, 70), (70, 410)]
LAYOUTS = {
    "C": lambda X: X,
    "Fortran": lambda X: np.asfortranarray(np.vstack([X, X * np.nan]))[: len(X)],
    "column slice": lambda X: np.hstack([X, X * np.nan])[:, : X.shape[1]],
    "C float32": lambda X: X.astype(np.float32),
    "Fortran float32": lambda X: X.astype(np.float32, order="F"),
    "sparse": lambda X: sparse.csr_array(X * (X > 0)),
    "ragged": lambda X: sparse.csr_array(X * (X[:, :1] < 2 * X + 1) * (np.arange(len(X)) % 5 > 0)[:, None]),
}
every_layout = pytest.mark.parametrize(
    "layout",
    [
        pytest.param(name, marks=[pytest.mark.every_width] * (name in ("Fortran", "column slice", "ragged")))
        for name in LAYOUTS
    ],
)


def tables(rng, layout):
    """Yields X, and weights for every other shape."""
    for position, (n, d) in enumerate(SHAPES):
        yield LAYOUTS[layout](rng.normal(size=(n, d))), rng.integers(0, 3, n) ** 2.0 if position % 2 else None


def rows_of(X, y, weights):
    return Rows(read_features(X), (y, weights))


@every_layout
def test_squared_loss_and_slopes(layout, rng):
    for X, weights in tables(rng, layout):
        y, theta = rng.normal(size=(X.shape[0], 2)), rng.normal(size=(1, 1 + X.shape[1]))
        loss, slopes = passes.squared_gradient(rows_of(X, y, weights), theta, [1])
        errors = with_ones(X) @ theta[0] - y[:, 1]
        weighted = errors if weights is None else errors * weights
        assert_allclose([loss, *slopes[0]], [weighted @ errors / 2, *weighted @ with_ones(X)], 1e-12, 1e-11)


@every_layout
@pytest.mark.parametrize("n_scores", [1, 3, 8, 9])
def test_class_loss_and_slopes(layout, n_scores, rng):
    for X, weights in tables(rng, layout):
        y, theta = (
            rng.integers(0, max(2, n_scores), X.shape[0], np.int32),
            rng.normal(size=(n_scores, 1 + X.shape[1])),
        )
        found = passes.gradient(rows_of(X, y, weights), theta)
        for part, expected in zip(found, softmax_loss(theta, dense(X), y, weights), strict=True):
            assert_allclose(part, expected, 1e-12, 1e-11)


@every_layout
@pytest.mark.parametrize("n_scores", [1, 3, 9])
def test_scores_probabilities_and_winners(layout, n_scores, rng):
    for X, _ in tables(rng, layout):
        theta = rng.normal(size=(n_scores, 1 + X.shape[1]))
        z, finite = blocks.scores(read_features(X).block(), blocks.prepare_theta(theta))
        expected = with_ones(X) @ theta.T
        assert finite
        assert_allclose(z.reshape(expected.shape), expected, atol=1e-12)
        expected = np.column_stack([0 * z, z]) if n_scores == 1 else z
        assert_allclose(
            blocks.write_probabilities(z, np.empty(expected.shape)), special.softmax(expected, 1), 1e-13
        )
        assert_array_equal(blocks.winners(z), expected.argmax(axis=1))


@every_layout
@pytest.mark.parametrize("exact", [False, True])
def test_gram(layout, exact, rng):
    for X, weights in tables(rng, layout):
        Y, shift = rng.normal(size=(X.shape[0], 2)), np.append(0, rng.integers(-1, 2, X.shape[1] + 2) / 2)
        gram = passes.gram(rows_of(X, Y, weights), shift, X.dtype.type if not exact else np.float64, exact)
        A = np.hstack([with_ones(X), Y]) - shift
        expected = A.T * (1 if weights is None else weights) @ A
        eps = np.finfo(float if exact else X.dtype).eps
        assert_allclose(gram.sum(axis=0), expected, 0, 20 * eps * expected.max())


@pytest.mark.parametrize("layout", ["C", "Fortran", "C float32"])
def test_each_sum_of_a_gram_matrix_is_as_good_as_its_own_two_columns_allow(layout, rng):
    X = rng.normal(size=(701, 99)) * 10 ** rng.uniform(-8, 8, 99) * np.geomspace(1, 1e3, 701)[:, None]
    X[:, 0], X[:-1, 1], X[:, 2], X[5, 3] = 0, 0, -0.0, 1e15
    X = LAYOUTS[layout](X)
    (gram,) = passes.gram(rows_of(X, None, None), np.zeros(100), X.dtype.type)
    expected = passes.gram(rows_of(X, None, None), np.zeros(100), exact=True)[0]
    norms = np.sqrt(expected.diagonal())
    assert (abs(gram - expected) <= 8 * np.finfo(X.dtype).eps * np.outer(norms, norms)).all()


@pytest.mark.parametrize("layout", ["C", pytest.param("Fortran", marks=pytest.mark.every_width), "C float32"])
@pytest.mark.parametrize("exact", [False, True])
def test_threads_share_a_large_gram_matrix_and_change_no_bit(layout, exact, rng):
    X, Y, weights = LAYOUTS[layout](rng.normal(size=(150, 903))), rng.normal(size=(150, 2)), rng.random(150)
    alone, *shared = (
        passes.gram(Rows(read_features(X), (Y, weights), threads), np.zeros(906), exact=exact)
        for threads in (1, 2, 7)
    )
    A = np.hstack([with_ones(X), Y])
    assert_allclose(alone[0], A.T * weights @ A, atol=1e-12)
    assert all(np.array_equal(alone, gram) for gram in shared)


@every_layout
def test_exact_gram_has_28_digits(layout, rng):
    X = LAYOUTS[layout](np.column_stack([rng.normal(size=(150, 2)) * [1e-9, 1e9], np.full(150, 0.1)]))
    gram, exact = passes.gram(rows_of(X, None, None), np.zeros(4), exact=True), np.vectorize(Fraction)
    errors = exact(gram).sum(axis=0) - exact(with_ones(X)).T @ exact(with_ones(X))
    norms = np.sqrt(gram[0].diagonal())
    assert (abs(errors.astype(float)) <= 1e-28 * np.outer(norms, norms)).all()


@pytest.mark.parametrize("layout", ["C", "Fortran", "sparse"])
def test_curvature_passes(layout, rng):
    X, weights, theta = LAYOUTS[layout](rng.normal(size=(200, 5))), rng.random(200), rng.normal(size=(3, 6))
    rows, A = rows_of(X, np.zeros(200, np.int32), weights), with_ones(X)
    p = special.softmax(A @ theta.T, axis=1).T
    pairs = [A.T * (weights * p[a] * p[b]) @ A for a, b in [(1, 0), (2, 0), (2, 1)]]
    assert_allclose(curvature_passes.pair_grams(rows, theta, np.zeros(6))[0], pairs, atol=1e-12)
    curvatures = weights * p * (1 - p)
    assert_allclose(
        curvature_passes.curved_moments(rows, theta), [curvatures @ A, curvatures @ A**2], atol=1e-12
    )
    assert curvature_passes.reach(rows, theta[:1], theta[1:2]) == pytest.approx(abs(A @ theta[1]).max())


@every_layout
def test_column_moments(layout, rng):
    for X, weights in tables(rng, layout):
        A, shares = with_ones(X), np.ones(X.shape[0]) if weights is None else weights
        assert_allclose(
            passes.column_moments(rows_of(X, None, weights)), [shares @ A, shares @ A**2], atol=1e-11
        )


def test_a_confident_rows_loss_and_slope_keep_their_digits():
    rows = rows_of(np.ones((1, 1)), np.ones(1, np.int32), None)
    for theta in [[0, 100]], [[0, 0], [0, 100], [0, -900]]:
        loss, slopes = passes.gradient(rows, np.array(theta, float))
        assert_allclose([loss, -slopes.min()], np.exp(-100), 1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_a_sample_is_the_same_in_either_order(dtype, rng):
    X = rng.integers(0, 1000, (50_000, 7)).astype(dtype)
    samples_of = (samples.sample(rows_of(table, None, None), 20_000)[0] for table in (X, X.copy("F")))
    assert_array_equal(*(sample.features.values for sample in samples_of))


def test_a_sample_covers_sorted_and_periodic_rows_evenly():
    position = np.arange(600_000.0)
    sample, _ = samples.sample(rows_of(position[:, None], position, position % 5), 20_000)
    picked = sample.features.values[:, 0]
    assert_array_equal(sample.alongside, [picked, picked % 5])
    assert len(set(picked)) == len(picked)
    assert (picked % 5).all()
    for groups in picked // 60_000, picked % 24:
        counts = np.bincount(groups.astype(int))
        assert_allclose(counts, 16_000 / len(counts), rtol=0.15)
