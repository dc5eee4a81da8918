"""Category columns: subsets, a child per value, matching by value, and many rare levels."""

import datetime
import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor
from tests.tree.plain import assert_same_tree, check_nodes, check_optimal, noisy_target

CRITERIA = ["gini", "entropy", "gain_ratio", "squared_error", "absolute_error", "poisson"]


def coded_table(rng, criterion, n_classes=2):
    X = np.column_stack([rng.integers(0, 6, 150), rng.integers(0, 4, 150), rng.standard_normal(150).round()])
    X[rng.random(X.shape) < 0.1] = np.nan
    y = noisy_target(rng, np.sin(X * 5), criterion, n_classes) + (criterion == "poisson")
    return X, y, rng.random(150)


def make(criterion, **options):
    kind = DecisionTreeClassifier if criterion in ("gini", "entropy", "gain_ratio") else DecisionTreeRegressor
    return kind(criterion=criterion, categorical_features=[0, 1], **options)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("limits", [{}, {"min_samples_leaf": 12}, {"min_weight_fraction_leaf": 0.08}])
def test_the_subset_is_the_best_of_all(rng, criterion, limits):
    X, y, weights = coded_table(rng, criterion)
    check_optimal(make(criterion, **limits).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_of_eight_categories_every_subset_is_tried(rng, criterion, n_outputs):
    X = rng.integers(0, 8, (120, 2)).astype(float)
    y = noisy_target(rng, np.sin(X * 5), criterion, n_classes=7, n_outputs=n_outputs)
    check_optimal(make(criterion, max_depth=2).fit(X, y), X, y)


@pytest.mark.parametrize(("criterion", "limit"), [("gini", 1), ("squared_error", 900)])
def test_every_subset_is_tried_of_counted_columns_too(rng, criterion, limit):
    X = rng.integers(0, 6, (5000, 2)).astype(float)
    y = noisy_target(rng, np.sin(X * 5), criterion, n_classes=5)
    check_optimal(make(criterion, max_depth=2, min_samples_leaf=limit).fit(X, y), X, y)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_multiway(rng, criterion):
    X, y, weights = coded_table(rng, criterion, n_classes=3)
    model = make(criterion, categorical_split="multiway", min_samples_leaf=2).fit(X, y, weights)
    check_optimal(model, X, y, weights)
    with pytest.raises(ValueError, match="more than two children"):
        _ = model.tree_.children_right
    assert 1 < model.set_params(max_leaf_nodes=9).fit(X, y).get_n_leaves() <= 9


@pytest.mark.parametrize("criterion", ["gini", "absolute_error"])
def test_orderings_part_categories_that_decide_the_target(rng, criterion):
    X = rng.integers(0, 30, (900, 2)).astype(float)
    y = rng.integers(0, 4, 30)[X[:, 0].astype(int)]
    model = make(criterion).fit(X, y)
    check_nodes(model, X, y)
    assert model.get_n_leaves() == 4


COLOURS = ["red", "blue", None, "green", "red", "blue", "red", None] * 3
FRAMES = {
    "str": pd.DataFrame,
    "object": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda columns: pd.DataFrame(columns).astype(
        {"colour": pd.CategoricalDtype(["red", "pink", "green", "blue"])}
    ),
    "polars": pl.DataFrame,
    "polars category": lambda columns: pl.DataFrame(columns).cast({"colour": pl.Categorical}),
    "polars enum": lambda columns: pl.DataFrame(columns).cast({"colour": pl.Enum(["red", "green", "blue"])}),
    "polars object": lambda columns: pl.DataFrame(columns | {"colour": pl.Series(COLOURS, dtype=pl.Object)}),
    "arrow": pa.table,
    "arrow view": lambda columns: pa.table(columns | {"colour": pa.array(COLOURS, pa.string_view())}),
    "arrow dictionary": lambda columns: pa.table(columns | {"colour": pa.array(COLOURS).dictionary_encode()}),
}


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, C45Classifier])
@pytest.mark.parametrize("library", FRAMES)
def test_every_kind_of_frame_gives_one_tree(kind, library):
    columns = {"colour": COLOURS, "size": [1, 2, None, 4, 5, 6] * 4, "flag": [True, False, None] * 8}
    y = [colour or "none" for colour in COLOURS]
    plain, frame = pd.DataFrame(columns), FRAMES[library](columns)
    expected, model = kind().fit(plain, y), kind().fit(frame, y)
    assert_same_tree(expected, model)
    assert model.categories_[0].tolist() == ["blue", "green", "red"]
    np.testing.assert_array_equal(expected.predict_proba(frame), expected.predict_proba(plain))
    np.testing.assert_array_equal(expected.predict_proba(frame[2:3]), expected.predict_proba(plain)[2:3])


def test_an_arrow_dictionary_of_numbers_matches_by_value():
    chunks = [
        pa.DictionaryArray.from_arrays([2, 0], [2, 9, 1]),
        pa.DictionaryArray.from_arrays([0, None], [3]),
    ]
    frames = pa.table({"a": pa.chunked_array(chunks)}), pd.DataFrame({"a": pd.Categorical([1, 2, 3, None])})
    for fitted, asked in frames, frames[::-1]:
        model = DecisionTreeClassifier().fit(fitted, range(4))
        assert model.categories_[0].tolist() == [1, 2, 3]
        assert model.predict(asked).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("extra", [[], [7]])
