"""Adam and gradient descent with momentum, applied to a gradient that is still in registers."""

from typing import Any, NamedTuple

from fastml.kernels.vector import Block, fma, load, quick_sqrt, sqrt, store, where


class Optimizer(NamedTuple):
    is_adam: Any
    rate: Any
    momentum: Any  # Adam's β₁
    looks_ahead: Any  # Nesterov's form of momentum
    square_momentum: Any  # Adam's β₂
    epsilon: Any
    penalty: Any  # α, of (α/2)·Σ weight²


class Moments(NamedTuple):
    """Arrays laid out like the weights."""

    first: Any  # Adam's mean gradient, or the velocity
    second: Any  # Adam's mean squared gradient


class Step(NamedTuple):
    """What a slice of rows needs to know of the batch that it is part of."""

    opens: Any  # it is the batch's first slice
    closes: Any  # it is the last
    rate: Any
    inverse_weight: Any  # 1 / the sum of the batch's row weights, which turns a summed gradient into g
    loss_scale: Any  # the batch's rows, over that sum


def adam(optimizer: Optimizer, step: Step, moments: Moments, row: Block, w: Block, summed: Block) -> Block:
    """m ← β₁m + (1 − β₁)g; v ← β₂v + (1 − β₂)g²; returns w − rate·m / (√v + ε)."""
    beta_1, beta_2, at = optimizer.momentum, optimizer.square_momentum, (row, 0)
    m = fma((1 - beta_1) * step.inverse_weight, summed, beta_1 * load(w, moments.first, at))
    root = sqrt(1 - beta_2) * step.inverse_weight * summed
    v = fma(root, root, beta_2 * load(w, moments.second, at))
    store(moments.first, at, m)
    store(moments.second, at, v)
    return fma(-step.rate, m / (quick_sqrt(v) + optimizer.epsilon), w)


def momentum(
    optimizer: Optimizer, step: Step, moments: Moments, row: Block, w: Block, summed: Block
) -> Block:
    """v ← μv − rate·g; returns w + v or, looking ahead, w + μv − rate·g."""
    push = -step.rate * step.inverse_weight * summed
    v = fma(optimizer.momentum, load(w, moments.first, (row, 0)), push)
    store(moments.first, (row, 0), v)
    ahead = optimizer.looks_ahead
    return w + fma(where(ahead, optimizer.momentum, 1), v, ahead.astype(w.dtype) * push)
