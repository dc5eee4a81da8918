"""Brings a model that 0.1.0 pickled up to date. That release had no `save`, so its pickles go on opening.

They name these classes, which must keep their places and take the same arguments: `Sums`, `Evidence`,
`Progress`, `Weights`; a tree's `Tree` and `Nodes`; and the neighbours' `Index`, metrics, routes and targets.
"""

import inspect
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from fastml.inputs import Features


def upgrade(model: Any) -> None:
    state = vars(model)
    own_class = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("fastml."))
    for name, parameter in inspect.signature(own_class).parameters.items():
        state.setdefault(name, parameter.default)
    if "tree_" in state and not len(model.tree_.nodes.gap):
        nodes = model.tree_.nodes
        model.tree_ = replace(model.tree_, nodes=nodes._replace(gap=np.full((len(nodes.parent), 2), np.nan)))
    if state.pop("algorithm_", None):
        state.update(_new_index(model))


def _new_index(model: Any) -> dict[str, Any]:
    """The old one is laid out for other kernels, so only its rows are kept."""
    rows = model.index_.X
    if rows.shape[1] != model.n_features_in_:  # points on the sphere, in place of their angles
        x, y, z = rows.T
        rows = np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    k = getattr(model, "n_neighbors_", model.n_neighbors)
    metric = model.effective_metric_, model.effective_metric_params_
    return import_module("fastml.saving.neighbors").index_attributes(model, Features(rows), k, *metric)
