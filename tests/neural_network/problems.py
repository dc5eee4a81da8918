"""Small problems, and quiet ways to fit them."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning


def problem(kind, n_rows=61, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    z = X @ rng.standard_normal((n_columns, 4)) / np.sqrt(n_columns)
    return X, {
        "binary": z[:, 0] > 0,
        "classes": z.argmax(axis=1),
        "labels": (z > 0).astype(int),
        "number": z[:, 0],
        "numbers": z,
        "counts": rng.poisson(np.exp(z[:, 0])),
    }[kind]


def fit(model, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(*arguments, **keywords)


def flat(model):
    return np.concatenate([array.ravel() for array in model.coefs_ + model.intercepts_])
