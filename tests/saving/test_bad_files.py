"""A file that is not a whole, consistent model gets one kind of error, which says what is wrong."""

import json
import pickle
import struct
import sys
import tracemalloc
import zipfile
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastml
from fastml.saving import ModelFileError
from tests.saving.editing import Parts, npy
from tests.saving.specimens import FRAME, specimen


@pytest.fixture
def parts_of(tmp_path):
    return lambda name: Parts(specimen(name), tmp_path / "model")


def assert_refused(path, words):
    """And with little memory."""
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=f"Cannot load .*model: .*({words})"):
            fastml.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e6 + 50 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_a_file_cut_short_anywhere(parts_of):
    path = parts_of("ridge").path
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert_refused(path, "cut short")


def test_a_flipped_bit_in_an_array(parts_of):
    parts = parts_of("ridge")
    data = bytearray(parts.path.read_bytes())
    data[data.index(parts.arrays["fitted.coef"].tobytes())] ^= 1
    parts.path.write_bytes(data)
    assert_refused(parts.path, "CRC.*fitted.coef")


def test_other_kinds_of_file(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(pickle.dumps(specimen("ridge")))
    assert_refused(path, "not written by fastml.save")
    with path.open("wb") as file:
        np.savez(file, coef=np.ones(3))
    assert_refused(path, "not written by fastml.save")


def test_compression_is_not_undone(parts_of):
    parts = parts_of("ridge")
    parts.document = json.dumps(parts.document).encode() + b" " * 10**7
    assert_refused(parts.write(zipfile.ZIP_DEFLATED), "is compressed")


def test_a_directory_that_claims_gigabytes(parts_of):
    path = parts_of("ridge").write()
    data = bytearray(path.read_bytes())
    struct.pack_into("<II", data, data.index(b"PK\1\2") + 20, 2**31, 2**31)
    path.write_bytes(data)
    assert_refused(path, "does not fit in the file")


def with_shape(shape, array):
    old, new = f"{array.shape}, }}".encode(), f"{shape}, }}".encode()
    return npy(array).replace(old.ljust(len(new)), new)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (with_shape((10**10, 4), np.ones((2, 4))), "header claims"),
        (with_shape((10**10, 0), np.ones((0, 4))), "header claims"),
        (np.array([print], object), "not an array of numbers"),
        (np.zeros(2, "f8,f8"), "not an array of numbers"),
        (np.array([2], np.uint8).view(bool), "neither 0 nor 1"),
        (np.array([2**31], np.uint32).view("U1"), "not Unicode"),
        (b"", "not an array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_are_not_what_they_say(array, words, parts_of):
    parts = parts_of("ridge")
    parts.arrays["fitted.coef"] = array
    assert_refused(parts.write(), words)


def test_deep_json_under_a_raised_recursion_limit(parts_of):
    parts, limit = parts_of("ridge"), sys.getrecursionlimit()
    parts.document = b'["\\\\", "]\\"]", ' + b"[" * 10**6
    sys.setrecursionlimit(10**7)
    try:
        assert_refused(parts.write(), "nested more than")
    finally:
        sys.setrecursionlimit(limit)


KEY = {"$array": ["parameters.random_state.0.npy"]}
BAD_FIELDS = [
    ("ridge", "version", 2, "version 2 of the format.*Upgrade fastml"),
    ("ridge", "format", "other", "not a fastml model"),
    ("ridge", "estimator", "save", "estimator must be one of"),
    ("ridge", "parameters.later", 1, "parameters.later is unknown.*newer"),
    ("ridge", "fitted.sums.later", 1, "fitted.sums.later is unknown.*newer"),
    ("ridge", "parameters.alpha", {"$later": []}, r"\$later is unknown.*newer"),
    ("ridge", "parameters.tol", "small", "'tol' parameter"),
    ("ridge", "fitted.intercept", {"$array": ["fitted.coef.npy"]}, "used twice"),
    ("ridge", "n_features", 5, "fitted.coef must be"),
    ("logistic", "feature_names", ["a"], "must name 4 columns"),
    ("logistic", "fitted.classes", {"$objects": ["a", "a"]}, "distinct"),
    ("logistic", "fitted.classes", {"$objects": [1, 2, 3]}, "fitted.coef must be"),
    ("logistic", "metadata_requests", {"partial_fit": {"classes": True}}, "no such metadata"),
    ("tree_cv", "parameters.cv", {"$splitter": ["GridSearchCV", {}]}, "not one of scikit-learn's splitters"),
    (
        "tree_outputs",
        "fitted.classes",
        [{"$strings": ["a"]}, {"$array": ["fitted.classes.1.npy"]}],
        "share a dtype",
    ),
    ("tree_regressor", "n_features", 2**31 - 1, "is_categorical must be"),
    ("neighbors_sparse", "n_features", 2**40, "over 67,108,864 columns"),
    ("neighbors", "fitted.metric", "haversine", "does not take"),
    ("network", "parameters.random_state", {"$random_state": [KEY, 10**6, 0, 0.0]}, "RandomState"),
    ("network", "fitted.training.n_rate_cuts", 10**12, "n_rate_cuts"),
    ("network", "fitted.out_activation", "identity", "do not suit"),
    ("network", "fitted.classes", {"$objects": [0, 1, 2, 3]}, "do not suit 3 outputs"),
]


@pytest.mark.parametrize(("name", "place", "value", "words"), BAD_FIELDS)
def test_bad_fields(name, place, value, words, parts_of):
    parts, (*above, last) = parts_of(name), place.split(".")
    reduce(getitem, above, parts.document)[last] = value
    assert_refused(parts.write(), words)


BAD_CELLS = [
    ("tree", "nodes.parent", 1, 1, "after its parent"),
    ("tree", "nodes.parent", -1, 1, "preorder"),
    ("tree", "nodes.column", 0, 3, "column that there is not"),
    ("tree", "nodes.column", -1, 0, "those with children"),
    ("tree", "nodes.threshold", -1, 0, "two children"),
    ("tree", "nodes.missing_child", 0, 0, "missing_child"),
    ("tree", "nodes.unseen_child", 0, -1, "unseen_child"),
    ("c45", "nodes.missing_child", 0, 1, "missing_child"),
    ("c45", "nodes.weight", 0, 0, "weight is impossible"),
    ("tree", "routes.category", -1, 4, "must name categories"),
    ("tree", "routes.child", 0, 0, "child of its node"),
    ("tree", "routes.bounds", 1, 10**9, "must rise"),
    ("tree", "shares.class", -1, 3, "impossible share"),
    ("tree_outputs", "shares.bounds", 1, 1, "must ascend"),
    ("tree_cv", "nodes.threshold", 0, np.nan, "either a threshold or routes"),
    ("tree_cv", "nodes.threshold", 0, np.inf, "no value leads"),
    ("neighbors_classifier", "labels.0", 0, 2, "not one of the classes"),
    ("neighbors_classifier", "rows", -1, np.nan, "contains NaN"),
    ("neighbors_sparse", "sparse_rows.column", 0, 4, "column that there is not"),
    ("network", "coefs.1", 0, np.inf, "finite"),
]


@pytest.mark.parametrize(("name", "place", "cell", "value", "words"), BAD_CELLS)
def test_bad_cells(name, place, cell, value, words, parts_of):
    parts = parts_of(name)
    parts.arrays[f"fitted.{place}"].flat[cell] = value
    assert_refused(parts.write(), words)


def test_parameters_that_a_file_predates_take_their_defaults(parts_of):
    parts = parts_of("logistic")
    del parts.document["parameters"]["learning_rate"]
    assert parts.load().get_params() == specimen("logistic").get_params()
    assert_array_equal(parts.load().predict_proba(FRAME), specimen("logistic").predict_proba(FRAME))
