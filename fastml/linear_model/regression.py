"""LinearRegression and Ridge."""

from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastml.backends.blas import one_blas_thread
from fastml.backends.rows import Rows
from fastml.inputs import Features, read_features, read_numbers, read_target, read_weights
from fastml.linear_model import least_squares, passes
from fastml.linear_model.gradient_descent import Schedule, descend
from fastml.linear_model.inference import summarise_least_squares
from fastml.linear_model.iterative import fit_iteratively
from fastml.linear_model.least_squares import SMALL_SIZE, Fit, Problem
from fastml.linear_model.model import DEFAULT_MAX_ITER, LinearModel, copy_scores, warn_unconverged
from fastml.linear_model.normal_equations import Sums
from fastml.linear_model.summary import Summary
from fastml.linear_model.wide import fit_wide
from fastml.parameters import BOOLEAN, N_JOBS, NONE, SEED, Rule, integer, number, one_of

MOST_SPARSE_DIRECT_COLUMNS = 256  # beyond this, conjugate gradients are tried first
MOST_GRAM_COLUMNS = 4096  # for sparse or streamed input, where the Gram matrix can dwarf the rows


class _LeastSquares(MultiOutputMixin, RegressorMixin, LinearModel):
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

    def _alphas(self, n_targets: int) -> np.ndarray:
        return np.zeros(n_targets)

    def _is_flat(self, y: np.ndarray) -> bool:
        """Whether `coef_` and predictions drop the axis of targets."""
        return y.ndim == 1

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
            fit, extras = self._solve(rows, problem)
        return self._adopt_fit(rows.features, y, fit, **extras)

    @available_if(lambda self: self.solver != "gd")
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far, and give the model that one `fit` on them all would.

        Takes the same arguments as `fit`. Memory does not grow with the rows.
        """
        rows, problem, y = self._read(X, y, sample_weight)
        features, earlier = rows.features, vars(self).get("_sums_")
        _require_narrow(features, "partial_fit")
        if "coef_" in vars(self):
            self._check_columns(features.n_columns, features.names)
            features = Features(features.values, vars(self).get("feature_names_in_"))
            earlier = self._require_sums("partial_fit")
            if (len(earlier.shift) - earlier.n_terms, earlier.intercept) != (
                len(problem.alphas),
                problem.intercept,
            ):
                raise ValueError(
                    "fit_intercept and the number of targets must stay as they were in earlier calls."
                )
        with np.errstate(all="ignore"):
            fit = least_squares.fit_sums(
                least_squares.measure_exactly(rows, problem.intercept, earlier), problem
            )
        return self._adopt_fit(features, y, fit)

    def predict(self, X: Any) -> np.ndarray:
        """The predictions, shaped (n_samples,) or (n_samples, n_targets)."""
        features = self._read_query(X)
        shape = features.n_rows, *self.coef_.shape[:-1]
        out = np.empty(shape, self._float_dtype(features))
        self._score_rows(features, copy_scores, out[:, 0] if shape[1:] == (1,) else out)
        return out

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Problem, np.ndarray]:
        self._check_parameters()
        features = read_features(X)
        y = read_numbers(read_target(y, features.n_rows, several=True))
        Y = y.reshape(len(y), -1)
        rows = self._rows(features, Y, read_weights(sample_weight, features.n_rows))
        return rows, Problem(self._alphas(Y.shape[1]), bool(self.fit_intercept), bool(self.positive)), y

    def _solve(self, rows: Rows, problem: Problem) -> tuple[Fit, dict[str, Any]]:
        """The fit, and any further fitted attributes."""
        features = rows.features
        if not features.is_sparse:
            wide = features.n_columns >= max(features.n_rows, SMALL_SIZE)
            if not (wide and problem.positive and problem.alphas.any()):
                return (fit_wide if wide else least_squares.fit_tall)(rows, problem), {}
        elif self.solver == "cholesky" or features.n_columns <= MOST_SPARSE_DIRECT_COLUMNS:
            _require_narrow(features, "solver='cholesky' on sparse X")
            return least_squares.fit_tall(rows, problem), {}

        may_go_direct = features.n_columns <= MOST_GRAM_COLUMNS and self.max_iter is None
        budget = _passes_worth_a_direct_fit(features) if may_go_direct else self.max_iter or DEFAULT_MAX_ITER
        fit, converged = fit_iteratively(rows, problem, self.tol, budget)
        if not converged and may_go_direct:
            return least_squares.fit_tall(rows, problem), {}
        if not converged:
            warn_unconverged(fit.solver, fit.n_passes)
        return fit, {}

    def _adopt_fit(self, features: Features, y: np.ndarray, fit: Fit, **extras: Any) -> Self:
        if not abs(fit.theta).max() <= np.finfo(features.dtype).max:
            passes.refuse_extreme_values(features)
        theta = fit.theta.astype(features.dtype)
        coef, intercept = theta[0, 1:] if self._is_flat(y) else theta[:, 1:].copy(), theta[:, 0].copy()
        if fit.rank is not None and isinstance(self, LinearRegression):
            extras |= {"rank_": fit.rank, "_row_gram_": fit.row_gram}
        return self._adopt(
            features.n_columns,
            features.names,
            coef_=coef,
            intercept_=0.0 if not self.fit_intercept else intercept[0] if y.ndim == 1 else intercept,
            n_iter_=fit.n_passes,
            solver_=fit.solver,
            _sums_=fit.sums,
            _alphas_=self._alphas(len(theta)),
            **extras,
        )

    def _require_sums(self, purpose: str) -> Sums:
        self._require_fitted()
        if self._sums_ is None:
            raise ValueError(
                f"{purpose} needs the columns' Gram matrix, which this fit did not form. That is so with "
                f"solver='gd', with more columns than rows, and with sparse X of over "
                f"{MOST_SPARSE_DIRECT_COLUMNS} columns unless solver='cholesky'."
            )
        return self._sums_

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
        if self.positive or self._alphas_.any():
            raise ValueError(
                "summary() needs a plain fit: a penalty or positive=True invalidates its figures."
            )
        if not 0 <= target < len(self._alphas_):
            raise ValueError(f"target must be from 0 to {len(self._alphas_) - 1}. Got {target!r} instead.")
        return summarise_least_squares(sums, target, self._term_names(), level)


def _require_narrow(features: Features, purpose: str) -> None:
    if features.n_columns > MOST_GRAM_COLUMNS:
        raise ValueError(
            f"{purpose} holds a Gram matrix, and so takes at most {MOST_GRAM_COLUMNS} columns. "
            f"X has {features.n_columns}."
        )


def _passes_worth_a_direct_fit(features: Features) -> int:
    direct = 4 * passes.gram_effort(features) + features.n_columns**3 / 4 / max(1, features.values.size)
    return min(int(100 + direct / passes.score_effort(features, 1)), DEFAULT_MAX_ITER)


class LinearRegression(_LeastSquares):
    """Ordinary least squares: minimises Σ w(y − x·coef − intercept)².

    Columns need no scaling. Where several solutions fit equally well, it gives the shortest.

    Parameters
    ----------
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Has no effect: X is never changed.
    tol : float, default=1e-8
        For iterative solvers only. On wide sparse X, the factor by which the gradient must shrink. With
        ``solver="gd"``, the largest slope at which to stop; 0 runs every epoch.
    n_jobs : int, optional
        Threads. None uses every core that the process may.
    positive : bool, default=False
        Allow no negative coefficient.
    solver : {"auto", "cholesky", "gd"}, default="auto"
        "cholesky" forms the Gram matrix even of wide sparse X. "gd" is the textbook's batch gradient descent.
    learning_rate : float, default=0.1
        The step of ``solver="gd"``.
    max_iter : int, optional
        The most epochs or iterations; None is 10,000.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int
        The rank of X, centred if there is an intercept. Absent after an iterative solver.
    singular_ : ndarray of shape (min(n_samples, n_features),)
        Its singular values, worked out when asked for. Absent after an iterative solver.
    solver_ : str
        What ran.
    n_iter_ : int
        Passes, epochs or iterations.
    loss_curve_ : list of float
        With ``solver="gd"``, half the mean squared error at the start of each epoch.
    """

    _rules = _LeastSquares._rules | {
        "solver": one_of("auto", "cholesky", "gd"),
        "learning_rate": number(0, ends="()"),
    }
    rank_: int
    _row_gram_: np.ndarray | None

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float = 0.1,
        max_iter: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter

    def _solve(self, rows: Rows, problem: Problem) -> tuple[Fit, dict[str, Any]]:
        if self.solver != "gd":
            return super()._solve(rows, problem)
        if self.positive:
            raise ValueError("solver='gd' does not support positive=True.")
        schedule = Schedule(self.learning_rate, self.max_iter or DEFAULT_MAX_ITER, self.tol)
        theta, curve, converged = descend(rows, len(problem.alphas), 0, problem.intercept, schedule)
        if not converged:
            warn_unconverged("gd", len(curve))
        return Fit(theta, "gd", len(curve)), {"loss_curve_": curve}

    @property
    def singular_(self) -> np.ndarray:
        rank = self.rank_
        with one_blas_thread():
            if self._row_gram_ is not None:
                values = np.sqrt(linalg.eigvalsh(self._row_gram_)[::-1].clip(0))
            else:
                sums = self._require_sums("singular_")
                values = linalg.svdvals(least_squares.solve(sums, 0).triangle[1:, 1 : sums.n_terms])[
                    : sums.n_rows
                ]
        values[rank:] = 0
        return values.astype(self.coef_.dtype)


class Ridge(_LeastSquares):
    """Least squares with an L2 penalty: minimises Σ w(y − x·coef − intercept)² + α‖coef‖².

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
    fit_intercept : bool, default=True
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int, optional
        The most iterations on wide sparse X; None is 10,000.
    tol : float, default=1e-8
        On wide sparse X, the factor by which the gradient must shrink.
    solver : str, default="auto"
        Any of scikit-learn's names; all lead to the same optimum. "cholesky" forms the Gram matrix even
        of wide sparse X.
    positive : bool, default=False
        Allow no negative coefficient.
    random_state : int or RandomState, optional
        Has no effect: nothing is random.
    n_jobs : int, optional
        Threads. None uses every core that the process may.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    solver_ : str
        What ran.
    n_iter_ : int
        Passes or iterations.
    """

    _rules = _LeastSquares._rules | {
        "alpha": number(0) | Rule(lambda value: np.ndim(value) == 1, "an array of such numbers"),
        "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
        "random_state": SEED,
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _alphas(self, n_targets: int) -> np.ndarray:
        alphas = np.array(self.alpha, float, ndmin=1)
        if len(alphas) not in (1, n_targets):
            raise ValueError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != {n_targets}."
            )
        if not 0 <= alphas.min() <= alphas.max() < np.inf:
            raise ValueError(f"alpha must be finite and not negative. Got {self.alpha!r} instead.")
        return alphas.repeat(n_targets // len(alphas))

    def _is_flat(self, y: np.ndarray) -> bool:
        return y.size == len(y)
