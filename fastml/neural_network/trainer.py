"""Runs epochs over a course. A table in memory comes to the model; the model travels to chunks."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fastml.backends.threads import count_threads
from fastml.neural_network.dealing import Dealer
from fastml.neural_network.lessons import Course, Lesson
from fastml.neural_network.packing import Model, Weights
from fastml.neural_network.runs import shuffled
from fastml.neural_network.stepper import Lap, Regime, State, Stepper, Tally

VISITS_PER_TRIP = 8  # bounds the windows dealt ahead of their visits, and what a lost worker can undo
VISIT_STRIDE = 1 << 32  # between the keys that shuffle two lessons


class Trainer(Stepper):
    def __init__(
        self,
        model: Model,
        moments: Sequence[Weights],
        course: Course,
        batch_size: int,
        threads: int,
        in_bfloat16: bool,
        dealer: Dealer | None = None,
    ) -> None:
        regime = Regime(
            min(batch_size, course.n_rows),
            course.n_rows,
            course.heaviest,
            course.cells_per_row,
            course.is_sparse,
            course.dtype,
            in_bfloat16,
        )
        super().__init__(regime, State(model, moments, None, Tally()), threads)
        self.lessons = course.lessons if dealer is None else dealer
        self.feed = None if course.is_chunked else self.feed_of(course.lessons.held[0])

    def run_epoch(self, lap: Lap) -> tuple[float, float]:
        """Learn from every row once. Returns the batches' mean loss and mean penalty."""
        self.tally = Tally()
        if self.feed is None:
            self._travel(lap)
        else:
            self.learn(self.feed, lap)
        return self.tally.loss / self.regime.n_rows, self.tally.penalty / (2 * self.regime.n_rows)

    def _travel(self, lap: Lap) -> None:
        site, state = self.lessons.site, self.state()
        order = shuffled(np.arange(len(self.lessons)), lap.key).tolist()
        lessons = self.lessons.pick(order[:VISITS_PER_TRIP])
        while order:
            trip, order = order[:VISITS_PER_TRIP], order[VISITS_PER_TRIP:]
            for position, lesson in zip(trip, lessons, strict=True):
                key = None if lap.key is None else lap.key + (1 + position) * VISIT_STRIDE
                (state,) = site.map(partial(_visit, self.regime, lap._replace(key=key)), [(state, lesson)])
            lessons = self.lessons.pick(order[:VISITS_PER_TRIP])  # idle workers deal these meanwhile
            (state,) = site.fetch([state])
        self.restore(state)


def _visit(regime: Regime, lap: Lap, state: State, lesson: Lesson) -> State:
    stepper = Stepper(regime, state, count_threads(None))
    stepper.learn(stepper.feed_of(lesson), lap)
    return stepper.state()
