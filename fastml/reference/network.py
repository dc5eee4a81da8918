"""A back-propagation network of sigmoid units.

Hypothesis: a¹ = x, aˡ⁺¹ = g(aˡWˡ + bˡ), with g(z) = 1 / (1 + e⁻ᶻ).
Loss: the logistic loss, summed over the K outputs and averaged over the m rows.
Minimised by gradient descent, with the gradient from back-propagation.
"""

from typing import NamedTuple

import numpy as np

__all__ = ["Network", "network_gradient", "network_loss", "predict_network", "train_network"]


class Network(NamedTuple):
    """Each layer's weights and biases."""

    weights: list[np.ndarray]  # one (inputs, units) matrix a layer
    biases: list[np.ndarray]


def _activations(network: Network, X: np.ndarray) -> list[np.ndarray]:
    layers = [np.asarray(X, np.float64)]
    for weights, biases in zip(*network, strict=True):
        layers.append(1 / (1 + np.exp(-(layers[-1] @ weights + biases))))
    return layers


def predict_network(network: Network, X: np.ndarray) -> np.ndarray:
    """The outputs h, shaped (m, K)."""
    return _activations(network, X)[-1]


def network_loss(network: Network, X: np.ndarray, Y: np.ndarray) -> float:
    """−(1/m) Σᵢ Σₖ [y log h + (1 − y) log(1 − h)], for 0/1 targets Y shaped (m, K)."""
    h = predict_network(network, X)
    return -np.sum(Y * np.log(h) + (1 - Y) * np.log(1 - h)) / len(X)


def network_gradient(network: Network, X: np.ndarray, Y: np.ndarray) -> Network:
    """Back-propagation: δᴸ = h − y, then δˡ = δˡ⁺¹Wˡᵀ ⊙ aˡ(1 − aˡ); the gradient of Wˡ is aˡᵀδˡ⁺¹ / m."""
    *inputs, h = _activations(network, X)
    gradient, delta = Network([], []), (h - Y) / len(X)
    for layer, a in reversed(list(enumerate(inputs))):
        gradient.weights.insert(0, a.T @ delta)
        gradient.biases.insert(0, delta.sum(axis=0))
        if layer > 0:
            delta = delta @ network.weights[layer].T * a * (1 - a)
    return gradient


def train_network(network: Network, X: np.ndarray, Y: np.ndarray, rate: float, epochs: int) -> Network:
    """Take `epochs` full-batch steps from the given starting weights."""
    for _ in range(epochs):
        gradient = network_gradient(network, X, Y)
        network = Network(
            [now - rate * slope for now, slope in zip(network.weights, gradient.weights, strict=True)],
            [now - rate * slope for now, slope in zip(network.biases, gradient.biases, strict=True)],
        )
    return network
