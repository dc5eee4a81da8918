"""What LinearRegression and Ridge share."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastml.backends.rows import Rows
from fastml.inputs import Features, read_features, read_numbers, read_target, read_weights
from fastml.linear_model.least_squares import routes
from fastml.linear_model.least_squares.inference import summarise_least_squares
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.least_squares.tall import fit_chunk
from fastml.linear_model.model import LinearModel, copy_scores, round_theta, warn_unconverged
from fastml.linear_model.summary import Summary
from fastml.parameters import BOOLEAN, N_JOBS, NONE, integer, number


class LinearRegressor(MultiOutputMixin, RegressorMixin, LinearModel):
    _rules = {
        "fit_intercept": BOOLEAN,
        "copy_X": BOOLEAN,
        "tol": number(0),
        "max_iter": NONE | integer(1),
        "n_jobs": N_JOBS,
        "positive": BOOLEAN,
    }
    fit_intercept: bool
    positive: bool
    solver: str
    tol: float
    max_iter: int | None
    _sums_: Sums | None
    _is_plain_: bool  # neither penalised nor constrained

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.
        """
        rows, problem, y = self._read(X, y, sample_weight)
        with np.errstate(all="ignore"):  # results are checked instead
            fit = self._solve(rows, problem)
        if not fit.converged:
            warn_unconverged(fit.solver, fit.iterations)
        return self._adopt_fit(rows.features, y, problem, fit)

    @available_if(lambda self: self.solver != "gd")
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far, and give the model that one `fit` on them all would.

        Takes the same arguments as `fit`. Memory does not grow with the rows.
        """
        rows, problem, y = self._read(X, y, sample_weight)
        features, earlier = rows.features, None
        routes.require_narrow(features, "partial_fit")
        if "coef_" in vars(self):
            self._check_columns(features.n_columns, features.names)
            features = Features(features.values, vars(self).get("feature_names_in_"))
            earlier = self._require_sums("partial_fit")
            if earlier.n_targets != len(problem.alphas) or earlier.intercept != problem.intercept:
                raise ValueError("fit_intercept and the number of targets must stay as in earlier calls.")
        with np.errstate(all="ignore"):
            fit = fit_chunk(rows, problem, earlier)
        return self._adopt_fit(features, y, problem, fit)

    def predict(self, X: Any) -> np.ndarray:
        """The predictions, shaped (n_samples,) or (n_samples, n_targets)."""
        features = self._read_query(X)
        shape = features.n_rows, *self.coef_.shape[:-1]
        out = np.empty(shape, self._float_dtype(features))
        self._score_rows(features, copy_scores, out[:, 0] if shape[1:] == (1,) else out)
        return out

    def summary(self, level: float = 0.95, target: int = 0) -> Summary:
        """Coefficients with standard errors, t statistics, p-values and intervals, for an unpenalised fit.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the intervals.
        target : int, default=0
            Which column of y to report on.
        """
        sums = self._require_sums("summary()")
        if not self._is_plain_:
            raise ValueError(
                "summary() needs a plain fit: a penalty or positive=True would bias its figures."
            )
        if target not in range(sums.n_targets):
            raise ValueError(f"target must be from 0 to {sums.n_targets - 1}. Got {target!r} instead.")
        return summarise_least_squares(sums, target, self._term_names(), level)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Problem, np.ndarray]:
        self._check_parameters()
        features = read_features(X)
        y = read_numbers(read_target(y, features.n_rows, several=True))
        Y = y.reshape(len(y), -1)
        rows = self._rows(features, Y, read_weights(sample_weight, features.n_rows))
        return rows, Problem(self._alphas(Y.shape[1]), bool(self.fit_intercept), bool(self.positive)), y

    def _alphas(self, n_targets: int) -> np.ndarray:
        return np.zeros(n_targets)

    def _is_flat(self, y: np.ndarray) -> bool:
        """Whether `coef_` and predictions drop the axis of targets."""
        return y.ndim == 1

    def _solve(self, rows: Rows, problem: Problem) -> Fit:
        return routes.fit_least_squares(rows, problem, self.solver == "cholesky", self.tol, self.max_iter)

    def _own_attributes(self, fit: Fit) -> dict[str, Any]:
        return {}

    def _adopt_fit(self, features: Features, y: np.ndarray, problem: Problem, fit: Fit) -> Self:
        theta = round_theta(fit.theta, features)
        intercept = theta[0, 0] if y.ndim == 1 else theta[:, 0].copy()
        return self._adopt(
            features.n_columns,
            features.names,
            coef_=theta[0, 1:] if self._is_flat(y) else theta[:, 1:].copy(),
            intercept_=intercept if problem.intercept else 0.0,
            n_iter_=fit.iterations,
            solver_=fit.solver,
            _sums_=fit.sums,
            _is_plain_=not (problem.positive or problem.alphas.any()),
            **self._own_attributes(fit),
        )

    def _require_sums(self, purpose: str) -> Sums:
        self._require_fitted()
        if self._sums_ is None:
            raise ValueError(
                f"{purpose} needs the columns' Gram matrix, which this fit did not form. That is so with "
                f"solver='gd', with more columns than rows, and with sparse X of over "
                f"{routes.MOST_SPARSE_DIRECT_COLUMNS} columns unless solver='cholesky'."
            )
        return self._sums_
