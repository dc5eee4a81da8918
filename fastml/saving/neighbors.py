"""Nearest neighbours: the training rows and their targets. The index is made afresh from them."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from fastml.inputs import Features, read_features
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor
from fastml.neighbors.classifier import Labels, label_attributes
from fastml.neighbors.regressor import Values
from fastml.parameters import NONE
from fastml.saving.fields import (
    CLASSES_OF_OUTPUTS,
    CV_RESULTS,
    FLOATS,
    RECORD,
    TEXT,
    Fields,
    array,
    count,
    list_of,
    present,
    require,
    within,
)

CELL_TYPES = (*FLOATS, *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)), np.float16, bool)
MOST_SPARSE_COLUMNS = 1 << 26  # empty ones take no room in the file, but do in a search


def describe(model: Any) -> dict[str, Any]:
    if hasattr(model, "_chunks_"):
        raise TypeError("it was fitted on a Dask collection, which it goes on reading and does not hold")
    X = model.index_.X
    fitted = {"metric": model.effective_metric_, "metric_params": model.effective_metric_params_}
    if sparse.issparse(X):
        fitted["sparse_rows"] = {"bounds": X.indptr.astype(np.int64), "column": X.indices, "value": X.data}
    else:
        fitted["rows"] = X
    if isinstance(model, KNeighborsClassifier):
        fitted["classes"] = model._classes_of_outputs()
        fitted["labels"] = [output.codes for output in model.targets_.labels]
    elif isinstance(model, KNeighborsRegressor):
        fitted["targets"] = model.targets_.outputs.T.reshape(-1, *model.targets_.shape)
    else:
        return fitted
    k = model.n_neighbors_
    return fitted | {"n_neighbors": k and int(k), "cv_results": vars(model).get("cv_results_")}


def restore(model: Any, fields: Fields, n_features: int) -> dict[str, Any]:
    if sparse_rows := fields.optional_record("sparse_rows"):
        X = _restore_sparse_rows(sparse_rows, n_features)
    else:
        X = fields.take("rows", array(CELL_TYPES, None, n_features, finite=False))  # indexing checks them
    features, attributes = read_features(X), {}
    if isinstance(model, KNeighborsClassifier | KNeighborsRegressor):
        restore_targets = _restore_labels if isinstance(model, KNeighborsClassifier) else _restore_values
        attributes = restore_targets(fields, features.n_rows)
        attributes["n_neighbors_"] = fields.take("n_neighbors", count(1) | NONE)
        attributes |= present(cv_results_=fields.optional("cv_results", CV_RESULTS))
    k = attributes.get("n_neighbors_", model.n_neighbors)
    metric, metric_params = fields.take("metric", TEXT), fields.take("metric_params", RECORD)
    return attributes | index_attributes(model, features, k, metric, metric_params)


def index_attributes(
    model: Any, features: Features, k: Any, metric: str, metric_params: dict
) -> dict[str, Any]:
    """Under the fit's metric, whatever the parameters have become. Even a tree waits until it is needed."""
    as_fitted = copy.copy(model).set_params(
        metric=metric, metric_params=metric_params, p=None, algorithm="brute"
    )
    as_fitted._check_parameters()
    attributes = as_fitted._fit_index(features, k)
    index = attributes["index_"]
    index.plan = index.plan and index.plan._replace(algorithm=model.algorithm)
    return attributes


def _restore_sparse_rows(fields: Fields, n_features: int) -> sparse.csr_array:
    require(n_features <= MOST_SPARSE_COLUMNS, f"its sparse rows have over {MOST_SPARSE_COLUMNS:,} columns")
    values = fields.take("value", array(FLOATS, None))
    columns = fields.take("column", array((np.int32, np.int64), len(values)))
    bounds = fields.bounds("bounds", None, len(values))
    require(within(columns, 0, n_features), "fitted.sparse_rows.column names a column that there is not")
    return sparse.csr_array((values, columns, bounds.astype(columns.dtype)), (len(bounds) - 1, n_features))


def _restore_labels(fields: Fields, n_rows: int) -> dict[str, Any]:
    classes = fields.take("classes", CLASSES_OF_OUTPUTS)
    codes = fields.take("labels", list_of(array(np.int32, n_rows)))
    require(len(codes) == len(classes), "fitted.classes and fitted.labels must have an array for each output")
    labels = list(map(Labels, classes, codes))
    are_classes = all(within(output.codes, 0, len(output.classes)) for output in labels)
    require(are_classes, "a label is not one of the classes")
    return label_attributes(labels)


def _restore_values(fields: Fields, n_rows: int) -> dict[str, Any]:
    y = fields.take("targets", array(np.float64, n_rows) | array(np.float64, n_rows, None))
    require(y.size, "fitted.targets has no outputs")
    return {"targets_": Values(np.ascontiguousarray(y.reshape(n_rows, -1).T), y.shape[1:])}
