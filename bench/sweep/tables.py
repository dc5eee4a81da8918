"""The sweep's data, in each form that users hold it. No BLAS runs here, so none is left spinning."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

Shape = tuple[int, int]

CELLS_PER_SPARSE_ROW = 30
USUAL_FORM = "float64"
DENSE_FORMS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(np.asfortranarray(X), orient="row"),
}


class Sample(NamedTuple):
    X: Any
    y: np.ndarray


@lru_cache(maxsize=8)
def _cells(n_rows: int, n_columns: int, is_sparse: bool, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    if is_sparse:
        density = min(0.25, CELLS_PER_SPARSE_ROW / n_columns)
        return sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=rng)
    X = rng.standard_normal((n_rows, n_columns))
    X[:, 1:] += 0.7 * X[:, :-1]  # neighbouring columns are correlated
    return X


@lru_cache(maxsize=4)
def sample(shape: Shape, form: str, classes: int | None, outputs: int, seed: int = 0) -> Sample:
    """Targets are noisy linear scores or, given a number of `classes`, equal slices of one score."""
    X = _cells(*shape, form == "sparse", seed)
    weights = np.random.default_rng(1000).standard_normal((shape[1], outputs))
    scores = X @ weights if form == "sparse" else np.einsum("ij,jk", X, weights)
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    y = scores + 0.5 * np.random.default_rng(2000 + seed).standard_normal(scores.shape)
    if classes is not None:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return Sample(X if form == "sparse" else DENSE_FORMS[form](X), y[:, 0] if outputs == 1 else y)
