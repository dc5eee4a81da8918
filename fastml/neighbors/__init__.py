"""Exact nearest neighbours: those that direct float64 subtraction gives, by distance and then row."""

from fastml.neighbors.classifier import KNeighborsClassifier
from fastml.neighbors.regressor import KNeighborsRegressor
from fastml.neighbors.unsupervised import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
