"""From the `metric`, `p` and `metric_params` parameters to a metric, and what each asks of its input."""

import math
from typing import Any

import numpy as np

from fastml.inputs import Features, read_numbers
from fastml.kernels.neighbors import metrics
from fastml.kernels.neighbors.metrics import Metric
from fastml.kernels.neighbors.scan import largest_magnitude
from fastml.kernels.neighbors.sphere import MOST_RADIANS, locate
from fastml.parameters import number

METRICS: dict[str, type[Metric]] = {
    **dict.fromkeys(["euclidean", "l2"], metrics.Euclidean),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], metrics.Manhattan),
    **dict.fromkeys(["chebyshev", "infinity"], metrics.Chebyshev),
    **dict.fromkeys(["minkowski", "p"], metrics.Minkowski),
    "cosine": metrics.Cosine,
    "hamming": metrics.Hamming,
    "haversine": metrics.Haversine,
    "precomputed": metrics.Precomputed,
}
NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
POWER = number(0, math.inf, "(]")
MOST_UNDER_COSINE = 1e140  # so that no row's squared length overflows


def effective_metric(name: str, p: float | None, parameters: dict | None) -> tuple[str, dict[str, Any]]:
    """The metric's name and parameters, with Minkowski's special cases under their own names."""
    parameters = parameters or {}
    is_minkowski = METRICS[name] is metrics.Minkowski
    if unknown := set(parameters) - ({"p", "w"} if is_minkowski else set()):
        raise ValueError(f"metric={name!r} does not take the metric_params {sorted(unknown)}.")
    if not is_minkowski:
        return name, {}
    power, weights = parameters.get("p", p), parameters.get("w")
    if p not in (power, 2, None):
        raise ValueError(f"p={p!r} contradicts the 'p' in metric_params. Give only one of them.")
    POWER.check(power, "p", "the Minkowski metric")
    if weights is None and power in NAMED_POWERS:
        return NAMED_POWERS[power], {}
    if power == math.inf:
        raise ValueError("The Minkowski metric does not take the weights 'w' with p=inf.")
    return "minkowski", {"p": power, "w": weights}


def make_metric(name: str, parameters: dict[str, Any], n_columns: int) -> Metric:
    if METRICS[name] is metrics.Haversine:
        if n_columns != 2:
            raise ValueError(
                f"Haversine distance only valid in 2 dimensions, latitude and longitude. X has {n_columns}."
            )
        return metrics.Haversine(n_columns=3)  # those of a point on the sphere
    if METRICS[name] is not metrics.Minkowski:
        return METRICS[name](n_columns)
    given = np.ones(n_columns) if parameters["w"] is None else np.array(parameters["w"])
    weights = read_numbers(given, "The Minkowski metric's 'w'")
    if weights.shape != (n_columns,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The Minkowski metric's 'w' must be {n_columns} finite, non-negative weights.")
    return metrics.Minkowski(n_columns, float(parameters["p"]), weights)


def check_block(metric: Metric, block: Any, whole: Features) -> None:
    """Refuse values that have no distance. `block` is some rows of `whole`, as floats."""
    values = (block if isinstance(block, np.ndarray) else block.data).ravel("K")
    largest = largest_magnitude(values)
    if largest == math.inf:
        whole.require_finite()
    if isinstance(metric, metrics.Cosine) and largest > MOST_UNDER_COSINE:
        raise ValueError(f"X holds {largest:g}, which is too large for the cosine metric. Scale X down.")
    if isinstance(metric, metrics.Haversine) and largest > MOST_RADIANS:
        raise ValueError(f"X holds {largest:g}, which is too large for an angle. Haversine takes radians.")
    if isinstance(metric, metrics.Precomputed) and values.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to precomputed distance matrix X.")


def located(metric: Metric, X: np.ndarray) -> np.ndarray:
    """The points that rows stand for, in float64 and C order: themselves, unless they are angles."""
    if X.shape[1] == metric.n_columns:
        return np.ascontiguousarray(X, np.float64)
    points = np.empty((len(X), metric.n_columns))
    locate(np.ascontiguousarray(X, np.float64), points)
    return points
