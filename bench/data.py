"""The generated data and real tables that benchmarks and tests share."""

import gzip
import os
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import fetch_openml, make_classification
from sklearn.feature_extraction.text import TfidfTransformer

FOLDER = Path(os.environ.get("FASTML_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
# The nearest OpenML set to each table, and how many of its rows to sample.
OPENML = {
    "adult": ("adult", 2, None),
    "california_housing": ("california_housing", 1, None),
    "covertype_sample": ("covertype", 3, 92_962),
    "fashion": ("Fashion-MNIST", 1, None),
    "flights": ("Airlines_DepDelay_1M", 1, 327_346),
    "letter": ("letter", 1, None),
    "magic": ("MagicTelescope", 1, None),
}

Problem = tuple[np.ndarray, np.ndarray]


def blobs(n: int, d: int, dtype: type = np.float32) -> Problem:
    X, y = make_classification(
        n, d, n_informative=d // 2, n_clusters_per_class=4, flip_y=0.05, random_state=0
    )
    return np.ascontiguousarray(X, dtype), y


def correlated(n: int, d: int, target: Literal["number", "label"], dtype: type = np.float64) -> Problem:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) @ (np.eye(d) + 3 * rng.standard_normal((d, d)) / np.sqrt(d))
    z = X @ rng.normal(0, 1.25 / np.sqrt(d), d)
    y = (z + rng.standard_normal(n)).astype(dtype) if target == "number" else rng.binomial(1, expit(z))
    return X.astype(dtype, copy=False), y


def words(n: int, d: int, k: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """`k` draws a row from a Zipf vocabulary of `d` words, as unit-length tf-idf."""
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, d + 1)
    draws = rng.choice(d, n * k, p=frequency / frequency.sum())
    counts = sparse.csr_matrix((np.ones(n * k), (np.repeat(np.arange(n), k), draws)), shape=(n, d))
    X = TfidfTransformer().fit_transform(counts)
    return X, rng.binomial(1, expit(3 * X @ rng.standard_normal(d)))


def frame(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """A real table with all its columns: from the data folder, else the nearest set on OpenML."""
    path = FOLDER / f"{name}.parquet"
    if path.exists():
        whole = pd.read_parquet(path)
        return whole.drop(columns="target"), whole["target"]
    title, version, n_rows = OPENML[name]
    X, y = fetch_openml(title, version=version, return_X_y=True, as_frame=True)
    kept = X.index if n_rows is None else X.sample(n_rows, random_state=0).index
    return X.loc[kept], y.loc[kept]


def table(name: str, dtype: type = np.float32) -> Problem:
    """A real table's numeric columns in C order, with word labels turned into codes."""
    X, y = frame(name)
    target = y.to_numpy() if pd.api.types.is_numeric_dtype(y) else pd.factorize(y, sort=True)[0]
    return np.ascontiguousarray(X.select_dtypes(["number", "bool"]), dtype), target


def fashion(part: Literal["train", "t10k"] = "train") -> Problem:
    """Fashion-MNIST's pixels, 0 to 255 as float32, and labels."""
    if not FASHION_FOLDER.exists():
        X, y = table("fashion")
        rows = slice(60_000) if part == "train" else slice(60_000, None)
        return X[rows], y[rows]

    def read(kind: str, header_bytes: int) -> np.ndarray:
        packed = (FASHION_FOLDER / f"{part}-{kind}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 784).astype(np.float32), read("labels-idx1", 8).astype(int)
