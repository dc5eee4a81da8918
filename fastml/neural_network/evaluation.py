"""Running a fitted network over a table, a block at a time, or over one row with nothing to set up."""

from collections import defaultdict
from collections.abc import Callable
from operator import is_
from typing import Any, NoReturn

import numpy as np

from fastml.backends.rows import split_rows
from fastml.backends.threads import count_threads, run_each
from fastml.inputs import Features
from fastml.inputs.features import FLOAT32, FLOAT64
from fastml.kernels.compiling import bind
from fastml.kernels.network.activations import ACTIVATIONS
from fastml.kernels.network.evaluating import Answers, FittedNetwork, Room, evaluate
from fastml.kernels.network.fitted import (
    INPUTS_AT_ONCE,
    LONG_SLICE_BYTES,
    MANY_WEIGHTS,
    OUTPUTS_AT_ONCE,
    ROW_VECTORS,
    SLICE_BYTES,
)
from fastml.kernels.network.outputs import LINKS, Examples
from fastml.kernels.tile import aligned_buffers, lane_count, round_up
from fastml.neural_network.feed import as_rows
from fastml.neural_network.lessons import Lesson, refuse_bad_cells
from fastml.neural_network.packing import Weights, require_shapes
from fastml.neural_network.tasks import Marks, Task

# The activation, the link, and the columns of outputs wanted. Two columns from one output are 1 − h and h.
Question = tuple[str, str, int]
CHOICE = 0  # in place of a count of columns: each row's likeliest class

VECTOR_PRODUCTS_PER_CELL_READ = 3
LAYERS_PER_COMPILATION = 4  # a tuple's length is part of its type, so depths are rounded up
NO_ROWS = np.empty(0, np.intp)


