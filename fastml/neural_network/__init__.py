"""Feed-forward networks, trained by back-propagation."""

from fastml.neural_network.classifier import MLPClassifier
from fastml.neural_network.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