def test_among_many_levels_a_row_scores_as_in_a_batch(extra):
    X = np.array([*map(str, range(100, 300)), *extra], object)[:, None]
    model = DecisionTreeRegressor(categorical_split="multiway").fit(X, np.arange(len(X)))
    queries = np.append(X, [["0"], ["2000"], ["9"], [8], [None]], axis=0)
    assert [model.apply([row])[0] for row in queries.tolist()] == model.apply(queries).tolist()


def test_times_match_in_any_unit():
    days = np.array([["2020-01-01"], ["2020-01-02"], ["NaT"]], "M8[D]")
    model = DecisionTreeClassifier(categorical_features=[0]).fit(days.astype("M8[ns]"), range(3))
    assert model.predict(days).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "levels",
    [[2, 10, "1"], [1, b"a", "c"], [1, datetime.date(2020, 1, 1), "b"], list(enum.Enum("Size", "A B C"))],
)
def test_categories_need_not_be_comparable(levels):
    X = np.array(levels[::-1], object)[:, None]
    model = DecisionTreeClassifier(categorical_features=[0]).fit(X, range(3))
    assert model.categories_[0].tolist() == levels
    assert model.predict(X).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("fitted", "asked"), [(int, str), (str, int), (str, float)])
def test_numbers_that_come_back_as_words_are_refused(fitted, asked):
    X = pd.DataFrame({"zip": [10, 20, 20]})
    model = DecisionTreeClassifier(categorical_features=["zip"]).fit(X.astype(fitted), [0, 1, 1])
    with pytest.raises(ValueError, match=r"'zip' of X has '?10.*fitted with '?10"):
        model.predict(X.astype(asked))
    assert model.predict((X + 1).astype(asked)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_lists_are_no_categories(library):
    with pytest.raises(TypeError, match="'tags' of X holds values that cannot be categories"):
        DecisionTreeClassifier(categorical_features=["tags"]).fit(library({"tags": [["a"], ["b"]]}), [0, 1])


def test_lists_of_words_and_numbers():
    X = [["sun", 30], ["sun", 18.5], ["rain", None], [None, 29]]
    model = DecisionTreeClassifier().fit(X, [0, 1, 2, 3])
    assert model.categories_[1] is None
    assert model.is_categorical_.tolist() == [True, False]
    assert model.predict(X).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("named", [["code"], [1], ["code", 1], [False, True]])
def test_numbers_named_as_categories(named):
    X = pd.DataFrame({"noise": 0.0, "code": [10, 20, 30, 2**60 + 1, 2**60 + 2]})
    model = DecisionTreeClassifier(categorical_features=named).fit(X, [0, 1, 0, 1, 0])
    assert model.get_n_leaves() == 2
    assert model.predict(X).tolist() == [0, 1, 0, 1, 0]
    assert model.predict(X[:3].astype(float)).tolist() == [0, 1, 0]


@pytest.mark.parametrize("split", ["binary", "multiway"])
def test_what_a_node_never_saw_goes_to_its_heaviest_child(split):
    X = pd.DataFrame({"x": [0] * 6 + [1] * 9, "colour": ["a"] * 4 + ["b"] * 2 + ["a", "b", "c"] * 3})
    model = DecisionTreeClassifier(categorical_split=split).fit(X, [0] * 4 + [1] * 2 + [2] * 9)
    queries = pd.DataFrame({"x": 0, "colour": ["a", "b", "c", "never", None]})
    assert model.predict(queries).tolist() == [0, 1, 0, 0, 0]
    for row, expected in enumerate(model.predict(queries)):
        assert model.predict(queries[row : row + 1].astype({"colour": "category"})) == expected


def test_words_outside_the_category_columns_are_refused_by_name():
    X = pd.DataFrame({"colour": ["red", "blue"], "day": pd.to_datetime(["2020-01-01", "2020-01-02"])})
    with pytest.raises(ValueError, match="'colour' of X is not numeric"):
        DecisionTreeClassifier(categorical_features=None).fit(X, [0, 1])
    with pytest.raises(ValueError, match="'day' of X is not numeric"):
        DecisionTreeClassifier().fit(X, [0, 1])
    with pytest.raises(ValueError, match="sparse"):
        DecisionTreeClassifier(categorical_features=[0]).fit(sparse.eye_array(2), [0, 1])


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("split", ["binary", "multiway"])
def test_rare_levels_do_not_win_by_chance(rng, criterion, split):
    X = np.column_stack([np.arange(3000), rng.integers(0, 600, 3000), rng.standard_normal(3000)])
    y = (X[:, 2] + 2 * rng.standard_normal(3000) > 0) + 1
    model = make(criterion, max_depth=3, categorical_split=split)
    assert set(model.fit(X, y).tree_.feature) == {2, -2}
    if criterion != "gain_ratio":
        assert model.set_params(category_penalty=0).fit(X, y).tree_.feature[0] == 0


def test_rare_levels_win_when_they_matter(rng):
    X = np.column_stack([rng.integers(0, 3, 5000), rng.integers(0, 1000, 5000), rng.standard_normal(5000)])
    model = make("gini").fit(X, rng.integers(0, 2, 1000)[X[:, 1].astype(int)])
    assert model.tree_.feature.tolist() == [1, -2, -2]


def test_category_columns_cost_little_on_flights(data_file):
    X = pd.read_parquet(data_file("flights.parquet"))
    y, is_test = X.pop("target"), np.arange(len(X)) % 5 == 4

    def error(columns):
        model = DecisionTreeRegressor(max_depth=12).fit(columns[~is_test], y[~is_test])
        return np.sqrt(np.mean((model.predict(columns[is_test]) - y[is_test]) ** 2))

    assert error(X) <= 1.02 * error(X.select_dtypes("number"))
