"""What every estimator shares: checked parameters, all-or-nothing fits, and queries held to the fit."""

from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastml import __version__
from fastml.alerts import warn
from fastml.inputs import Features, read_features
from fastml.parameters import Rule

NAMES_LISTED = 5


class Estimator(BaseEstimator):
    """A `fit` starts with `_check_parameters`, changes nothing on the way, and ends with `_adopt`."""

    _rules: ClassVar[dict[str, Rule]] = {}
    n_features_in_: int
    feature_names_in_: np.ndarray

    def to_sklearn(self) -> BaseEstimator:
        """The equivalent fitted scikit-learn estimator. Where there is none, an error says why."""
        self._require_fitted()
        return import_module("fastml.conversion").to_sklearn(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pickled_by": __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        release = state.pop("_pickled_by", None)
        super().__setstate__(state)
        if release is None:
            import_module("fastml.saving.first_pickles").upgrade(self)
        elif release != __version__:
            warn(
                f"This {type(self).__name__} was pickled by fastml {release}, and may not work in "
                f"{__version__}. Keep models with fastml.save, whose files every later release opens."
            )

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            if (value := getattr(self, name)) is not rule.last_accepted:
                rule.check(value, name, type(self).__name__)

    def _adopt(self, n_columns: int, names: np.ndarray | None, /, **fitted: Any) -> Self:
        """Replace the last fit's attributes in one step, so that a failed fit leaves no trace."""
        if names is not None:
            fitted["feature_names_in_"] = names
        state = self.__dict__.copy()
        for name in state.get("_fitted_names", ()):
            state.pop(name, None)
        state["n_features_in_"], state["_fitted_names"] = n_columns, tuple(fitted)
        state |= fitted
        self.__dict__ = state
        return self

    def _require_fitted(self) -> None:
        if "n_features_in_" not in vars(self):
            check_is_fitted(self, "n_features_in_")

    def _read_query(self, X: Any) -> Features:
        """Read rows for a fitted model, and check that they have the columns it was fitted on."""
        self._require_fitted()
        features = read_features(X)
        self._check_columns(features.n_columns, features.names)
        return features

    def _check_columns(self, n_columns: int, names: np.ndarray | None) -> None:
        model, fitted_names = type(self).__name__, vars(self).get("feature_names_in_")
        if names is not None and fitted_names is not None:
            if not np.array_equal(names, fitted_names):
                raise ValueError(_describe_mismatch(set(names), set(fitted_names)))
        elif names is not None:
            warn(f"X has feature names, but {model} was fitted without feature names")
        elif fitted_names is not None:
            message = f"X does not have valid feature names, but {model} was fitted with feature names"
            warn(message)
        if n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but {model} is expecting {self.n_features_in_} features "
                "as input."
            )


def _describe_mismatch(given: set[str], fitted: set[str]) -> str:
    """Worded as scikit-learn's estimator checks require."""
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in [
        ("Feature names unseen at fit time:", sorted(given - fitted)),
        ("Feature names seen at fit time, yet now missing:", sorted(fitted - given)),
    ]:
        if names:
            listed = names if len(names) <= NAMES_LISTED else [*names[:NAMES_LISTED], "..."]
            lines += [heading, *(f"- {name}" for name in listed)]
    if given == fitted:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"
