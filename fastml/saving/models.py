"""`save` and `load`, and the part of the document that every model has.

Each family's module has `describe(model)`, which gives the record `fitted`, and `restore(model, fields,
n_features)`, which checks that record and gives the fitted attributes back.
"""

import os
import struct
import zipfile
from importlib import import_module
from typing import Any

import numpy as np
from sklearn import config_context

import fastml
from fastml.base import Estimator
from fastml.parameters import instance_of, one_of
from fastml.saving.archive import Archive, write_archive
from fastml.saving.fields import RECORD, TEXT, Fields, count, list_of, require
from fastml.saving.values import decode, encode

FORMAT, VERSION = "fastml", 1
FAMILY_OF = {
    **dict.fromkeys(["C45Classifier", "DecisionTreeClassifier", "DecisionTreeRegressor"], "tree"),
    **dict.fromkeys(["LinearRegression", "LogisticRegression", "Ridge"], "linear_model"),
    **dict.fromkeys(["MLPClassifier", "MLPRegressor"], "neural_network"),
    **dict.fromkeys(["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"], "neighbors"),
}
ROUTED_METHODS = "fit", "partial_fit", "score"
REQUEST = instance_of((bool, str), "true, false or an alias")
# What our own checks raise, and what zipfile, json and the constructors of values raise on bad input.
SIGNS_OF_DAMAGE = (
    *(ValueError, TypeError, ArithmeticError, KeyError),
    *(zipfile.BadZipFile, EOFError, RuntimeError, struct.error),
)


class ModelFileError(ValueError):
    """A file is not a whole, consistent model that this release can read."""


def save(model: Estimator, path: str | os.PathLike) -> None:
    """Write a fitted model to a file of JSON and arrays, which every later release can load.

    A file already at `path` is replaced in one step, and is left whole if anything fails.

    Parameters
    ----------
    model : fitted fastml estimator
    path : str or path-like

    Raises
    ------
    TypeError
        If the model is, or holds, something that only code could bring back.
    ValueError
        If it is not fitted, or its attributes have been set to values that do not agree.
    """
    name = type(model).__name__
    if name not in FAMILY_OF or type(model) is not getattr(fastml, name):
        raise TypeError(
            f"fastml.save takes fastml's own estimators. {type(model).__module__}.{name} is not one, and "
            "only its code could bring it back. Use joblib.dump for a Pipeline or a subclass."
        )
    model._require_fitted()
    path = os.fspath(path)
    arrays: dict[str, np.ndarray] = {}
    try:
        description = _describe(model)
        document = {"format": FORMAT, "version": VERSION, **encode(description, "", arrays)}
        _require_whole(model, _restore(description))  # so that no file is written that would not load
        write_archive(path, document, arrays)
    except (TypeError, ValueError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"This {name} cannot be saved: {str(error).rstrip('.')}.") from error


def load(path: str | os.PathLike) -> Any:
    """Read a model that `save` wrote. Nothing in the file is run, and all of it is checked.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    model : fitted fastml estimator

    Raises
    ------
    fastml.saving.ModelFileError
        If the file is damaged, inconsistent, not a model, or from a newer release. It is a `ValueError`.
    """
    with open(os.fspath(path), "rb") as file, np.errstate(all="ignore"):
        try:
            archive = Archive(file)
            return _restore(decode(_without_version(archive.read_document()), archive.read_array))
        except SIGNS_OF_DAMAGE as error:
            reason = str(error).rstrip(".") or "it is cut short"
            raise ModelFileError(f"Cannot load {path}: {reason}.") from error


def _without_version(document: Any) -> dict:
    require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a fastml model")
    header = Fields(document)
    header.take("format", TEXT)
    version = header.take("version", count(1))
    require(
        version <= VERSION,
        f"it is in version {version} of the format, and fastml {fastml.__version__} reads up to version "
        f"{VERSION}. Upgrade fastml",
    )
    return header.unread


def _family(estimator: str) -> Any:
    return import_module(f"fastml.saving.{FAMILY_OF[estimator]}")


def _describe(model: Estimator) -> dict[str, Any]:
    name, names = type(model).__name__, vars(model).get("feature_names_in_")
    return {
        "written_by": fastml.__version__,
        "estimator": name,
        "parameters": model.get_params(deep=False),
        "metadata_requests": _metadata_requests(model),
        "n_features": int(model.n_features_in_),
        "feature_names": None if names is None else list(names),
        "fitted": _family(name).describe(model),
    }


def _restore(description: dict[str, Any]) -> Estimator:
    fields = Fields(description)
    fields.take("written_by", TEXT)
    name = fields.take("estimator", one_of(*FAMILY_OF))
    model, parameters = getattr(fastml, name)(), fields.record("parameters")
    for parameter in model.get_params(deep=False).keys() & parameters.unread:  # others keep their defaults
        setattr(model, parameter, parameters.unread.pop(parameter))
    model._check_parameters()
    _request_metadata(model, fields.record("metadata_requests"))

    n_features, names = fields.take("n_features", count(1)), fields.optional("feature_names", list_of(TEXT))
    require(names is None or len(names) == n_features, f"feature_names must name {n_features} columns")
    attributes = _family(name).restore(model, fields.record("fitted"), n_features)
    fields.require_all_read()
    return model._adopt(n_features, None if names is None else np.array(names, object), **attributes)


def _require_whole(model: Estimator, restored: Estimator) -> None:
    lost = [name for name in vars(model) if not name.startswith("_") and name not in vars(restored)]
    if lost:
        raise TypeError(f"its attributes {lost} are not fastml's own, and would be lost")


def _metadata_requests(model: Estimator) -> dict[str, dict]:
    """What `set_fit_request` and its like have asked for."""
    if "_metadata_request" not in vars(model):  # finding that out from scikit-learn takes a millisecond
        return {}
    routing = model.get_metadata_routing()
    requests = {method: getattr(routing, method).requests.items() for method in ROUTED_METHODS}
    return {
        method: {name: how for name, how in asked if how is not None} for method, asked in requests.items()
    }


def _request_metadata(model: Estimator, requests: Fields) -> None:
    for method in ROUTED_METHODS:
        if asked := requests.optional(method, RECORD):
            setter = f"set_{method}_request"
            is_possible = hasattr(model, setter) and all(map(REQUEST.accepts, asked.values()))
            require(is_possible, f"{method} takes no such metadata")
            with config_context(enable_metadata_routing=True):
                getattr(model, setter)(**asked)
