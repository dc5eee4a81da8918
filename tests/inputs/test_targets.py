import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes, unsigned_integer_dtypes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

from fastml.inputs import encode_labels, read_target, read_weights, weigh_classes


@given(arrays(integer_dtypes() | unsigned_integer_dtypes() | st.just(bool), st.integers(1, 300)))
def test_labels_are_encoded_as_by_sorting(labels):
    classes, codes = encode_labels(labels)
    assert classes.dtype == labels.dtype
    assert_array_equal(classes, np.unique(labels))
    assert_array_equal(classes[codes], labels)


@pytest.mark.parametrize(
    "y",
    [
        ["是", "否", "是"],
        [2.0, -1e300, 2.0],
        pd.Series(["б", "а", "б"]),
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.Series([5, 3, 5], dtype="Int64"),
        pd.Series([True, False, True], dtype="boolean"),
        pl.Series(["b", "a", "b"], dtype=pl.Categorical),
    ],
)
def test_labels_come_back_as_given(y):
    classes, codes = encode_labels(read_target(y, 3))
    assert_array_equal(codes, [1, 0, 1])
    assert classes[codes].tolist() == list(y)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, np.nan], "y contains NaN"),
        ([1, np.inf], "y contains infinity"),
        (["a", None], "missing"),
        (["a", np.nan], "missing"),
        (np.array(["a", pd.NA]), "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        (pl.Series(["a", None]), "missing"),
        (np.ma.array([1, 2], mask=[0, 1]), "missing"),
        (np.array(["2020", "NaT"], "M8[D]"), "missing"),
        ([0.5, 1], "continuous"),
        (np.array(["a", 1], dtype=object), "of one kind"),
        ([1, 2, 3], "X has 2, y 3"),
        (np.ones((2, 2)), "1d array"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(read_target(y, 2))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "Negative"),
        ([0, 0], "non-zero"),
        ([1, np.nan], "NaN"),
        ([1], "shape"),
        (["a", "b"], "numbers"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3}, {"a": 2, "b": 0, "c": 1, "absent": 9}])
def test_class_weights_are_scikit_learns(class_weight):
    y = np.array(list("abaacab"))
    assert_allclose(
        weigh_classes(class_weight, *encode_labels(y), None), compute_sample_weight(class_weight, y)
    )


def test_a_misspelt_class_is_refused():
    with pytest.raises(ValueError, match="not in class_weight"):
        weigh_classes({"A": 2, "b": 1}, *encode_labels(np.array(["a", "b"])), None)
