"""Ridge."""

from typing import Any

import numpy as np

from fastml.linear_model.regressor import LinearRegressor
from fastml.parameters import SEED, Rule, number, one_of


class Ridge(LinearRegressor):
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

    _rules = LinearRegressor._rules | {
        "alpha": number(0)
        | Rule(lambda value: np.ndim(value) == 1 or type(value) is np.ndarray, "an array of such numbers"),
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
        if alphas.shape not in [(1,), (n_targets,)]:
            raise ValueError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != {n_targets}."
            )
        if not 0 <= alphas.min() <= alphas.max() < np.inf:
            raise ValueError(f"alpha must be finite and not negative. Got {self.alpha!r} instead.")
        return alphas.repeat(n_targets // len(alphas))

    def _is_flat(self, y_shape: tuple[int, ...]) -> bool:
        return y_shape in [(), (1,)]
