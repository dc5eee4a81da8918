"""Runs the chosen solver, judges how it ended, and gathers the fitted attributes that record it."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from fastml.neural_network.feed import Lesson
from fastml.neural_network.lbfgs import minimize_loss
from fastml.neural_network.packing import Model, Weights
from fastml.neural_network.stochastic import Descent, Progress
from fastml.neural_network.tasks import Task
from fastml.neural_network.trainer import Trainer
from fastml.neural_network.validation import assess, hold_out

USUAL_BATCH_SIZE = 200
RUNAWAY_GROWTH = 100
DIVERGED = "Training diverged, to {sign}. Scale X and y, or lower learning_rate_init."


@dataclass
class Job:
    """One call's training. `settings` is the estimator, of which only the parameters are read."""

    settings: Any
    start: Model
    progress: Progress
    task: Task
    lesson: Lesson
    watched: Lesson | None
    is_partial: bool
    threads: int

    def solve(self) -> tuple[Weights, dict[str, Any]]:
        return self._run_lbfgs() if self.settings.solver == "lbfgs" else self._run_epochs()

    def _run_lbfgs(self) -> tuple[Weights, dict[str, Any]]:
        settings, progress = self.settings, self.progress
        trainer = Trainer(self.start, [], self.lesson, self.lesson.features.n_rows, self.threads, False)
        result = minimize_loss(
            trainer, float(settings.alpha), settings.tol, settings.max_iter, settings.max_fun
        )
        weights = trainer.weights()
        self._refuse_divergence(result.fun, weights)
        if not result.success:
            _warn(f"lbfgs failed to converge after {result.nit} iteration(s): {result.message}")
        return weights, {
            "n_iter_": result.nit,
            "t_": progress.rows_seen,
            "loss_": result.fun,
            "_progress": progress,
        }

    def _run_epochs(self) -> tuple[Weights, dict[str, Any]]:
        settings, lesson, watched = self.settings, self.lesson, self.watched
        if watched is None and settings.early_stopping:
            lesson, watched = hold_out(lesson, self.task, settings.validation_fraction, self.progress.seed)
        batch_size = USUAL_BATCH_SIZE if settings.batch_size == "auto" else int(settings.batch_size)
        in_bfloat16 = settings.precision == "bfloat16"
        trainer = Trainer(self.start, self.progress.moments, lesson, batch_size, self.threads, in_bfloat16)
        validate = None if watched is None else partial(self._assess, watched)

        descent = Descent(settings, trainer, self.progress, validate)
        has_stalled = descent.run(1 if self.is_partial else settings.max_iter)
        weights, progress = descent.result()
        self._refuse_divergence(progress.losses[-1], weights)
        if not (has_stalled or self.is_partial):
            _warn(
                f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
        return weights, {
            "n_iter_": descent.epochs,
            "t_": progress.rows_seen,
            "loss_": progress.losses[-1],
            "loss_curve_": progress.losses,
            "best_loss_": None if settings.early_stopping else progress.best_loss,
            "validation_loss_curve_": watched and progress.validation_losses,
            "validation_scores_": watched and progress.validation_scores,
            "best_validation_score_": watched and progress.best_score,
            "_progress": progress,
        }

    def _assess(self, lesson: Lesson, weights: Weights) -> tuple[float, float]:
        return assess(self.start._replace(weights=weights), lesson, self.task, self.threads)

    def _refuse_divergence(self, loss: float, weights: Weights) -> None:
        reach = weights.reach()
        if not math.isfinite(loss + reach):
            self.lesson.features.require_finite()
            raise ValueError(DIVERGED.format(sign="a non-finite loss or weights"))
        # Units that are thrown this far can die or saturate, and leave the loss finite.
        has_run_away = reach > RUNAWAY_GROWTH and reach > RUNAWAY_GROWTH * self.start.weights.reach()
        if has_run_away and self.settings.solver == "sgd" and not self._assess(self.lesson, weights)[1] > 0:
            raise ValueError(DIVERGED.format(sign="huge weights that fit no better than the mean"))


def _warn(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=6)
