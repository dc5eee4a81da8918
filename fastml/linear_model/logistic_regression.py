"""LogisticRegression."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml.alerts import warn
from fastml.backends.chunked_rows import AnyRows
from fastml.backends.opening import open_chunks
from fastml.backends.threads import count_threads
from fastml.inputs import encode_labels, is_chunked, read_target, read_weights, weigh_classes
from fastml.inputs.features import read_with_rounding
from fastml.linear_model.classifier import LinearClassifier
from fastml.linear_model.gradient_descent import Schedule, descend
from fastml.linear_model.likelihood.fit import MOST_SUMMARISED_COLUMNS, Fit, Problem, maximise_likelihood
from fastml.linear_model.likelihood.inference import Evidence, summarise_logistic
from fastml.linear_model.likelihood.objective import count_scores
from fastml.linear_model.likelihood.routes import MOST_NEWTON_PARAMETERS
from fastml.linear_model.likelihood.stopping import Ending
from fastml.linear_model.model import round_theta, warn_unconverged
from fastml.linear_model.passes import DEFAULT_MAX_ITER
from fastml.linear_model.summary import Summary
from fastml.parameters import BOOLEAN, N_JOBS, NONE, SEED, VERBOSITY, instance_of, integer, number, one_of
from fastml.progress import loss_bar

SEPARATION = (
    "Perfect separation: some rows are split perfectly by class, so without a penalty some coefficients "
    "have no finite best value. They were stopped where growing gained nothing. Give C a finite value, or "
    "see summary() for the terms concerned."
)


class LogisticRegression(LinearClassifier):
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
    dual, intercept_scaling, random_state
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
    verbose : int, default=0
        Show a progress bar with the mean loss.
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
    solver_ : {"newton-cholesky", "newton-cd", "lbfgs", "gd"}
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
        "solver": one_of(
            "auto",
            "gd",
            "lbfgs",
            "liblinear",
            "newton-cd",
            "newton-cd-gram",
            "newton-cg",
            "newton-cholesky",
            "sag",
            "saga",
        ),
        "learning_rate": number(0, ends="()"),
        "max_iter": integer(0),
        "verbose": VERBOSITY,
        "warm_start": BOOLEAN,
        "n_jobs": N_JOBS,
    }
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
        X : array, frame, sparse matrix or Dask collection of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            A weight of k counts as k copies of the row.
        """
        self._check_parameters()
        l2, l1 = self._penalties()
        rows, classes, totals = self._read(X, y, sample_weight)
        features, most_steps = rows.features, self.max_iter if self.solver == "gd" else None
        # Results are checked, in place of floating-point warnings.
        with np.errstate(all="ignore"), loss_bar(self.verbose, "step", most_steps) as show:
            watch = show if self.verbose else None
            problem = Problem(totals, l2, l1, bool(self.fit_intercept), self.tol, self.max_iter, watch)
            if self.solver == "gd":
                fit = self._descend(rows, problem)
            else:
                fit = maximise_likelihood(rows, problem, self._warm_theta(len(classes), features.n_columns))
        theta = round_theta(fit.theta, features)
        if fit.ending is Ending.UNFINISHED:
            warn_unconverged(fit.solver, fit.iterations)
        elif fit.ending is Ending.SEPARATED:
            warn(SEPARATION, ConvergenceWarning)
        return self._adopt(
            features.n_columns,
            features.names,
            classes_=classes,
            coef_=theta[:, 1:].copy(),
            intercept_=theta[:, 0].copy(),
            n_iter_=np.array([fit.iterations], np.int32),
            solver_=fit.solver,
            _evidence_=fit.evidence,
            **({} if fit.loss_curve is None else {"loss_curve_": fit.loss_curve}),
        )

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
                f"weight in every class, at most {MOST_SUMMARISED_COLUMNS} columns and at most "
                f"{MOST_NEWTON_PARAMETERS} coefficients."
            )
        return summarise_logistic(self._evidence_, self.classes_.tolist(), self._term_names(), level)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[AnyRows, np.ndarray, np.ndarray]:
        """The rows, with class codes and weights alongside; the classes; and their total weights."""
        rows: AnyRows
        if is_chunked(X):
            opened = open_chunks(
                X, y, sample_weight, count_threads(self.n_jobs), "labels", read=read_with_rounding
            )
            rows, targets = opened.weigh_classes(self.class_weight)
            (classes,), (totals,) = targets.classes, targets.class_totals
        else:
            features = read_with_rounding(X)
            classes, codes = encode_labels(read_target(y, features.n_rows))
            weights = read_weights(sample_weight, len(codes))
            weights = weigh_classes(self.class_weight, classes, codes, weights)
            rows, totals = self._rows(features, codes, weights), _class_totals(len(classes), codes, weights)
        if len(classes) < 2:
            label = classes.tolist()[0]
            raise ValueError(f"The rows need at least 2 classes, but have only one class: {label!r}.")
        return rows, classes, totals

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
                warn("Setting penalty=None will ignore the C and l1_ratio parameters", UserWarning)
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

    def _warm_theta(self, n_classes: int, n_columns: int) -> np.ndarray | None:
        if not self.warm_start or "coef_" not in vars(self):
            return None
        if self.coef_.shape != (count_scores(n_classes), n_columns):
            raise ValueError("warm_start needs as many columns and classes as the last fit had.")
        return np.column_stack([self.intercept_, self._dense_coef()]).astype(np.float64)

    def _descend(self, rows: AnyRows, problem: Problem) -> Fit:
        if problem.l1 or self.warm_start:
            raise ValueError("solver='gd' supports neither an L1 penalty (l1_ratio) nor warm_start.")
        n_scores = count_scores(len(problem.class_totals))
        schedule = Schedule(self.learning_rate, self.max_iter, self.tol, problem.watch)
        theta, curve, converged = descend(rows, False, n_scores, problem.l2, problem.intercept, schedule)
        ending = Ending.CONVERGED if converged else Ending.UNFINISHED
        return Fit(theta, "gd", len(curve), ending, loss_curve=curve)


def _class_totals(n_classes: int, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None and n_classes == 2:  # counting beats binning
        positives = np.count_nonzero(codes)
        return np.array([len(codes) - positives, positives], float)
    return np.bincount(codes, weights).astype(float)
