"""MLPClassifier."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastml.inputs import encode_labels, read_target
from fastml.neural_network.base import MLP
from fastml.neural_network.evaluation import CHOICE
from fastml.neural_network.reading import Source
from fastml.neural_network.request import Given, Request
from fastml.neural_network.tasks import Classes, Labels, Task
from fastml.parameters import NONE, instance_of, one_of
from fastml.queries import lazy_on_chunks
from fastml.scoring import ClassifierMixin


class MLPClassifier(ClassifierMixin, MLP):
    """A feed-forward network that minimises cross-entropy plus an L2 penalty.

    It takes scikit-learn's parameters, with the same meanings and defaults, and these:

    Parameters
    ----------
    activation : {"relu", "leaky_relu", "tanh", "logistic", "identity"}, default="relu"
        "leaky_relu" has a slope of 0.01 below zero.
    dropout : float, default=0.0
        The share of hidden units to zero, for each row afresh, while training.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights.
    output_activation : {"auto", "logistic"}, default="auto"
        "auto" is a softmax for three classes or more. "logistic" gives each class a sigmoid and a
        cross-entropy of its own; `predict_proba` scales them to sum to one.
    precision : {"full", "bfloat16"}, default="full"
        "full" trains in the dtype of X. "bfloat16" rounds the factors of each product, and keeps sums and
        weights in float32.
    n_jobs : int, optional
        The most threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    validation_loss_curve_ : list of float or None
        The unpenalised loss on the validation rows after each epoch. The others are scikit-learn's.
    """

    _rules = {
        **MLP._rules,
        "class_weight": NONE | one_of("balanced") | instance_of(dict, "a dict"),
        "output_activation": one_of("auto", "logistic"),
    }
    _target_kind = "labels"
    classes_: np.ndarray
    _is_multilabel: bool

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        class_weight: Any = None,
        output_activation: str = "auto",
        precision: str = "full",
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(MLP._can_fit_in_parts)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call must list all the `classes`."""
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot know the balance of all rows; give class_weight as a dict.")
        if classes is None and "classes_" not in vars(self):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._train(Request(Given(X, y, sample_weight), classes=classes, is_partial=True))

    @lazy_on_chunks
    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row or, for multilabel data, a row of zeros and ones."""
        self._require_fitted()
        if self._is_multilabel:
            return self._outputs(X, "identity", self.n_outputs_, lambda scores: (scores > 0).astype(int))
        link = "identity" if self.n_outputs_ > 1 else None  # the highest score has the highest output
        return self.classes_.take(self._outputs(X, link, CHOICE), mode="clip")  # there may be a lone class

    @lazy_on_chunks
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        self._require_fitted()
        n_classes = len(self.classes_)
        if self._is_multilabel or self.out_activation_ == "softmax" or n_classes > self.n_outputs_:
            return self._outputs(X, None, n_classes)
        return np.exp(self.predict_log_proba(X))

    @lazy_on_chunks
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, finite even where that rounds to zero."""
        task = self._fitted_task()

        def from_scores(scores: np.ndarray) -> np.ndarray:
            if isinstance(task, Labels):
                return log_expit(scores)
            if len(task.classes) > task.n_outputs:
                return log_expit(np.hstack([-scores, scores]))
            return log_softmax(scores if task.link == "softmax" else log_expit(scores), axis=1)

        return self._outputs(X, "identity", task.n_outputs, from_scores)

    def _new_task(self, source: Source, request: Request) -> Task:
        if source.row_shape:
            return Labels(source.row_shape[0])
        classes = source.find_classes() if request.classes is None else _read_classes(request.classes)
        if len(classes) > 2:
            return Classes(classes, self._link_for_several(), len(classes))
        starts_with_two = request.intercepts is not None and [*map(np.size, request.intercepts)][-1:] == [2]
        is_one_each = starts_with_two and self.output_activation == "logistic"
        return Classes(classes, "logistic", len(classes) if is_one_each else 1)

    def _fitted_task(self) -> Classes | Labels:
        self._require_fitted()
        if self._is_multilabel:
            return Labels(self.n_outputs_)
        return Classes(self.classes_, self.out_activation_, self.n_outputs_)

    def _resumed_task(self, source: Source, request: Request) -> Task:
        task = self._fitted_task()
        if isinstance(task, Labels):
            return task
        if request.classes is not None and not np.array_equal(_read_classes(request.classes), task.classes):
            raise ValueError(
                f"classes={request.classes} is not the same as on the last call, {task.classes}."
            )
        if not request.is_partial and not np.array_equal(found := source.find_classes(), task.classes):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {task.classes}, `y` has {found}"
            )
        return task if task.n_outputs < 3 else task._replace(link=self._link_for_several())

    def _link_for_several(self) -> str:
        return "softmax" if self.output_activation == "auto" else "logistic"

    def _task_attributes(self, task: Task) -> dict[str, Any]:
        classes = task.classes if isinstance(task, Classes) else np.arange(task.n_outputs)
        return {"classes_": classes, "_is_multilabel": isinstance(task, Labels)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _read_classes(classes: Any) -> np.ndarray:
    if np.ndim(classes) != 1 or not len(classes):
        raise ValueError(f"classes must list every class. Got {classes!r} instead.")
    try:
        return encode_labels(read_target(classes, len(classes)))[0]
    except ValueError as error:
        raise ValueError(f"In classes: {error}") from None
