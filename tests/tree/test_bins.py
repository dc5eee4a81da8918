"""max_bins in memory: the exact tree where bins lose nothing, and the best on the bins where they do."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.tree.binned.bins import Encoder, find_bins
from fastml.tree.binned.samples import cut_into_chunks
from fastml.tree.problem import Sample
from fastml.tree.tables import Table
from tests.tree.plain import assert_same_splits, assert_same_tree, check_nodes, mixed_columns, noisy_target

CRITERIA = ["gini", "entropy", "gain_ratio", "squared_error", "poisson"]
OPTIONS = {
    "categorical_features": [1, 6],
    "categorical_split": "multiway",
    "max_depth": 6,
    "min_samples_leaf": 9,
    "min_samples_split": 40,
    "min_weight_fraction_leaf": 0.01,
    "max_features": 2,
    "max_leaf_nodes": 25,
    "min_impurity_decrease": 1e-3,
    "ccp_alpha": 1e-3,
}


def make(criterion, **options):
    kind = DecisionTreeClassifier if criterion in CRITERIA[:3] else DecisionTreeRegressor
    return kind(criterion=criterion, random_state=0, **options)


@pytest.fixture
def cut(monkeypatch):
    """Sets the number of chunks."""

    def into(n_chunks):
        def split(n_rows, _):
            return [slice(*ends) for ends in itertools.pairwise(np.arange(n_chunks + 1) * n_rows // n_chunks)]

        monkeypatch.setattr("fastml.tree.binned.samples._split", split)

    return into


def bins_of(X, max_bins, weights=None):
    sample = Sample(Table(X), np.zeros((len(X), 1)), weights, np.ones(1, int))
    return find_bins(cut_into_chunks(sample, 2), max_bins)


def codes_of(X, bins):
    codes = np.empty(X.shape, bins.dtype)
    Encoder.of(bins).encode(Table(X), codes)
    return codes


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(24))
def test_enough_bins_give_the_exact_tree(monkeypatch, cut, hand_over_at, criterion, seed):
    rng = np.random.default_rng([seed, CRITERIA.index(criterion)])
    n_rows, n_outputs, n_classes = rng.choice([300, 1500, 6000]), rng.choice([1, 1, 3]), rng.choice([2, 5])
    X = np.round(mixed_columns(rng, n_rows, rng.choice([0, 0.1])) * 8) / 8
    X = np.column_stack([X, rng.integers(0, rng.choice([3, 7, 30, 290]), n_rows)])
    y = noisy_target(rng, X, criterion, n_classes, n_outputs)
    weights = [None, None, rng.integers(0, 4, n_rows), rng.lognormal(0, 4, n_rows)][seed % 4]
    model = make(criterion, **{name: value for name, value in OPTIONS.items() if rng.random() < 0.25})
    if n_outputs == 1 and n_classes == 2 and seed % 3 == 0:
        model.set_params(monotonic_cst=[1, 0, -1, 0, 0, 0, 0])
    cut(rng.choice([1, 3, 7]))
    hand_over_at(n_rows // rng.choice([1, 4, 30]))
    monkeypatch.setattr("fastml.tree.binned.growth.BATCH_BYTES", int(rng.choice([1, 1 << 22])))
    assert_same_splits(clone(model).set_params(max_bins=290).fit(X, y, weights), model.fit(X, y, weights))


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
@pytest.mark.parametrize(
    "change", [lambda y: y * 1e-200, lambda y: y + 1e9, lambda y: np.append(1e30, y[1:])]
)
def test_targets_of_any_scale(rng, cut, hand_over_at, criterion, change):
    X = rng.integers(0, 40, (2000, 3)).astype(float)
    y = change(X[:, 2] // 8 + X[:, 1] / 20 + rng.random(2000))
    cut(3)
    hand_over_at(0)
    exact, binned = (make(criterion, max_depth=6, max_bins=bins).fit(X, y) for bins in (None, 40))
    np.testing.assert_array_equal(binned.tree_.threshold, exact.tree_.threshold)
    np.testing.assert_allclose(binned.predict(X), exact.predict(X), rtol=1e-12)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("max_bins", [2, 16, 256, 700])
def test_few_bins_give_the_exact_tree_on_the_codes(rng, cut, hand_over_at, criterion, max_bins):
    X = mixed_columns(rng, 1500, 0.05)
    y = noisy_target(rng, X, criterion)
    cut(3)
    hand_over_at(300)
    model = make(criterion, max_bins=max_bins, max_depth=5).fit(X, y)
    check_nodes(model, X, y)
    codes = np.where(np.isnan(X), np.nan, codes_of(X, bins_of(X, max_bins)))
    np.testing.assert_array_equal(model.apply(X), make(criterion, max_depth=5).fit(codes, y).apply(codes))


def awkward_columns(rng, n_rows):
    normal, is_rare = rng.standard_normal((7, n_rows)), rng.random(n_rows) < 0.002
    return np.column_stack(
        [
            normal[0],
            np.exp(8 * normal[1]),
            1.7e9 + np.arange(n_rows),
            normal[2] * 3e307,
            np.round(normal[3] * 200) * 5e-324,
            1 + rng.integers(0, 500, n_rows) * 2.0**-52,
            normal[4] * is_rare,
            np.where(is_rare, normal[5], np.nan),
            np.maximum(normal[6], 0),
        ]
    )


def test_bins_are_full_even_and_in_order(rng):
    X = awkward_columns(rng, 50_000)
    bins = bins_of(X, 32)
    np.testing.assert_array_equal(bins.n_bins, 32)
    for position, (values, codes) in enumerate(zip(X.T, codes_of(X, bins).T, strict=True)):
        present = ~np.isnan(values)
        assert (codes[~present] == 32).all()
        assert (np.diff(codes[present][values[present].argsort()].astype(int)) >= 0).all()
        ends = np.column_stack([ends(np.arange(32), position) for ends in (bins.lowest, bins.highest)])
        for code, (low, high) in enumerate(ends):
            np.testing.assert_array_equal(codes[(low <= values) & (values <= high)], code)
        if position < 6:
            assert np.bincount(codes).max() < 1.5 * len(X) / 32


def test_bins_ignore_chunks_and_rows_of_no_weight(rng, cut):
    X, weights = awkward_columns(rng, 20_000), rng.integers(0, 2, 20_000).astype(float)
    weights[:3000] = 0
    expected = bins_of(X[weights > 0], 16)
    for n_chunks in 1, 7, 70:
        cut(n_chunks)
        np.testing.assert_equal(tuple(bins_of(X, 16, weights)), tuple(expected))


def test_a_value_in_one_row_has_its_own_bin():
    X, y = np.zeros((100_000, 1), np.float32), np.zeros(100_000, int)
    X[::2], X[-1], y[-1] = 2, 1, 1
    tree = DecisionTreeClassifier(max_bins=3).fit(X, y).tree_
    assert set(tree.threshold[tree.feature == 0]) == {0.5, 1.5}


@pytest.mark.parametrize(
    "convert", [np.float32, np.uint8, np.asfortranarray, lambda X: X.repeat(2, 1)[:, ::2]]
)
def test_dtypes_and_layouts(rng, convert):
    X = rng.integers(0, 256, (5000, 4)).astype(float)
    y = noisy_target(rng, X, "gini")
    assert_same_splits(make("gini", max_bins=256).fit(convert(X), y), make("gini").fit(X, y))


@pytest.mark.parametrize("max_bins", [None, 64])
def test_a_field_of_packed_records(rng, max_bins):
    """Its rows are not a whole number of cells apart."""
    records = np.zeros(500, [("flag", "u1"), ("X", "f8", 3)])
    X = records["X"] = rng.integers(0, 50, (500, 3)).astype(float)
    y = noisy_target(rng, X, "gini")
    model = make("gini", max_bins=max_bins).fit(records["X"], y)
    np.testing.assert_array_equal(model.apply(records["X"]), make("gini").fit(X, y).apply(X))


def test_threads_change_no_bit(rng, cut, hand_over_at):
    X = mixed_columns(rng, 20_000, 0.02)
    y, weights = noisy_target(rng, X, "squared_error"), rng.random(len(X))
    cut(5)
    hand_over_at(3000)
    alone, *shared = (DecisionTreeRegressor(max_bins=64, n_jobs=n).fit(X, y, weights) for n in (1, 2, 3))
    for model in shared:
        assert_same_tree(alone, model)


def test_pruning_by_cross_validation(rng):
    X = np.round(mixed_columns(rng, 600) * 4)
    y = noisy_target(rng, X, "gini")
    exact, binned = (make("gini", ccp_alpha="cv", max_bins=bins).fit(X, y) for bins in (None, 64))
    assert_same_splits(binned, exact)
    assert binned.ccp_alpha_ == pytest.approx(exact.ccp_alpha_)


@pytest.mark.parametrize(
    ("options", "convert", "message"),
    [
        ({"splitter": "random"}, np.asarray, "splitter='random'.*max_bins"),
        ({"criterion": "absolute_error"}, np.asarray, "criterion='absolute_error'.*max_bins"),
        ({}, sparse.csr_array, "max_bins cannot be used with sparse X"),
        ({"max_bins": 1}, np.asarray, "'max_bins' parameter"),
        ({"max_bins": 2**16}, np.asarray, "'max_bins' parameter"),
        ({"categorical_features": [0]}, np.asarray, "65,535 categories, but column 0 has 70,000"),
        ({}, lambda X: np.where(X == 69_999, -np.inf, X), "infinity.* column 0, row 69999"),
        ({}, lambda X: np.where(X > 5, np.inf, X), "infinity.* column 0, row 6"),
    ],
)
def test_refusals(options, convert, message):
    X = np.arange(70_000.0)[:, None]
    with pytest.raises(ValueError, match=message):
        DecisionTreeRegressor(**{"max_bins": 8} | options).fit(convert(X), X[:, 0])
