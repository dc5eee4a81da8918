"""Adam and gradient descent with momentum, applied to a gradient that is still in registers."""

from typing import Any, NamedTuple

from fastml.kernels.vector import Array, Block, branch, fma, load, sqrt, store, where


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


def adam_change(optimizer: Optimizer, rate: Block, moments: Moments, row: Block, gradient: Block) -> Block:
    """m ← β₁m + (1 − β₁)g; v ← β₂v + (1 − β₂)g²; the change is −rate·m / (√v + ε)."""

    def average(moment: Array, decay: Block, value: Block) -> Block:
        updated = fma(decay, load(gradient, moment, (row, 0)), (1 - decay) * value)
        store(moment, (row, 0), updated)
        return updated

    mean = average(moments.first, optimizer.momentum, gradient)
    square = average(moments.second, optimizer.square_momentum, gradient * gradient)
    return -rate * mean / (sqrt(square) + optimizer.epsilon)


def momentum_change(
    optimizer: Optimizer, rate: Block, moments: Moments, row: Block, gradient: Block
) -> Block:
    """v ← μv − rate·g; the change is v or, looking ahead, μv − rate·g once more."""
    push = -rate * gradient
    velocity = fma(optimizer.momentum, load(gradient, moments.first, (row, 0)), push)
    store(moments.first, (row, 0), velocity)
    return fma(
        where(optimizer.looks_ahead, optimizer.momentum, 1),
        velocity,
        optimizer.looks_ahead.astype(push.dtype) * push,
    )


def weight_change(optimizer: Optimizer, rate: Block, moments: Moments, row: Block, gradient: Block) -> Block:
    arguments = optimizer, rate, moments, row, gradient
    return branch(optimizer.is_adam, lambda: adam_change(*arguments), lambda: momentum_change(*arguments))
