"""The output layer: from scores z to outputs h, and from those to the loss and its gradient h − y.

These arrays have a row for each output and a column for each example, so that vectors run along the
examples and no lane idles however few the outputs are.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml.kernels.elementary import exp, log, logistic_loss, sigmoid
from fastml.kernels.vector import (
    Array,
    Block,
    branch,
    fma,
    full,
    load,
    maximum,
    repeat,
    span,
    store,
    when,
    where,
    zeros,
)

IDENTITY, EXP, LOGISTIC, SOFTMAX = range(4)
LINKS = {"identity": IDENTITY, "exp": EXP, "logistic": LOGISTIC, "softmax": SOFTMAX}


class Examples(NamedTuple):
    """Rows to learn from. A single column of `targets` under several outputs holds class numbers."""

    X: Any
    targets: Any
    weights: Any  # empty where every row weighs 1


class OutputSheet(NamedTuple):
    """Work space for one vector of examples. Each array is one vector wide."""

    scores: Any
    outputs: Any
    targets: Any
    weights: Any


def sheet_in(space: Array, n_outputs: Block, padded_outputs: Block) -> OutputSheet:
    """`space` has 3·padded_outputs + 1 rows."""
    parts = (space[part * padded_outputs :][:n_outputs] for part in range(3))
    return OutputSheet(*parts, space[3 * padded_outputs])  # type: ignore[call-arg]


def _by_link(link: Block, identity: Any, exponential: Any, logistic: Any, softmax: Any) -> Block:
    return branch(
        link >= LOGISTIC,
        lambda: branch(link == SOFTMAX, softmax, logistic),
        lambda: branch(link == IDENTITY, identity, exponential),
    )


def apply_link(link: Block, sheet: OutputSheet) -> None:
    """Fill the outputs from the scores. Softmax also shifts its scores, to log-probabilities."""
    like, n_outputs = zeros(sheet.scores), sheet.scores.shape[0]

    def score(k: Block) -> Block:
        return load(like, sheet.scores, (k, 0))

    def transform(k: Block, z: Block) -> Block:
        return branch(
            link == IDENTITY, lambda: z, lambda: branch(link == EXP, lambda: exp(z), lambda: sigmoid(z))
        )

    def add_power(k: Block, total: Block) -> Block:
        power = exp(score(k) - peak)
        store(sheet.outputs, (k, 0), power)
        return total + power

    with when(link != SOFTMAX):
        for k in span(0, n_outputs):
            store(sheet.outputs, (k, 0), transform(k, score(k)))
    with when(link == SOFTMAX):
        peak = _highest_score(sheet)
        total = repeat(n_outputs, add_power, like)
        inverse, logarithm = 1 / total, log(total)
        for k in span(0, n_outputs):
            store(sheet.outputs, (k, 0), load(like, sheet.outputs, (k, 0)) * inverse)
            store(sheet.scores, (k, 0), score(k) - peak - logarithm)


def likeliest(sheet: OutputSheet) -> Block:
    """Each example's class: the first with the highest score or, from one output, whether it exceeds ½."""
    like, last = zeros(sheet.scores), sheet.scores.shape[0] - 1

    def first_highest() -> Block:
        peak = _highest_score(sheet)
        return repeat(
            last + 1,
            lambda k, best: where(load(like, sheet.scores, (last - k, 0)) == peak, last - k, best),
            like,
        )

    return branch(
        last > 0, first_highest, lambda: where(load(like, sheet.outputs, (0, 0)) > 0.5, like + 1, 0)
    )


def _highest_score(sheet: OutputSheet) -> Block:
    like = full(zeros(sheet.scores), -np.inf)
    return repeat(
        sheet.scores.shape[0], lambda k, peak: maximum(load(like, sheet.scores, (k, 0)), peak), like
    )


def compare(link: Block, examples: Examples, rows: Array, sheet: OutputSheet) -> Block:
    """Return those rows' weighted losses, and replace the scores by the loss's gradient, weight·(h − y)."""
    like, n_outputs, n_targets = zeros(sheet.scores), sheet.scores.shape[0], examples.targets.shape[1]
    store(sheet.weights, 0, like + 1)
    for lane in span(0, rows.shape[0]):
        for k in span(0, n_targets):
            sheet.targets[k, lane] = examples.targets[rows[lane], k]
        with when(examples.weights.shape[0] > 0):
            sheet.weights[lane] = examples.weights[rows[lane]]
    weight, first_target = load(like, sheet.weights, 0), load(like, sheet.targets, (0, 0))

    def add_loss(k: Block, total: Block) -> Block:
        z, h = load(like, sheet.scores, (k, 0)), load(like, sheet.outputs, (k, 0))
        y = branch(
            n_targets < n_outputs,
            lambda: where(first_target == k, like + 1, 0),
            lambda: load(like, sheet.targets, (k, 0)),
        )
        store(sheet.scores, (k, 0), weight * (h - y))
        return total + _by_link(
            link,
            identity=lambda: 0.5 * (h - y) * (h - y),
            exponential=lambda: fma(y, log(maximum(y, np.finfo(y.dtype).tiny)) - z, h - y),
            logistic=lambda: logistic_loss(z, y),
            softmax=lambda: -y * z,
        )

    return weight * repeat(n_outputs, add_loss, like)
