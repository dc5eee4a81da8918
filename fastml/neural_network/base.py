"""What the classifier and the regressor share: from parameters and input to fitted weights."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from fastml.backends.threads import count_threads
from fastml.base import Estimator
from fastml.inputs import Features, read_features, read_target, read_weights
from fastml.inputs.targets import flatten_column
from fastml.kernels.network.activations import ACTIVATIONS
from fastml.kernels.vector.bfloat16 import HAS_BFLOAT16
from fastml.neural_network.evaluation import Evaluator
from fastml.neural_network.feed import Lesson
from fastml.neural_network.lbfgs import minimize_loss
from fastml.neural_network.packing import Model, Weights, layout_for
from fastml.neural_network.starting import checked_weights, random_weights
from fastml.neural_network.stochastic import Descent, Progress, count_moments
from fastml.neural_network.tasks import Task
from fastml.neural_network.trainer import Trainer
from fastml.neural_network.validation import hold_out, validator
from fastml.parameters import BOOLEAN, N_JOBS, SEED, VERBOSITY, Rule, integer, number, one_of

USUAL_BATCH_SIZE = 200
RUNAWAY_GROWTH = 100
DIVERGED = "Training diverged, to {sign}. Scale X and y, or lower learning_rate_init."


def _are_layer_sizes(sizes: Any) -> bool:
    return all(isinstance(size, Integral) and int(size) > 0 for size in _as_tuple(sizes))


def _as_tuple(sizes: Any) -> tuple:
    return tuple(sizes) if np.iterable(sizes) else (sizes,)


class Given(NamedTuple):
    """Rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any


class Request(NamedTuple):
    """The arguments of `fit` or `partial_fit`."""

    training: Given
    validation: Given = Given(None, None, None)
    coefs: Any = None
    intercepts: Any = None
    classes: Any = None
    is_partial: bool = False


