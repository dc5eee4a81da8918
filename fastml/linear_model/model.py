"""What the linear estimators share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from fastml.alerts import warn
from fastml.backends.chunked_rows import AnyFeatures
from fastml.backends.rows import LEAST_BLOCK_WORK, Rows
from fastml.backends.threads import count_threads
from fastml.base import Estimator
from fastml.inputs import Features, read_features
from fastml.inputs.features import is_float_csr
from fastml.linear_model import blocks, passes

Finish = Callable[[np.ndarray, np.ndarray], Any]  # turns a block's scores into its rows of a result


class LinearModel(Estimator):
    coef_: Any
    intercept_: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_query(self, X: Any) -> Features:
        """Coefficients set by hand make a model too. Float CSR is checked later, a block at a time."""
        if "n_features_in_" not in vars(self) and "coef_" in vars(self):
            return read_features(X)
        if type(X) is np.ndarray or not is_float_csr(X):
            return super()._read_query(X)
        self._require_fitted()
        self._check_columns(X.shape[1], None)
        return Features(X)

    def _rows(self, features: Features, *alongside: np.ndarray | None) -> Rows:
        return Rows(features, alongside, count_threads(self.n_jobs))

    def _term_names(self) -> list[str]:
        names = vars(self).get("feature_names_in_", (f"x{column}" for column in range(self.n_features_in_)))
        return ["intercept", *names]

    def _dense_coef(self) -> np.ndarray:
        return self.coef_ if isinstance(self.coef_, np.ndarray) else self.coef_.toarray()

    def _float_dtype(self, features: Features) -> np.dtype:
        """Results are float32 only where both the model and the query are."""
        return features.dtype if self.coef_.dtype == np.float32 else np.dtype(np.float64)

    def _score_rows(self, features: Features, finish: Finish | None, out: np.ndarray) -> np.ndarray:
        """Without a `finish`, the scores are the result."""
        coef, (n_rows, n_columns) = self._dense_coef(), features.values.shape
        if coef.shape[-1] != n_columns:
            raise ValueError(f"coef_ has {coef.shape[-1]} columns, but X has {n_columns}.")
        theta = blocks.prepare(coef, self.intercept_, n_rows == 1)
        if features.n_cells * len(theta.coef) < LEAST_BLOCK_WORK:  # one block, so no pass to plan
            is_done = _score_block(theta, finish, features.block(), out)
        else:
            effort = passes.score_effort(features, theta.n_scores)
            is_done = all(self._rows(features, out).each(partial(_score_block, theta, finish), effort))
        if not is_done:
            replace(read_features(features.values), names=features.names).require_finite()
            raise ValueError("The scores overflow float64: X, or the model's coefficients, are too large.")
        return out


def _score_block(theta: blocks.Coefficients, finish: Finish | None, X: Any, results: np.ndarray) -> bool:
    """False if X is malformed, or some score is not finite."""
    if not (isinstance(X, np.ndarray) or blocks.is_sound(X)):
        return False
    if finish is None:
        return blocks.write_scores(X, theta, results)
    scores, finite = blocks.scores(X, theta)
    finish(scores, results)
    return finite


def round_theta(theta: np.ndarray, features: AnyFeatures) -> np.ndarray:
    """θ in the dtype of the table that it was fitted on."""
    if not abs(theta).max() <= np.finfo(features.dtype).max:
        passes.refuse_extreme_values(features)
    return theta.astype(features.dtype)


def warn_unconverged(solver: str, iterations: int) -> None:
    warn(
        f"The {solver} solver stopped after {iterations} iterations, short of the optimum that tol asks for. "
        "If that was max_iter, raise it.",
        ConvergenceWarning,
    )
