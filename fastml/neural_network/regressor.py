"""MLPRegressor."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastml.neural_network.base import MLP
from fastml.neural_network.reading import Source
from fastml.neural_network.request import Given, Request
from fastml.neural_network.tasks import Numbers, Task
from fastml.parameters import one_of
from fastml.queries import lazy_on_chunks
from fastml.scoring import RegressorMixin

LINK_OF_LOSS = {"squared_error": "identity", "poisson": "exp"}


class MLPRegressor(RegressorMixin, MLP):
    """A feed-forward network that minimises half the squared error or Poisson deviance, plus an L2 penalty.

    It takes scikit-learn's parameters, with the same meanings and defaults, and also `dropout`,
    `precision`, `n_jobs` and `activation="leaky_relu"`, which `MLPClassifier` describes.
    """

    _rules = {**MLP._rules, "loss": one_of(*LINK_OF_LOSS)}
    _target_kind = "numbers"

    def __init__(
        self,
        loss: str = "squared_error",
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
        precision: str = "full",
        n_jobs: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @available_if(MLP._can_fit_in_parts)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        return self._train(Request(Given(X, y, sample_weight), is_partial=True))

    @lazy_on_chunks
    def predict(self, X: Any) -> np.ndarray:
        """A number for each row or, after a fit to several outputs, a row of them."""
        self._require_fitted()
        outputs = self._outputs(X, None, self.n_outputs_)
        return outputs if self.n_outputs_ > 1 else outputs.ravel()

    def _new_task(self, source: Source, request: Request) -> Task:
        return Numbers(math.prod(source.row_shape), LINK_OF_LOSS[self.loss])

    def _resumed_task(self, source: Source, request: Request) -> Task:
        return Numbers(self.n_outputs_, LINK_OF_LOSS[self.loss])
