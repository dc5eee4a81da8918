"""Linear and logistic regression.

Hypothesis: h = θᵀx, or h = g(θᵀx) with g(z) = 1 / (1 + e⁻ᶻ). x₀ = 1, so θ₀ is the intercept.
Loss: half the squared error, or the logistic loss, averaged over the m rows.
Minimised by gradient descent. Both losses have the gradient (1/m) Σ (h − y)x.
"""

from collections.abc import Callable

import numpy as np

__all__ = [
    "linear_gradient",
    "linear_loss",
    "logistic_gradient",
    "logistic_loss",
    "predict_linear",
    "predict_logistic",
    "train_linear",
    "train_logistic",
]


def predict_linear(theta: np.ndarray, X: np.ndarray) -> np.ndarray:
    """h = θᵀx for each row. X comes without the column of ones."""
    return theta[0] + X @ theta[1:]


def predict_logistic(theta: np.ndarray, X: np.ndarray) -> np.ndarray:
    """h = g(θᵀx), the probability that y is 1."""
    return 1 / (1 + np.exp(-predict_linear(theta, X)))


def linear_loss(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    """(1/2m) Σ (h − y)²."""
    return np.mean((predict_linear(theta, X) - y) ** 2) / 2


def logistic_loss(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    """−(1/m) Σ [y log h + (1 − y) log(1 − h)], for y of 0 or 1."""
    h = predict_logistic(theta, X)
    return -np.mean(y * np.log(h) + (1 - y) * np.log(1 - h))


def _gradient(errors: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.append(errors.sum(), errors @ X) / len(X)


def linear_gradient(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(1/m) Σ (h − y)x, the slope of `linear_loss`."""
    return _gradient(predict_linear(theta, X) - y, X)


def logistic_gradient(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(1/m) Σ (h − y)x, the slope of `logistic_loss`."""
    return _gradient(predict_logistic(theta, X) - y, X)


def _descend(gradient: Callable, X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    X = np.asarray(X, np.float64)
    theta = np.zeros(1 + X.shape[1])
    for _ in range(epochs):
        theta -= rate * gradient(theta, X, y)
    return theta


def train_linear(X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    """θ after `epochs` full-batch steps from θ = 0."""
    return _descend(linear_gradient, X, y, rate, epochs)


def train_logistic(X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    """θ after `epochs` full-batch steps from θ = 0."""
    return _descend(logistic_gradient, X, y, rate, epochs)