class Evaluator:
    """Reads the weights in place, so it follows any change to their values. Threads may share it."""

    def __init__(self, weights: Weights, n_columns: int, n_outputs: int) -> None:
        self.dtype = FLOAT32 if weights.coefs[0].dtype == FLOAT32 else FLOAT64
        self.arrays = [_in_form(array, self.dtype) for array in (*weights.coefs, *weights.intercepts)]
        views = [np.asarray(array).view() for array in self.arrays]  # whose shapes nobody else can change
        self.coefs, self.intercepts = views[: len(weights.coefs)], views[len(weights.coefs) :]
        self.sizes = (n_columns, *(coefs.shape[-1] for coefs in self.coefs[:-1]), n_outputs)
        require_shapes([array.shape for array in views], self.sizes, "coefs_ and intercepts_")
        self.later_products = sum(coefs.size for coefs in self.coefs[1:])
        self.idle: dict[tuple, list[OneRow]] = defaultdict(list)

    def reads(self, coefs: list[np.ndarray], intercepts: list[np.ndarray], n_columns: int) -> bool:
        """Whether it reads these very arrays, for rows of that length."""
        given = [*coefs, *intercepts]
        return (len(given), n_columns) == (len(self.arrays), self.sizes[0]) and all(
            map(is_, given, self.arrays)
        )

    def answer(
        self, features: Features, question: Question, finish: Callable | None, n_jobs: int | None
    ) -> np.ndarray:
        """`finish`, if there is one, turns each block's answer into its part of the result."""
        X = features.values
        dtype = self.dtype if X.dtype == FLOAT32 else FLOAT64
        if X.shape[0] == 1 and not features.is_sparse:
            idle = self.idle[question, dtype]
            try:
                runner = idle.pop()  # taken out while it works, so that threads never share one
            except IndexError:
                runner = OneRow(self, question, dtype)
            answer = runner.answer(features)
            idle.append(runner)
            return answer if finish is None else finish(answer)
        return self._answer_table(features, question, dtype, finish, count_threads(n_jobs))

    def _answer_table(
        self, features: Features, question: Question, dtype: np.dtype, finish: Callable | None, threads: int
    ) -> np.ndarray:
        network, width = self.network(question), question[2]
        like = (
            _blank(1, width, dtype, np.zeros) if finish is None else finish(_blank(1, width, dtype, np.zeros))
        )
        result = np.empty((features.n_rows, *like.shape[1:]), like.dtype)

        def answer_block(rows: slice) -> bool:
            answer = result[rows] if finish is None else _blank(rows.stop - rows.start, width, dtype)
            is_finite = evaluate(*self.arguments(network, features.block(rows), answer, dtype))
            if finish is not None:
                with np.errstate(invalid="ignore"):  # the cause is named below
                    result[rows] = finish(answer)
            return is_finite

        if not all(run_each(answer_block, self._blocks(features, dtype), threads)):
            _refuse_flawed_scores(features)
        return result

    def mark(self, lesson: Lesson, activation: str, task: Task, threads: int) -> list[Marks]:
        """The marks of each block of the lesson's chosen rows."""
        network, dtype = self.network((activation, task.link, CHOICE)), lesson.targets.dtype

        def mark_block(rows: slice) -> Marks | None:
            chosen, targets = np.flatnonzero(lesson.chosen[rows]), lesson.targets[rows]
            if not (count := len(chosen)):
                return None
            X = lesson.features.block(rows)[chosen]
            answers = Answers(
                _blank(count, task.n_outputs, dtype), _blank(count, CHOICE, dtype), np.empty(count, dtype)
            )
            examples = Examples(as_rows(X, dtype), targets, answers.losses[:0])
            if not evaluate(network, examples, chosen, self._room(X, dtype), answers):
                refuse_bad_cells(lesson.features, dtype)
            weights = np.ones(count) if lesson.weights is None else lesson.weights[rows][chosen]
            return task.mark(answers, targets[chosen], weights)

        share = np.count_nonzero(lesson.chosen) / len(lesson.chosen)
        return [*filter(None, run_each(mark_block, self._blocks(lesson.features, dtype, share), threads))]

    def network(self, question: Question) -> FittedNetwork:
        """Each part of the question may have been set since the fit."""
        (activation, link, width), n_outputs = question, self.sizes[-1]
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}. Got {activation!r} instead.")
        if link not in LINKS:
            raise ValueError(f"out_activation_ must be one of {list(LINKS)}. Got {link!r} instead.")
        if width not in (CHOICE, n_outputs, max(2, n_outputs)):
            raise ValueError(f"classes_ or n_outputs_ call for {width} outputs, but coefs_ give {n_outputs}.")
        spare = -len(self.coefs) % LAYERS_PER_COMPILATION
        coefs, intercepts = ((*arrays, *arrays[:1] * spare) for arrays in (self.coefs, self.intercepts))
        return FittedNetwork(len(self.coefs), coefs, intercepts, ACTIVATIONS[activation], LINKS[link])

    def arguments(self, network: FittedNetwork, X: Any, answer: np.ndarray, dtype: np.dtype) -> tuple:
        """For the kernel to fill `answer`, with outputs or choices."""
        no_matrix, no_vector = np.empty((0, 0), dtype), np.empty(0, dtype)
        answers = (
            Answers(answer, NO_ROWS, no_vector) if answer.ndim == 2 else Answers(no_matrix, answer, no_vector)
        )
        is_readable = isinstance(X, np.ndarray) and X.dtype == dtype
        examples = Examples(X if is_readable else as_rows(X, dtype), no_matrix, no_vector)
        return network, examples, NO_ROWS, self._room(X, dtype), answers

    def _room(self, X: Any, dtype: np.dtype) -> Room:
        lanes = lane_count(dtype)
        widest = round_up(max(self.sizes[0 if isinstance(X, np.ndarray) else 1 :]), ROW_VECTORS * lanes)
        slice_bytes = LONG_SLICE_BYTES if self.later_products > MANY_WEIGHTS else SLICE_BYTES
        slice_rows = max(1, min(X.shape[0], slice_bytes // dtype.itemsize))
        shapes = (
            (2 * widest, round_up(slice_rows, lanes)),
            (1 + slice_rows, widest),
            (INPUTS_AT_ONCE, OUTPUTS_AT_ONCE),
            (3 * self.sizes[-1] + 1, lanes),
        )
        units, rows, panel, sheet = aligned_buffers(dtype, *shapes)
        return Room(units.reshape(2, widest, -1), rows[1:], rows[0], np.empty(widest, np.intp), panel, sheet)

    def _blocks(self, features: Features, dtype: np.dtype, share: float = 1) -> list[slice]:
        """Whole slices of rows, of which that `share` is to be run."""
        lanes, cells = lane_count(dtype), features.cells_per_row
        products = cells * self.sizes[1] + self.later_products
        work, step = cells + products / (VECTOR_PRODUCTS_PER_CELL_READ * lanes), SLICE_BYTES // dtype.itemsize
        blocks = split_rows(-(-features.n_rows // step), step * share * work, step * cells)
        return [slice(step * block.start, min(step * block.stop, features.n_rows)) for block in blocks]


class OneRow:
    """The kernel, bound to the buffers for one row and its answer."""

    def __init__(self, evaluator: Evaluator, question: Question, dtype: np.dtype) -> None:
        self.X, self.result = np.empty((1, evaluator.sizes[0]), dtype), _blank(1, question[2], dtype)
        self.run = bind(
            evaluate, *evaluator.arguments(evaluator.network(question), self.X, self.result, dtype)
        )

    def answer(self, features: Features) -> np.ndarray:
        self.X[...] = features.values
        if not self.run():
            _refuse_flawed_scores(features)
        return self.result.copy()


def _in_form(array: Any, dtype: np.dtype) -> np.ndarray:
    """The very same array, if it will do. NumPy gives a new view where the dtype has been unpickled."""
    return np.require(array, None if np.asarray(array).dtype == dtype else dtype, ["C", "A"])


def _refuse_flawed_scores(features: Features) -> NoReturn:
    features.require_finite()
    raise ValueError("The network's scores are not finite: X, or its weights, are too large or hold NaN.")


def _blank(n_rows: int, width: int, dtype: np.dtype, make: Callable = np.empty) -> np.ndarray:
    return make(n_rows, np.intp) if width == CHOICE else make((n_rows, width), dtype)
