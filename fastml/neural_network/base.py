"""What the classifier and the regressor share: from parameters and input to fitted weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self
from weakref import ref

import numpy as np
from sklearn.utils import Tags, check_random_state

from fastml.backends.opening import TargetKind
from fastml.backends.threads import count_threads
from fastml.base import Estimator
from fastml.inputs.features import FLOAT32, FLOAT64
from fastml.kernels.network.activations import ACTIVATIONS
from fastml.neural_network.evaluation import Evaluator
from fastml.neural_network.lessons import Course
from fastml.neural_network.packing import Model, Weights, suit
from fastml.neural_network.reading import Source, read_source
from fastml.neural_network.request import Given, Request, check_request
from fastml.neural_network.solving import Job
from fastml.neural_network.starting import checked_weights, random_weights
from fastml.neural_network.stochastic import Progress, count_moments
from fastml.neural_network.tasks import Task
from fastml.parameters import BOOLEAN, N_JOBS, SEED, VERBOSITY, Rule, integer, number, one_of

# Kept beside the models, not in them, so that predicting changes no model and a copy or pickle takes none.
# By id, since a subclass may have no hash. The reference removes the entry when its model dies.
_evaluators: dict[int, tuple[Evaluator, ref]] = {}


def _are_layer_sizes(sizes: Any) -> bool:
    return all(isinstance(size, Integral) and int(size) > 0 for size in _as_tuple(sizes))


def _as_tuple(sizes: Any) -> tuple:
    return tuple(sizes) if isinstance(sizes, list | tuple | range) or np.ndim(sizes) == 1 else (sizes,)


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
    _target_kind: ClassVar[TargetKind]
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    n_outputs_: int
    out_activation_: str
    _progress: Progress

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, arguments[name])

    def _new_task(self, source: Source, request: Request) -> Task:
        raise NotImplementedError

    def _resumed_task(self, source: Source, request: Request) -> Task:
        raise NotImplementedError

    def _task_attributes(self, task: Task) -> dict[str, Any]:
        return {}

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
        X : array, frame, sparse matrix or Dask collection of shape (n_samples, n_features)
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
        check_request(self, request)
        job, names = self._plan(request)
        weights, history = job.solve()
        _evaluators.pop(id(self), None)
        return self._adopt(
            weights.sizes[0],
            names,
            coefs_=weights.coefs,
            intercepts_=weights.intercepts,
            n_layers_=len(weights.sizes),
            n_outputs_=job.task.n_outputs,
            out_activation_=job.task.link,
            **self._task_attributes(job.task),
            **history,
        )

    def _plan(self, request: Request) -> tuple[Job, np.ndarray | None]:
        """The job, which alone holds the rows and so can let them go, and the columns' names."""
        resumes = (request.is_partial or self.warm_start) and "coefs_" in vars(self) and request.coefs is None
        threads = count_threads(self.n_jobs)
        source = read_source(request.training, self._target_kind, threads)
        features = source.features
        if resumes:
            self._check_columns(features.n_columns, features.names)
        task = self._resumed_task(source, request) if resumes else self._new_task(source, request)
        sizes = (features.n_columns, *map(int, _as_tuple(self.hidden_layer_sizes)), task.n_outputs)
        dtype = self._stored_dtype() if resumes else features.dtype
        if self.precision == "bfloat16":
            dtype = FLOAT32

        if resumes:
            weights = checked_weights(self.coefs_, self.intercepts_, sizes, dtype, "The fitted weights")
            progress = self._resumed_progress(request, sizes)
        else:
            weights, progress = self._fresh_start(request, sizes, dtype)
        course = source.course(task, dtype, getattr(self, "class_weight", None))
        watched = self._watched(request.validation, source, task, dtype)
        start = Model(weights, self.activation, task.link)
        job = Job(self, start, progress, task, course, watched, request.is_partial, threads)
        return job, vars(self).get("feature_names_in_") if resumes else features.names

    def _stored_dtype(self) -> np.dtype:
        return FLOAT32 if self.coefs_[0].dtype == FLOAT32 else FLOAT64

    def _fresh_start(
        self, request: Request, sizes: tuple[int, ...], dtype: np.dtype
    ) -> tuple[Weights, Progress]:
        random = check_random_state(self.random_state)
        if request.coefs is None:
            weights = random_weights(sizes, self.activation, random)
        else:
            source = "coefs_init and intercepts_init"
            weights = checked_weights(request.coefs, request.intercepts, sizes, dtype, source)
        return weights, Progress(seed=int(random.randint(2**62, dtype=np.int64)))

    def _resumed_progress(self, request: Request, sizes: tuple[int, ...]) -> Progress:
        progress = self._progress
        if len(progress.moments) != count_moments(self.solver) or not suit(progress.moments, sizes):
            progress = replace(progress, moments=[], steps=0)
        if progress.has_converged and not request.is_partial:
            progress = replace(progress, stalls=0, rate_cuts=0, best_loss=math.inf)
        return progress

    def _watched(self, given: Given, training: Source, task: Task, dtype: np.dtype) -> Course | None:
        if given.X is None:
            return None
        try:
            source = read_source(given, self._target_kind, count_threads(self.n_jobs))
            features, fitted = source.features, training.features
            is_named = features.names is not None and fitted.names is not None
            if features.n_columns != fitted.n_columns or (
                is_named and np.any(features.names != fitted.names)
            ):
                raise ValueError("its columns are not those of X, in the same order.")
            features.require_finite()
            return source.course(task, dtype, getattr(self, "class_weight", None))
        except ValueError as error:
            raise ValueError(f"In the validation set, X_val and y_val: {error}") from None

    def _outputs(self, X: Any, link: str | None, width: int, finish: Callable | None = None) -> np.ndarray:
        """The outputs under that link, or the network's own. See `Question`, and `Evaluator.answer`."""
        features, key = self._read_query(X), id(self)
        evaluator, _ = _evaluators.get(key, (None, None))
        if evaluator is None or not evaluator.reads(self.coefs_, self.intercepts_, self.n_features_in_):
            weights = Weights(self.coefs_, self.intercepts_)
            evaluator = Evaluator(weights, self.n_features_in_, self.n_outputs_)
            _evaluators[key] = evaluator, ref(self, partial(_evaluators.pop, key))
        question = (self.activation, link or self.out_activation_, width)
        return evaluator.answer(features, question, finish, self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
