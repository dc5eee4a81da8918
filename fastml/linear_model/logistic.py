"""LogisticRegression."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from fastml.backends.rows import Rows
from fastml.inputs import encode_labels, read_features, read_target, read_weights, weigh_classes
from fastml.linear_model import blocks, passes
from fastml.linear_model.gradient_descent import Schedule, descend
from fastml.linear_model.inference import Evidence, summarise_logistic
from fastml.linear_model.likelihood import (
    MOST_NEWTON_PARAMETERS,
    MOST_SUMMARISED_COLUMNS,
    Fit,
    Problem,
    maximise_likelihood,
)
from fastml.linear_model.model import DEFAULT_MAX_ITER, LinearModel, copy_scores, warn_unconverged
from fastml.linear_model.steps import Ending
from fastml.linear_model.summary import Summary
from fastml.parameters import BOOLEAN, N_JOBS, NONE, SEED, VERBOSITY, instance_of, integer, number, one_of

WEIGHTLESS_LOG_ODDS = -1000  # of a class whose rows all have weight 0: its probability underflows to 0


class LogisticRegression(ClassifierMixin, LinearModel):
    """Binary or multinomial logistic regression, solved to the optimum on the columns as they are.

    Minimises C·Σ w·loss + (1 − l1_ratio)/2·‖coef‖² + l1_ratio·‖coef‖₁. Intercepts have no penalty.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", None}, optional
        Another way to set `l1_ratio`, or ``C=np.inf``.
    C : float, default=1.0
        The inverse of the penalty's strength. ``np.inf`` means no penalty.
    alpha : float, optional
        1/C, in place of `C`.
    l1_ratio : float, default=0.0
        0 is an L2 penalty, 1 is L1, and between them is the elastic net.
    dual, intercept_scaling, random_state, verbose
        Accepted as in scikit-learn. None of them changes the model.
    tol : float, default=1e-6
        How far above its optimum the objective may end, relatively. With ``solver="gd"``, the largest
        slope at which to stop; 0 runs every epoch.
    fit_intercept : bool, default=True
    class_weight : dict or "balanced", optional
    solver : str, default="auto"
        "gd" is the textbook's batch gradient descent. Any of scikit-learn's names means "auto".
    learning_rate : float, default=0.1
        The step of ``solver="gd"``.
    max_iter : int, default=10_000
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    n_jobs : int, optional
        Threads. None uses every core that the process may.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    solver_ : {"newton-cholesky", "lbfgs", "gd"}
        What ran last.
    loss_curve_ : list of float
        With ``solver="gd"``, the objective over C·Σ w at the start of each epoch.
    """

    _rules = {
        "penalty": NONE | one_of("l2", "l1", "elasticnet", "deprecated"),
        "C": number(0, ends="(]"),
        "alpha": NONE | number(0),
        "l1_ratio": NONE | number(0, 1, "[]"),
        "dual": BOOLEAN,
        "tol": number(0),
        "fit_intercept": BOOLEAN,
        "intercept_scaling": number(0, ends="()"),
        "class_weight": NONE | one_of("balanced") | instance_of(dict, "a dict"),
        "random_state": SEED,
        "solver": one_of("auto", "gd", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
        "learning_rate": number(0, ends="()"),
        "max_iter": integer(0),
        "verbose": VERBOSITY,
        "warm_start": BOOLEAN,
        "n_jobs": N_JOBS,
    }
    classes_: np.ndarray
    _evidence_: Evidence | None

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-6,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        learning_rate: float = 0.1,
        max_iter: int = DEFAULT_MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.
        """
        self._check_parameters()
        l2, l1 = self._penalties()
        features = read_features(X)
        classes, codes = encode_labels(read_target(y, features.n_rows))
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, len(codes)))
        totals = _class_totals(codes, weights, len(classes))
        if np.count_nonzero(totals) < 2:
            label = classes.tolist()[totals.argmax()]
            raise ValueError(
                f"LogisticRegression needs rows of at least 2 classes, but has only one class: {label!r}."
            )

        rows, extras = self._rows(features, codes, weights), {}
        problem = Problem(totals, l2, l1, bool(self.fit_intercept), self.tol, self.max_iter)
        with np.errstate(all="ignore"):  # results are checked instead
            if self.solver == "gd":
                fit, extras["loss_curve_"] = self._descend(rows, problem)
            else:
                fit = _fit_weighed_classes(rows, problem, self._start(classes, features.n_columns))
        if not abs(fit.theta).max() <= np.finfo(features.dtype).max:
            passes.refuse_extreme_values(features)
        _warn_about(fit)
        return self._adopt(
            features.n_columns,
            features.names,
            classes_=classes,
            coef_=fit.theta[:, 1:].astype(features.dtype, order="C"),
            intercept_=fit.theta[:, 0].astype(features.dtype),
            n_iter_=np.array([fit.iterations], np.int32),
            solver_=fit.solver,
            _evidence_=fit.evidence if totals.all() else None,
            **extras,
        )

    def _penalties(self) -> tuple[float, float]:
        """The strengths of the L2 and L1 penalties, beside the summed loss."""
        if self.alpha is not None and self.C != 1:
            raise ValueError(
                f"Give C or alpha, which is 1/C, not both. Got C={self.C} and alpha={self.alpha}."
            )
        if self.solver == "liblinear" and self.fit_intercept:
            raise ValueError(
                "solver='liblinear' penalises the intercept, which fastml never does. Leave solver at its "
                "default, which takes every penalty, or set fit_intercept=False."
            )
        strength, ratio = 1 / self.C if self.alpha is None else self.alpha, self.l1_ratio or 0
        if self.penalty is None:
            if strength not in (0, 1):
                warnings.warn("Setting penalty=None will ignore the C and l1_ratio parameters", stacklevel=3)
            strength = 0
        elif self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        elif self.penalty in ("l1", "l2"):
            if ratio not in (0, self.penalty == "l1"):
                raise ValueError(
                    f"penalty={self.penalty!r} contradicts l1_ratio={ratio}. Give only l1_ratio."
                )
            ratio = self.penalty == "l1"
        return float(strength * (1 - ratio)), float(strength * ratio)

    def _theta(self) -> np.ndarray:
        return np.column_stack([self.intercept_, self._dense_coef()]).astype(np.float64)

    def _start(self, classes: np.ndarray, n_columns: int) -> np.ndarray | None:
        if not self.warm_start or "coef_" not in vars(self):
            return None
        theta, shape = self._theta(), (1 if len(classes) == 2 else len(classes), 1 + n_columns)
        if theta.shape != shape:
            raise ValueError("warm_start needs as many columns and classes as the last fit had.")
        return theta

    def _descend(self, rows: Rows, problem: Problem) -> tuple[Fit, list[float]]:
        if problem.l1 or self.warm_start:
            raise ValueError("solver='gd' supports neither an L1 penalty (l1_ratio) nor warm_start.")
        n_classes, schedule = len(problem.class_totals), Schedule(self.learning_rate, self.max_iter, self.tol)
        theta, curve, converged = descend(
            rows, 1 if n_classes == 2 else n_classes, problem.l2, problem.intercept, schedule
        )
        return Fit(theta, "gd", len(curve), Ending.CONVERGED if converged else Ending.UNFINISHED), curve

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores, shaped (n_samples, n_classes); for two classes, the log-odds of the second."""
        features, n_scores = self._read_query(X), self.coef_.shape[0]
        shape = (features.n_rows,) if n_scores == 1 else (features.n_rows, n_scores)
        return self._score_rows(features, copy_scores, np.empty(shape, self._float_dtype(features)))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class; the first in `classes_` where several tie."""
        features, classes = self._read_query(X), self.classes_
        out = np.empty(features.n_rows, classes.dtype)
        return self._score_rows(
            features, lambda z, labels: classes.take(blocks.winners(z), None, labels, "clip"), out
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, shaped (n_samples, n_classes), in the order of `classes_`."""
        features = self._read_query(X)
        out = np.empty((features.n_rows, len(self.classes_)), self._float_dtype(features))
        return self._score_rows(features, blocks.write_probabilities, out)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability underflows."""
        features = self._read_query(X)
        out = np.empty((features.n_rows, len(self.classes_)), self._float_dtype(features))
        return self._score_rows(features, _write_log_probabilities, out)

    def summary(self, level: float = 0.95) -> Summary:
        """Coefficients with standard errors, z statistics, p-values and intervals, for ``C=np.inf``.

        With several classes, each is set against the first.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the intervals.
        """
        self._require_fitted()
        if self._evidence_ is None:
            raise ValueError(
                "summary() needs a converged fit without a penalty (C=np.inf), by the default solver, with "
                f"weight in every class, under {MOST_SUMMARISED_COLUMNS} columns and at most "
                f"{MOST_NEWTON_PARAMETERS} coefficients."
            )
        classes, names = self.classes_.tolist(), self._term_names()
        return summarise_logistic(self._evidence_, self._theta(), self.fit_intercept, classes, names, level)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 penalty."""
        self._require_fitted()
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self._require_fitted()
        self.coef_ = self._dense_coef()
        return self


def _class_totals(codes: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    if weights is None and n_classes == 2:  # counting is ten times as fast as binning
        positives = np.count_nonzero(codes)
        return np.array([len(codes) - positives, positives], float)
    return np.bincount(codes, weights).astype(float)


def _fit_weighed_classes(rows: Rows, problem: Problem, start: np.ndarray | None) -> Fit:
    """A class with no weight has an intercept of −∞ at the optimum, so the others are fitted without it."""
    weighed, (codes, weights) = problem.class_totals > 0, rows.alongside
    if weighed.all() or not problem.intercept:
        return maximise_likelihood(rows, problem, start)
    recoded = (np.cumsum(weighed, dtype=np.int32) - 1).clip(0)[codes]
    problem, binary = problem._replace(class_totals=problem.class_totals[weighed]), weighed.sum() == 2
    if binary:  # two rows of θ share the log-odds, each half as long
        problem = problem._replace(l2=problem.l2 / 2)
    fit = maximise_likelihood(Rows(rows.features, (recoded, weights), rows.threads), problem, None)
    theta = np.zeros((len(weighed), fit.theta.shape[1]))
    theta[weighed] = fit.theta * [[-0.5], [0.5]] if binary else fit.theta
    theta[~weighed, 0] = WEIGHTLESS_LOG_ODDS - abs(theta[:, 0]).max()
    return fit._replace(theta=theta)


def _warn_about(fit: Fit) -> None:
    if fit.ending is Ending.UNFINISHED:
        warn_unconverged(fit.solver, fit.iterations)
    if fit.ending is Ending.SEPARATED:
        warnings.warn(
            "Perfect separation: some rows are split perfectly by class, so without a penalty some "
            "coefficients have no finite best value. They were stopped where growing gained nothing. "
            "Give C a finite value, or see summary() for the terms concerned.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _write_log_probabilities(z: np.ndarray, out: np.ndarray) -> None:
    if z.ndim == 2:
        out[...] = special.log_softmax(z, axis=1)
    else:
        shared = np.log1p(np.exp(-abs(z)))
        out[:, 0], out[:, 1] = np.minimum(-z, 0) - shared, np.minimum(z, 0) - shared
