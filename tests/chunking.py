"""Tables as a cluster really holds them."""

from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed

UNEVEN = (0.3, 0, 0.01, 0.44, 0, 0.25)
OTHERWISE = (0.5, 0.45, 0, 0.05)


def chunked(data, shares=UNEVEN):
    """An array, sparse matrix, frame or series as a Dask collection, its rows shared out like this."""
    edges = np.round(np.cumsum([0, *shares]) / sum(shares) * data.shape[0]).astype(int)
    if isinstance(data, pd.DataFrame | pd.Series):
        parts = [delayed(data.iloc[start:stop]) for start, stop in pairwise(edges)]
        return dd.from_delayed(parts, meta=data.iloc[:0])
    return da.from_array(data, (tuple(np.diff(edges).tolist()), *data.shape[1:]), asarray=False)
