"""Exact, fast trees, linear models, networks and nearest neighbours behind scikit-learn's interface."""

from importlib import import_module
from typing import Any

from fastml import environment  # noqa: F401

__version__ = "0.3.0"

_FAMILIES = {
    "linear_model": ["LinearRegression", "LogisticRegression", "Ridge"],
    "neighbors": ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"],
    "neural_network": ["MLPClassifier", "MLPRegressor"],
    "reference": [],
    "tree": ["C45Classifier", "DecisionTreeClassifier", "DecisionTreeRegressor"],
}
_HOMES = {name: family for family, names in _FAMILIES.items() for name in names}

_HOMES |= {"load": "saving", "precompile": "precompiling", "save": "saving", "show_config": "configuration"}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import a family on first use, so that a program pays only for the ones it needs."""
    if name in _FAMILIES:
        return import_module(f"fastml.{name}")
    if name in _HOMES:
        return getattr(import_module(f"fastml.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_FAMILIES]
