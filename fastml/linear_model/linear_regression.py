"""LinearRegression."""

from functools import partial
from typing import Any

import numpy as np

from fastml.backends.background import interruptibly
from fastml.backends.blas import one_blas_thread
from fastml.backends.chunked_rows import AnyRows
from fastml.linear_model.gradient_descent import Schedule, descend
from fastml.linear_model.least_squares.normal_equations import solve
from fastml.linear_model.least_squares.problem import Fit, Problem
from fastml.linear_model.passes import DEFAULT_MAX_ITER
from fastml.linear_model.regressor import LinearRegressor
from fastml.parameters import number, one_of


class LinearRegression(LinearRegressor):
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

    _rules = LinearRegressor._rules | {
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

    @property
    def singular_(self) -> np.ndarray:
        rank = self.rank_
        with one_blas_thread():
            if self._row_gram_ is not None:
                values = np.sqrt(interruptibly(partial(np.linalg.eigvalsh, self._row_gram_))[::-1].clip(0))
            else:
                sums = self._require_sums("singular_")
                centred = solve(sums, 0).triangle[1:, 1 : sums.n_terms]
                values = interruptibly(partial(np.linalg.svdvals, centred))[: sums.n_rows]
        values[rank:] = 0
        return values.astype(self.coef_.dtype)

    def _solve(self, rows: AnyRows, problem: Problem) -> Fit:
        if self.solver != "gd":
            return super()._solve(rows, problem)
        if self.positive:
            raise ValueError("solver='gd' does not support positive=True.")
        schedule = Schedule(self.learning_rate, self.max_iter or DEFAULT_MAX_ITER, self.tol)
        theta, curve, converged = descend(rows, True, len(problem.alphas), 0, problem.intercept, schedule)
        return Fit(theta, "gd", len(curve), converged, loss_curve=curve)

    def _own_attributes(self, fit: Fit) -> dict[str, Any]:
        if fit.loss_curve is not None:
            return {"loss_curve_": fit.loss_curve}
        return {} if fit.rank is None else {"rank_": fit.rank, "_row_gram_": fit.row_gram}
