import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.inputs import read_features

TABLE = np.array([[1.0, 0, 3], [0, 1, 6], [7, 0, 0], [2, 1, 1]])
COLUMNS = dict(zip("abc", TABLE.T, strict=True))

FORMS = {
    "list": TABLE.tolist(),
    "integers": TABLE.astype(np.uint8),
    "big-endian": TABLE.astype(">f8"),
    "float16": TABLE.astype(np.float16),
    "objects": TABLE.astype(object),
    "strided": np.repeat(TABLE, 2, axis=1)[:, ::2],
    "reversed": TABLE[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": np.frombuffer(b"\0" + TABLE.tobytes(), offset=1).reshape(4, 3),
    "masked": np.ma.array(TABLE),
    "coo": sparse.coo_matrix(TABLE.astype(int)),
    "csr": sparse.csr_array(TABLE),
    "pandas": pd.DataFrame(COLUMNS).astype({"a": int, "b": bool}),
    "nullable": pd.DataFrame(COLUMNS).astype({"a": "Int64", "b": "boolean", "c": "Float64"}),
    "arrow-backed": pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "object column": pd.DataFrame(COLUMNS).astype({"a": object}),
    "sparse columns": pd.DataFrame(COLUMNS).astype(pd.SparseDtype(float, 0)),
    "polars": pl.DataFrame(COLUMNS).cast({"a": pl.Int8, "b": pl.Boolean}),
    "plain polars": pl.DataFrame(COLUMNS).cast({"a": pl.Int32, "b": pl.Float32}),
    "arrow": pa.table(COLUMNS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_blocks(name):
    block = read_features(FORMS[name]).block(slice(1, 3))
    assert block.dtype == np.float64
    if sparse.issparse(block):
        block = block.toarray()
    assert_array_equal(block, TABLE[1:3])
    assert block.itemsize in block.strides


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_read_in_place(dtype, order, tmp_path):
    np.save(tmp_path / "X.npy", TABLE.astype(dtype, order=order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for X in (mapped, np.asarray(mapped), pd.DataFrame(mapped, copy=False)):
        assert np.shares_memory(read_features(X).block(slice(1, 3)), mapped)


def test_duplicate_sparse_entries_are_summed_in_a_copy():
    X = sparse.csr_array(([1.0, 2, 4], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert_array_equal(read_features(X).values.data, [2, 5])
    assert_array_equal(X.data, [1, 2, 4])


def test_sparse_indices_out_of_range_are_refused():
    X = sparse.csr_array(TABLE)
    X.indices[-1] = 3
    with pytest.raises(ValueError, match="indices"):
        read_features(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1.0, 2], "b": pd.array([1, None], "Int64")}), "NaN, in column 'b', row 1"),
        (pd.DataFrame({"b": pd.array([True, None], "boolean")}), "NaN, in column 'b', row 1"),
        (pd.DataFrame({"b": [1, pd.NA]}), "NaN, in column 'b', row 1"),
        (pl.DataFrame({"a": [1, 2], "b": [1, None]}), "NaN, in column 'b', row 1"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "NaN, in column 1, row 0"),
        (np.array([[1, pd.NA]]), "NaN, in column 1, row 0"),
        ([[1, None]], "NaN, in column 1, row 0"),
        (sparse.csc_array([[0, 0], [0, np.inf]]), "infinity.*column 1, row 1"),
        (pd.DataFrame({"a": [1], "town": ["Oslo"]}), "'town' of X is not numeric.*OneHotEncoder"),
        (pd.DataFrame({"town": pd.Categorical(["Oslo"])}), "'town' of X is not numeric"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "'day' of X is not numeric"),
        (np.array([["1", "x"]]), "Column 1 of X is not numeric"),
        (pl.LazyFrame(COLUMNS), "Collect"),
        (np.ones(3), "Expected 2D array"),
        (np.ones((0, 3)), "0 sample"),
        (pd.DataFrame({"a": []}), "0 sample"),
        (np.ones((2, 2), complex), "Complex"),
        (pd.DataFrame({"a": [1j]}), "(?i)complex"),
    ],
)
def test_bad_input_is_refused_by_name(X, message):
    with pytest.raises(ValueError, match=message):
        read_features(X).require_finite()
