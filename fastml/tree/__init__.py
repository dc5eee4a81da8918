"""Exact decision trees: CART, ID3 and C4.5."""

from fastml.tree.c45 import C45Classifier
from fastml.tree.classifier import DecisionTreeClassifier
from fastml.tree.export import export_graphviz, export_text
from fastml.tree.plot import plot_tree
from fastml.tree.regressor import DecisionTreeRegressor
from fastml.tree.scores import split_scores

__all__ = [
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "export_graphviz",
    "export_text",
    "plot_tree",
    "split_scores",
]
