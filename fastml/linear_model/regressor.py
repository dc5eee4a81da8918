"""What LinearRegression and Ridge share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils.metaestimators import available_if

from fastml.backends.chunked_rows import AnyFeatures, AnyRows
from fastml.backends.opening import open_chunks
from fastml.backends.rows import Rows
from fastml.backends.threads import count_threads
from fastml.inputs import Features, is_chunked, read_numbers, read_target, read_weights
from fastml.inputs.features import read_with_rounding
from fastml.linear_model.least_squares import routes
from fastml.linear_model.least_squares.inference import summarise_least_squares
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.least_squares.sums import Sums
from fastml.linear_model.least_squares.tall import fit_chunk
from fastml.linear_model.model import LinearModel, round_theta, warn_unconverged
from fastml.linear_model.summary import Summary
from fastml.parameters import BOOLEAN, N_JOBS, NONE, integer, number
from fastml.queries import lazy_on_chunks
from fastml.scoring import RegressorMixin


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
        X : array, frame, sparse matrix or Dask collection of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.
        """
        rows, problem, y_shape = self._read(X, y, sample_weight)
        with np.errstate(all="ignore"), _blaming_bad_targets(rows):  # results are checked instead
            fit = self._solve(rows, problem)
        if not fit.converged:
            warn_unconverged(fit.solver, fit.iterations)
        return self._adopt_fit(rows.features, rows.features.names, y_shape, problem, fit)

    @available_if(lambda self: self.solver != "gd")
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far, and give the model that one `fit` on them all would.

        Takes the same arguments as `fit`. Memory does not grow with the rows. Rows of weight 0 add nothing,
        so a model that has seen no others is still unfitted.
        """
        rows, problem, y_shape = self._read(X, y, sample_weight, zero_weights=True)
        features, names, earlier = rows.features, rows.features.names, None
        routes.require_narrow(features, "partial_fit")
        if "coef_" in vars(self):
            self._check_columns(features.n_columns, features.names)
            names = vars(self).get("feature_names_in_")
            earlier = self._require_sums("partial_fit")
            if earlier.n_targets != len(problem.alphas) or earlier.intercept != problem.intercept:
                raise ValueError("fit_intercept and the number of targets must stay as in earlier calls.")
        with np.errstate(all="ignore"), _blaming_bad_targets(rows):
            fit = fit_chunk(rows, problem, earlier)
        return self if fit is None else self._adopt_fit(features, names, y_shape, problem, fit)

    @lazy_on_chunks
    def predict(self, X: Any) -> np.ndarray:
        """The predictions, shaped (n_samples,) or (n_samples, n_targets)."""
        features = self._read_query(X)
        out = np.empty((features.n_rows, *self.coef_.shape[:-1]), self._float_dtype(features))
        return self._score_rows(features, None, out)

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

    def _read(
        self, X: Any, y: Any, sample_weight: Any, zero_weights: bool = False
    ) -> tuple[AnyRows, Problem, tuple[int, ...]]:
        """Alongside the rows, y has a column for each target. Also gives the shape of one row of y."""
        self._check_parameters()
        rows: AnyRows
        if is_chunked(X):
            threads = count_threads(self.n_jobs)
            rows, targets = open_chunks(
                X,
                y,
                sample_weight,
                threads,
                "numbers",
                several=True,
                read=read_with_rounding,
                zero_weights=zero_weights,
            )
            y_shape = targets.shape
            rows = rows if y_shape else rows.with_alongside(lambda y, weights: (y[:, None], weights))
        else:
            features = read_with_rounding(X)
            if not _rides_on_first_pass(y, features, sample_weight):
                y = read_target(y, features.n_rows, several=True)
            weights = read_weights(sample_weight, features.n_rows, may_be_zero=zero_weights)
            rows, y_shape = self._rows(features, read_numbers(y).reshape(len(y), -1), weights), y.shape[1:]
        alphas = self._alphas(y_shape[0] if y_shape else 1)
        return rows, Problem(alphas, bool(self.fit_intercept), bool(self.positive)), y_shape

    def _alphas(self, n_targets: int) -> np.ndarray:
        return np.zeros(n_targets)

    def _is_flat(self, y_shape: tuple[int, ...]) -> bool:
        """Whether `coef_` and predictions drop the axis of targets."""
        return not y_shape

    def _solve(self, rows: AnyRows, problem: Problem) -> Fit:
        return routes.fit_least_squares(rows, problem, self.solver == "cholesky", self.tol, self.max_iter)

    def _own_attributes(self, fit: Fit) -> dict[str, Any]:
        return {}

    def _adopt_fit(
        self,
        features: AnyFeatures,
        names: np.ndarray | None,
        y_shape: tuple[int, ...],
        problem: Problem,
        fit: Fit,
    ) -> Self:
        theta = round_theta(fit.theta, features)
        intercept = theta[:, 0].copy() if y_shape else theta[0, 0]
        return self._adopt(
            features.n_columns,
            names,
            coef_=theta[0, 1:] if self._is_flat(y_shape) else theta[:, 1:].copy(),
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


def _rides_on_first_pass(y: Any, features: Features, sample_weight: Any) -> bool:
    """Whether y needs only its check for NaN, and the solver's first pass is sure to meet every value."""
    is_plain = type(y) is np.ndarray and y.dtype.kind == "f" and y.shape == (features.n_rows,)
    is_tall = not features.is_sparse and features.n_rows > features.n_columns
    return is_plain and is_tall and sample_weight is None


@contextmanager
def _blaming_bad_targets(rows: AnyRows) -> Iterator[None]:
    try:
        yield
    except ValueError:
        if isinstance(rows, Rows):
            try:
                read_target(rows.alongside[0], rows.features.n_rows, several=True)
            except ValueError as error:
                raise error from None
        raise
