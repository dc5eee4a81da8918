"""The loop over epochs for Adam and SGD: the rate's schedule, validation, and when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastml.kernels.network.activations import Dropout
from fastml.kernels.network.optimizers import Optimizer
from fastml.neural_network.packing import Weights
from fastml.neural_network.stepper import Lap
from fastml.neural_network.trainer import Trainer
from fastml.progress import loss_bar

RATE_CUT, LEAST_RATE = 5, 1e-6  # of the adaptive schedule
NEW_ROWS_JUMP, RECENT_EPOCHS = 1.5, 10
EPOCH_STRIDE = 0x2545F4914F6CDD1D  # odd, so that no two epochs share a key


@dataclass
class Progress:
    """All that training needs, beside the weights, to go on exactly as if it had never stopped."""

    seed: int
    moments: Sequence[Weights] = field(default_factory=list)  # one for SGD, two for Adam
    steps: int = 0
    rows_seen: int = 0
    rate_cuts: int = 0
    stalls: int = 0
    has_converged: bool = False
    best_loss: float = math.inf
    best_score: float = -math.inf
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)


class Descent:
    """One call's training. `settings` is the estimator, of which only the parameters are read."""

    def __init__(
        self,
        settings: Any,
        trainer: Trainer,
        progress: Progress,
        validate: Callable[[Weights], tuple[float, float]] | None,
    ) -> None:
        self.settings, self.trainer, self.validate = settings, trainer, validate
        self.progress = replace(
            progress,
            has_converged=False,
            losses=progress.losses.copy(),
            validation_losses=progress.validation_losses.copy(),
            validation_scores=progress.validation_scores.copy(),
        )
        self.best_weights: Weights | None = None
        self.epochs = 0
        if settings.early_stopping and validate is not None and progress.losses:
            # The rows may have changed since the best score was set.
            self.best_weights = trainer.weights()
            self.progress.best_score = validate(self.best_weights)[1]

    def run(self, max_epochs: int) -> None:
        """Train until the epochs are up, the loss is not finite, or progress stalls."""
        settings, progress = self.settings, self.progress
        with loss_bar(max_epochs > 1 and settings.verbose, "epoch", max_epochs) as show:
            while self.epochs < max_epochs:
                loss = self._run_epoch()
                if not math.isfinite(loss):
                    return
                show(loss)
                if settings.verbose and max_epochs == 1:  # a loop of such calls would leave a bar for each
                    print(f"Iteration {len(progress.losses)}, loss = {loss:.8f}")
                progress.stalls = 0 if self._improved(loss) else progress.stalls + 1
                if progress.stalls > settings.n_iter_no_change and not self._cut_rate():
                    progress.has_converged = True
                    return

    def result(self, will_go_on: bool) -> tuple[Weights, Progress]:
        weights = self.best_weights or self.trainer.weights()
        self.progress.moments = self.trainer.retire(count_moments(self.settings.solver), will_go_on)
        return weights, self.progress

    def _run_epoch(self) -> float:
        settings, progress, trainer = self.settings, self.progress, self.trainer
        key = (progress.seed + (len(progress.losses) + 1) * EPOCH_STRIDE) % 2**62
        dropout = Dropout(1.0 - float(settings.dropout), key)
        shuffle_key = key if settings.shuffle else None
        data_loss, penalty = trainer.run_epoch(Lap(self._optimizer(), progress.steps, shuffle_key, dropout))
        loss = trainer.model.loss_factor * data_loss + penalty
        if self.epochs == 0 and loss > NEW_ROWS_JUMP * max(
            progress.losses[-RECENT_EPOCHS:], default=math.inf
        ):
            progress.best_loss = math.inf  # it belongs to other rows, and would stop this fit early
        self.epochs += 1
        progress.steps += -(-trainer.regime.n_rows // trainer.batch_size)
        progress.rows_seen += trainer.regime.n_rows
        progress.losses.append(loss)
        return loss

    def _optimizer(self) -> Optimizer:
        settings, is_adam = self.settings, self.settings.solver == "adam"
        return Optimizer(
            is_adam,
            rate=float(self._rate()),
            momentum=float(settings.beta_1 if is_adam else settings.momentum),
            looks_ahead=bool(settings.nesterovs_momentum),
            square_momentum=float(settings.beta_2),
            epsilon=max(float(settings.epsilon), float(np.finfo(self.trainer.layout.dtype).tiny)),
            penalty=float(settings.alpha),
        )

    def _schedule(self) -> str:
        return self.settings.learning_rate if self.settings.solver == "sgd" else "constant"

    def _rate(self) -> float:
        if self._schedule() == "invscaling":
            return self.settings.learning_rate_init / (self.progress.rows_seen + 1) ** self.settings.power_t
        cuts = self.progress.rate_cuts if self._schedule() == "adaptive" else 0
        return self.settings.learning_rate_init / RATE_CUT**cuts

    def _cut_rate(self) -> bool:
        if self._schedule() != "adaptive" or self._rate() <= LEAST_RATE:
            return False
        self.progress.rate_cuts += 1
        self.progress.stalls = 0
        return True

    def _improved(self, loss: float) -> bool:
        """Record this epoch, and say whether it beat the best so far by `tol`."""
        progress, tolerance = self.progress, self.settings.tol
        improved = loss <= progress.best_loss - tolerance
        progress.best_loss = min(progress.best_loss, loss)
        if self.validate is not None:
            weights = self.trainer.weights()
            validation_loss, score = self.validate(weights)
            progress.validation_losses.append(validation_loss)
            progress.validation_scores.append(score)
            if self.settings.early_stopping:
                improved = score >= progress.best_score + tolerance
                if score > progress.best_score:
                    self.best_weights = weights
            progress.best_score = max(progress.best_score, score)
        return improved


def count_moments(solver: str) -> int:
    return {"lbfgs": 0, "sgd": 1, "adam": 2}[solver]
