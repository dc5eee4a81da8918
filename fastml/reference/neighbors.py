"""k nearest neighbours.

Hypothesis: the class of x comes from its k nearest training rows.
Loss: the 0-1 loss over those k, which is the share of them that belong to another class.
Minimised by a majority vote.
"""

import numpy as np

__all__ = ["nearest_neighbors", "neighbors_loss", "pairwise_distances", "predict_neighbors"]


def pairwise_distances(X: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """√Σⱼ (xⱼ − qⱼ)², summed from the first column to the last, shaped (queries, rows)."""
    squares = np.zeros((len(queries), len(X)))
    for x, q in zip(np.array(X.T, np.float64, order="C"), np.asarray(queries.T, np.float64), strict=True):
        squares += (x - q[:, None]) ** 2
    return np.sqrt(squares)


def nearest_neighbors(X: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's k least distances and their rows, ordered by distance and then by row."""
    distances = pairwise_distances(X, queries)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def neighbors_loss(neighbor_labels: np.ndarray, label: object) -> np.ndarray:
    """(1/k) Σ [yᵢ ≠ label], for each query's k neighbours' labels."""
    return np.mean(neighbor_labels != label, axis=1)


def predict_neighbors(X: np.ndarray, y: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """The class with the least loss, which is the majority's. A tie goes to the first class."""
    classes, neighbor_labels = np.unique(y), y[nearest_neighbors(X, queries, k)[1]]
    return classes[np.argmin([neighbors_loss(neighbor_labels, label) for label in classes], axis=0)]
