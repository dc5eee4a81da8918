"""Runs the chosen solver, judges how it ended, and gathers the fitted attributes that record it."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml.alerts import warn
from fastml.neural_network.dealing import Dealer
from fastml.neural_network.lbfgs import minimize_loss
from fastml.neural_network.lessons import Course, refuse_bad_cells
from fastml.neural_network.packing import Model, Weights
from fastml.neural_network.stochastic import Descent, Progress
from fastml.neural_network.tasks import Numbers, Task
from fastml.neural_network.trainer import Trainer
from fastml.neural_network.validation import hold_out, mark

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
    course: Course
    watched: Course | None
    is_partial: bool
    threads: int

    def solve(self) -> tuple[Weights, dict[str, Any]]:
        return self._run_lbfgs() if self.settings.solver == "lbfgs" else self._run_epochs()

    def _run_lbfgs(self) -> tuple[Weights, dict[str, Any]]:
        settings, progress = self.settings, self.progress
        trainer = Trainer(self.start, [], self.course, self.course.n_rows, self.threads, False)
        point, n_steps, failure = minimize_loss(trainer, settings)
        weights = trainer.weights()
        self._require_finite(point.loss, weights)
        if failure:
            warn(f"lbfgs failed to converge after {n_steps} iteration(s): {failure}.", ConvergenceWarning)
        return weights, {
            "n_iter_": n_steps,
            "t_": progress.rows_seen,
            "loss_": point.loss,
            "_progress": progress,
        }

    def _run_epochs(self) -> tuple[Weights, dict[str, Any]]:
        n_epochs = 1 if self.is_partial else self.settings.max_iter
        dealer = self._arrange_rows(n_epochs)
        settings, course, watched = self.settings, self.course, self.watched
        batch_size = USUAL_BATCH_SIZE if settings.batch_size == "auto" else int(settings.batch_size)
        in_bfloat16 = settings.precision == "bfloat16"
        moments = self.progress.moments
        trainer = Trainer(self.start, moments, course, batch_size, self.threads, in_bfloat16, dealer)
        validate = None if watched is None else partial(self._assess, watched)

        descent = Descent(settings, trainer, self.progress, validate)
        descent.run(n_epochs)
        weights, progress = descent.result(will_go_on=self.is_partial)
        self._require_finite(progress.losses[-1], weights)
        if self._has_run_away(weights):
            raise ValueError(DIVERGED.format(sign="huge weights that fit no better than the mean"))
        if not (progress.has_converged or self.is_partial):
            warn(
                f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
            )
        return weights, {
            "n_iter_": descent.epochs,
            "t_": progress.rows_seen,
            "loss_": progress.losses[-1],
            "loss_curve_": progress.losses,
            "best_loss_": None if settings.early_stopping else progress.best_loss,
            "validation_loss_curve_": None if watched is None else progress.validation_losses,
            "validation_scores_": None if watched is None else progress.validation_scores,
            "best_validation_score_": None if watched is None else progress.best_score,
            "_progress": progress,
        }

    def _arrange_rows(self, n_epochs: int) -> Dealer | None:
        """Windows replace the chunks, which are freed; or, for a single visit, are left to a dealer."""
        settings, seed = self.settings, self.progress.seed
        if self.watched is None and settings.early_stopping:
            self.course, self.watched = hold_out(self.course, self.task, settings.validation_fraction, seed)
        if self.course.is_chunked and settings.shuffle:
            dealer = Dealer(self.course, self.task.n_outputs, seed)
            if n_epochs == 1 and dealer.has_all_in_memory:
                return dealer
            self.course = Course.of(dealer.deal_all())
        return None

    def _assess(self, course: Course, weights: Weights) -> tuple[float, float]:
        """The unpenalised loss and the score."""
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported by the training loss
            marks = mark(self.start._replace(weights=weights), course, self.task)
            return self.start.loss_factor * marks.loss / marks.weight, self.task.score(marks)

    def _require_finite(self, loss: float, weights: Weights) -> None:
        if not (math.isfinite(loss) and weights.are_finite()):
            self.course.lessons.each(lambda lesson: refuse_bad_cells(lesson.features, lesson.targets.dtype))
            if not self.start.weights.are_finite():
                raise ValueError("The weights that training starts from contain NaN or infinity.")
            raise ValueError(DIVERGED.format(sign="a non-finite loss or weights"))

    def _has_run_away(self, weights: Weights) -> bool:
        """SGD on large targets can throw hidden units so far that they die or saturate, at a finite loss."""
        is_at_risk = (
            self.settings.solver == "sgd" and isinstance(self.task, Numbers) and len(weights.coefs) > 1
        )
        may_go_on = self.is_partial or self.settings.warm_start
        if may_go_on or not is_at_risk:
            return False
        if weights.largest() <= RUNAWAY_GROWTH * max(1, self.start.weights.largest()):
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            marks = mark(self.start._replace(weights=weights), self.course, self.task)
            return not (np.any(marks.spread > 0) and self.task.score(marks) > 0)
