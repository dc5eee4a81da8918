"""Plain forms of the objectives that the reference leaves out, and data in the forms that users hold it."""

import json

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

FORMS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "sparse": sparse.csr_array,
}


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def with_ones(X):
    return np.column_stack([np.ones(X.shape[0]), dense(X)])


def theta_of(model):
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([np.broadcast_to(model.intercept_, len(coef)), coef]).astype(float)


def regression(rng, n, d, n_targets=None):
    X = rng.normal(size=(n, d)) * rng.uniform(0.5, 4, d) + rng.normal(size=d)
    shape = () if n_targets is None else (n_targets,)
    return X, X @ rng.normal(size=(d, *shape)) + 3 + rng.normal(size=(n, *shape))


def classification(rng, n, d, n_classes=2):
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) / 2
    scores = X @ rng.normal(size=(d, n_classes)) / np.sqrt(d) + rng.gumbel(size=(n, n_classes))
    return X, scores.argmax(axis=1)


def least_squares(X, y, weights=None, alpha=0.0, intercept=True):
    """The shortest solution, by SVD, as rows of θ."""
    X, Y = dense(X), y.reshape(len(y), -1)
    weights = np.ones(len(y)) if weights is None else weights
    x_mean, y_mean = (np.average(table, 0, weights) * intercept for table in (X, Y))
    roots, d = np.sqrt(weights)[:, None], X.shape[1]
    left, right = (X - x_mean) * roots, (Y - y_mean) * roots
    if alpha:
        left, right = np.vstack([left, np.sqrt(alpha) * np.eye(d)]), np.pad(right, [(0, d), (0, 0)])
    coef = np.linalg.lstsq(left, right, rcond=1e-11)[0]
    return np.vstack([y_mean - x_mean @ coef, coef]).T


def softmax_loss(theta, X, y, weights=None):
    """The summed loss and its slopes. One row of θ stands for two classes."""
    z = theta[:, 0] + X @ theta[:, 1:].T
    logs = special.log_softmax(np.column_stack([0 * z, z]) if len(theta) == 1 else z, axis=1)
    weights, own = np.ones(len(y)) if weights is None else weights, np.eye(logs.shape[1])[y]
    errors = ((np.exp(logs) - own) * weights[:, None])[:, -len(theta) :]
    return -weights @ logs[np.arange(len(y)), y], np.column_stack([errors.sum(axis=0), errors.T @ X])


def objective(model, X, y, weights=None, C=1.0, l1_ratio=0.0):
    theta = theta_of(model)
    penalty = (1 - l1_ratio) / 2 * np.sum(theta[:, 1:] ** 2) + l1_ratio * abs(theta[:, 1:]).sum()
    return softmax_loss(theta, X, y, weights)[0] + penalty / C


def optimality_error(model, X, y, C=1.0, l1_ratio=0.0):
    """The steepest slope that the L1 penalty does not absorb. It is zero at the optimum alone."""
    theta = theta_of(model)
    slopes, coef, l1 = softmax_loss(theta, X, y)[1], theta[:, 1:], l1_ratio / C
    smooth = slopes[:, 1:] + (1 - l1_ratio) / C * coef
    errors = np.where(coef == 0, np.maximum(abs(smooth) - l1, 0), smooth + l1 * np.sign(coef))
    return max(abs(errors).max(), abs(slopes[:, 0]).max() * model.fit_intercept)


def peer_logistic(C=1.0, **parameters):
    """scikit-learn's model, run to its optimum. Its releases differ on whether they take C or alpha."""
    strength = {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
    return LogisticRegression(**{"solver": "newton-cholesky", "tol": 1e-12} | strength | parameters)


NIST = ["Norris", "Pontius", "NoInt1", "Filip", "Longley", "Wampler1", "Wampler3", "Wampler5"]


def nist(data_file, name):
    problem = json.loads(data_file("nist_strd.json").read_text())[name]
    X = np.array(problem["x"])
    return (
        X ** np.arange(1, problem["degree"] + 1) if problem["degree"] else X,
        np.array(problem["y"]),
        problem,
    )


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