class MLP(Estimator):
    _rules = {
        "hidden_layer_sizes": Rule(_are_layer_sizes, "a positive int or a sequence of them"),
        "activation": one_of(*ACTIVATIONS),
        "solver": one_of("adam", "sgd", "lbfgs"),
        "alpha": number(0),
        "batch_size": one_of("auto") | integer(1),
        "learning_rate": one_of("constant", "invscaling", "adaptive"),
        "learning_rate_init": number(0, ends="()"),
        "power_t": number(0),
        "max_iter": integer(1),
        "shuffle": BOOLEAN,
        "random_state": SEED,
        "tol": number(0),
        "verbose": VERBOSITY,
        "warm_start": BOOLEAN,
        "momentum": number(0, 1, "[]"),
        "nesterovs_momentum": BOOLEAN,
        "early_stopping": BOOLEAN,
        "validation_fraction": number(0, 1),
        "beta_1": number(0, 1),
        "beta_2": number(0, 1),
        "epsilon": number(0, ends="()"),
        "n_iter_no_change": integer(1) | Rule(lambda value: value == math.inf, "inf"),
        "max_fun": integer(1),
        "dropout": number(0, 1),
        "precision": one_of("full", "bfloat16"),
        "n_jobs": N_JOBS,
    }
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    n_outputs_: int
    out_activation_: str
    _progress: Progress

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, arguments[name])

    def _new_task(self, y: np.ndarray, request: Request) -> Task:
        raise NotImplementedError

    def _resumed_task(self, y: np.ndarray, request: Request) -> Task:
        raise NotImplementedError

    def _task_attributes(self, task: Task) -> dict[str, Any]:
        return {}

    def _weigh(self, task: Task, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        return weights

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        coefs_init: Any = None,
        intercepts_init: Any = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array of shape (n_samples,), optional
        X_val, y_val, sample_weight_val : optional
            Rows to validate on after each epoch. `early_stopping` then holds out none of X.
        coefs_init, intercepts_init : lists of arrays, optional
            Weights to start from, shaped like `coefs_` and `intercepts_`.
        """
        validation = Given(X_val, y_val, sample_weight_val)
        return self._train(Request(Given(X, y, sample_weight), validation, coefs_init, intercepts_init))

    def _can_fit_in_parts(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs a stochastic solver, 'adam' or 'sgd', not 'lbfgs'.")
        return True

    def _train(self, request: Request) -> Self:
        self._check_parameters()
        self._check_combinations(request)
        has_start = request.coefs is not None or request.intercepts is not None
        resumes = (request.is_partial or self.warm_start) and "coefs_" in vars(self) and not has_start
        features = self._read_query(request.training.X) if resumes else read_features(request.training.X)
        y = _read_outputs(request.training.y, features.n_rows)
        task = self._resumed_task(y, request) if resumes else self._new_task(y, request)
        sizes = (features.n_columns, *map(int, _as_tuple(self.hidden_layer_sizes)), task.n_outputs)

        if resumes:
            weights = checked_weights(self.coefs_, self.intercepts_, sizes, "The fitted weights")
            progress, dtype = self._resumed_progress(request), np.result_type(self.coefs_[0], np.float32)
        else:
            random, dtype = check_random_state(self.random_state), features.dtype
            if has_start:
                weights = checked_weights(
                    request.coefs, request.intercepts, sizes, "coefs_init and intercepts_init"
                )
            else:
                weights = random_weights(sizes, self.activation, random)
            progress = Progress(seed=int(random.randint(2**62, dtype=np.int64)))
        if self.precision == "bfloat16":
            dtype = np.dtype(np.float32)

        lesson = self._lesson(features, y, request.training.sample_weight, task, dtype)
        model = Model(weights, self.activation, task.link)
        if self.solver == "lbfgs":
            weights, history = self._run_lbfgs(model, lesson, progress)
        else:
            weights, history = self._run_epochs(model, lesson, progress, task, request)
        return self._adopt(
            features.n_columns,
            vars(self).get("feature_names_in_") if resumes else features.names,
            coefs_=weights.coefs,
            intercepts_=weights.intercepts,
            n_layers_=len(sizes),
            n_outputs_=task.n_outputs,
            out_activation_=task.link,
            **self._task_attributes(task),
            **history,
        )

    def _check_combinations(self, request: Request) -> None:
        if request.is_partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.precision == "bfloat16" and not HAS_BFLOAT16:
            raise ValueError(
                "precision='bfloat16' needs a processor with AVX-512 BF16, and this one has none."
            )
        validation = request.validation
        if (validation.X is None) != (validation.y is None) or (
            validation.X is None and validation.sample_weight is not None
        ):
            raise ValueError("Pass X_val and y_val together, and sample_weight_val only with them.")
        stochastic_only = {
            "dropout": self.dropout,
            "precision='bfloat16'": self.precision == "bfloat16",
            "X_val": validation.X is not None,
        }
        for name, is_used in stochastic_only.items():
            if is_used and self.solver == "lbfgs":
                raise ValueError(f"{name} needs solver='adam' or 'sgd', not 'lbfgs'.")

    def _lesson(
        self, features: Features, y: np.ndarray, sample_weight: Any, task: Task, dtype: np.dtype
    ) -> Lesson:
        targets = task.encode(y)
        weights = self._weigh(task, targets, read_weights(sample_weight, features.n_rows))
        chosen = np.ones(features.n_rows, bool) if weights is None else weights > 0
        if features.is_sparse or not chosen.all():  # the kernels will not see every cell
            features.require_finite()
        with np.errstate(over="ignore"):
            return Lesson(features, np.ascontiguousarray(targets, dtype), weights, chosen)

    def _resumed_progress(self, request: Request) -> Progress:
        progress = self._progress
        if len(progress.moments) != count_moments(self.solver):
            progress = replace(progress, moments=[], steps=0)
        if progress.stalls > self.n_iter_no_change and not request.is_partial:  # the last fit had finished
            progress = replace(progress, stalls=0, rate_cuts=0, best_loss=math.inf)
        return progress

    def _run_lbfgs(self, model: Model, lesson: Lesson, progress: Progress) -> tuple[Weights, dict[str, Any]]:
        trainer = Trainer(model, [], lesson, lesson.features.n_rows, count_threads(self.n_jobs), False)
        result = minimize_loss(trainer, float(self.alpha), self.tol, self.max_iter, self.max_fun)
        weights = trainer.weights()
        _require_finite_fit(result.fun, weights, lesson)
        if not result.success:
            message = f"lbfgs failed to converge after {result.nit} iteration(s): {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return weights, {
            "n_iter_": result.nit,
            "loss_": result.fun,
            "t_": progress.rows_seen,
            "_progress": progress,
        }

    def _run_epochs(
        self, model: Model, lesson: Lesson, progress: Progress, task: Task, request: Request
    ) -> tuple[Weights, dict[str, Any]]:
        threads, watched = count_threads(self.n_jobs), None
        if request.validation.X is not None:
            watched = self._validation_lesson(request.validation, lesson, task)
        elif self.early_stopping:
            lesson, watched = hold_out(lesson, task, self.validation_fraction, progress.seed)
        batch_size = USUAL_BATCH_SIZE if self.batch_size == "auto" else int(self.batch_size)
        trainer = Trainer(model, progress.moments, lesson, batch_size, threads, self.precision == "bfloat16")
        descent = Descent(self, trainer, progress, watched and validator(trainer, watched, task, threads))
        has_stalled = descent.run(1 if request.is_partial else self.max_iter)
        weights, progress = descent.result()
        _require_finite_fit(progress.losses[-1], weights, lesson)
        if not request.is_partial and weights.reach() > RUNAWAY_GROWTH * max(1, model.weights.reach()):
            # Units that are thrown this far can die or saturate, and leave the loss finite.
            _, score = validator(trainer, lesson, task, threads)()
            if not score > 0:
                raise ValueError(DIVERGED.format(sign="huge weights that fit no better than the mean"))
        if not (has_stalled or request.is_partial):
            message = (
                f"Maximum iterations ({self.max_iter}) reached and the optimization hasn't converged yet."
            )
            warnings.warn(f"Stochastic Optimizer: {message}", ConvergenceWarning, stacklevel=4)
        return weights, {
            "n_iter_": descent.epochs,
            "t_": progress.rows_seen,
            "loss_": progress.losses[-1],
            "loss_curve_": progress.losses,
            "best_loss_": None if self.early_stopping else progress.best_loss,
            "validation_loss_curve_": watched and progress.validation_losses,
            "validation_scores_": watched and progress.validation_scores,
            "best_validation_score_": watched and progress.best_score,
            "_progress": progress,
        }

    def _validation_lesson(self, given: Given, training: Lesson, task: Task) -> Lesson:
        try:
            features, fitted = read_features(given.X), training.features
            is_named = features.names is not None and fitted.names is not None
            if features.n_columns != fitted.n_columns or (
                is_named and np.any(features.names != fitted.names)
            ):
                raise ValueError("its columns are not those of X, in the same order.")
            features.require_finite()
            y = _read_outputs(given.y, features.n_rows)
            return self._lesson(features, y, given.sample_weight, task, training.targets.dtype)
        except ValueError as error:
            raise ValueError(f"In the validation set, X_val and y_val: {error}") from None

    def _outputs(
        self, X: Any, link: str | None, finish: Callable, shape: tuple[int, ...] = (), dtype: Any = None
    ) -> np.ndarray:
        """`finish` turns a block's outputs into its results, of that shape for each row."""
        features = self._read_query(X)
        weights = Weights(self.coefs_, self.intercepts_)
        float_dtype = np.promote_types(self.coefs_[0].dtype, features.dtype)
        layout = layout_for(weights.sizes, float_dtype, features.is_sparse)
        network = layout.network(Model(weights, self.activation, link or self.out_activation_))
        results = np.empty((features.n_rows, *shape), float_dtype if dtype is None else dtype)
        return Evaluator(layout, network, features, count_threads(self.n_jobs)).write(results, finish)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _read_outputs(y: Any, n_rows: int) -> np.ndarray:
    values = read_target(y, n_rows, several=True)
    return flatten_column(values) if values.shape[1:] == (1,) else values


def _require_finite_fit(loss: float, weights: Weights, lesson: Lesson) -> None:
    if not (math.isfinite(loss) and weights.are_finite()):
        lesson.features.require_finite()
        raise ValueError(DIVERGED.format(sign="a non-finite loss or weights"))
