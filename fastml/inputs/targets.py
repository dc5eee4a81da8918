"""y and sample weights."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastml.alerts import warn
from fastml.inputs.frames import as_frame


def read_target(y: Any, n_rows: int, several: bool = False) -> np.ndarray:
    """y as an array with no missing value: a vector or, if `several` outputs are allowed, a matrix."""
    require_target(y)
    values = _complete_array(y, "y")
    if values.ndim == 2 and values.shape[1] == 1 and not several:
        values = flatten_column(values)
    if not 1 <= values.ndim <= 1 + several or 0 in values.shape[1:]:
        wanted = "a 1d or 2d array" if several else "a 1d array"
        raise ValueError(f"y should be {wanted}, got an array of shape {values.shape} instead.")
    require_same_length(n_rows, len(values), "y")
    return values


def require_target(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def require_same_length(n_rows: int, length: int, name: str) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows}, {name} {length}."
        )


def flatten_column(y: np.ndarray) -> np.ndarray:
    warn_column_vector()
    return y[:, 0]


def warn_column_vector() -> None:
    warn(
        "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead.",
        DataConversionWarning,
    )


def read_numbers(values: np.ndarray, name: str = "y") -> np.ndarray:
    """A target or weights as finite, C-ordered float64."""
    try:
        numbers = np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    if values.dtype.kind not in "fiub":
        _require_finite(numbers, name)
    return numbers


def read_weights(
    sample_weight: Any, n_rows: int, first_row: int = 0, may_be_zero: bool = False
) -> np.ndarray | None:
    """Weights as finite, non-negative float64, not all zero. The result may be the caller's own array."""
    if sample_weight is None:
        return None
    values = _complete_array(sample_weight, "sample_weight")
    weights = read_numbers(np.full(n_rows, values) if values.ndim == 0 else values, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in data passed to sample_weight, row {first_row + (weights < 0).argmax()}."
        )
    if not may_be_zero:
        require_some_weight(weights.any())
    return weights


def require_some_weight(total: Any) -> None:
    if not total:
        raise ValueError("sample_weight must contain at least one non-zero weight.")


def weigh_classes(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Multiply row weights by `class_weight`: None, "balanced", or a dict from label to weight."""
    if class_weight is None:
        return weights
    factors = class_factors(class_weight, classes, lambda: np.bincount(codes, weights, len(classes)))
    return read_weights(factors[codes] if weights is None else factors[codes] * weights, len(codes))


def class_factors(
    class_weight: Any, classes: np.ndarray, sum_weights: Callable[[], np.ndarray]
) -> np.ndarray:
    """Each class's factor. `sum_weights` gives their totals, which only "balanced" needs."""
    if isinstance(class_weight, str):
        totals = sum_weights()
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    labels = classes.tolist()
    unweighted = [label for label in labels if label not in class_weight]
    if unweighted and not class_weight.keys() <= set(labels):  # a misspelt label, by the look of it
        raise ValueError(f"The classes, {unweighted}, are not in class_weight")
    factors = np.array([class_weight.get(label, 1) for label in labels], dtype=float)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative. Got {class_weight!r}.")
    return factors


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of a vector from `read_target`, and each row's position in them as int32."""
    require_discrete(labels)
    if labels.dtype.kind in "fiub":
        low, high = int(labels.min()), int(labels.max())
        if high - low <= len(labels) and max(-low, high) < 2**31:  # counting beats sorting
            offsets = labels.astype(np.intp) - low
            present = np.bincount(offsets) > 0
            positions = np.cumsum(present, dtype=np.int32) - np.int32(1)
            return (np.flatnonzero(present) + low).astype(labels.dtype), positions.take(offsets)
    if labels.dtype != object:
        classes, codes = np.unique(labels, return_inverse=True)
        return classes, codes.astype(np.int32)

    items = labels.tolist()  # hashing Python objects beats sorting them
    try:
        distinct = sorted(set(items))
    except TypeError as error:
        raise ValueError(f"Unknown label type: the labels in y must be of one kind ({error}).") from None
    if any(isinstance(label, float) and not label.is_integer() for label in distinct):
        raise _continuous_labels()
    position_of = {label: position for position, label in enumerate(distinct)}
    are_numbers = all(isinstance(label, Real) for label in distinct)
    classes = np.array(distinct) if are_numbers else np.fromiter(distinct, object)
    return classes, np.fromiter(map(position_of.get, items), np.int32, len(items))


def require_discrete(labels: np.ndarray) -> None:
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise _continuous_labels()


def _continuous_labels() -> ValueError:
    return ValueError("Unknown label type: continuous. A classifier needs discrete classes in y.")


def _complete_array(data: Any, name: str) -> np.ndarray:
    values = data if type(data) is np.ndarray else to_array(data, name)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in {name}.")
    if values.dtype.kind == "f":
        _require_finite(values, name)
    elif _has_missing(values):
        raise _missing_value(name)
    return values


def to_array(data: Any, name: str) -> np.ndarray:
    if sparse.issparse(data):
        return data.toarray()
    if (frame := as_frame(data, name)) is not None:
        return side_by_side([to_array(column.to_native(), name) for column in frame.iter_columns()])
    series = nw.from_native(data, series_only=True, pass_through=True)
    if series.null_count() if isinstance(series, nw.Series) else np.ma.is_masked(data):
        raise _missing_value(name)
    values = np.asarray(data)
    if values.dtype.kind == "U" and isinstance(data, list | tuple):
        _complete_array(np.array(data, dtype=object), name)  # NumPy spells a NaN among words as "nan"
    return values


def side_by_side(outputs: list[np.ndarray]) -> np.ndarray:
    """A column for each output; of objects, where a common dtype would change some values."""
    kinds = {output.dtype.kind for output in outputs}
    whole = (output for output in outputs if output.dtype.kind in "iu" and len(output))
    if len(kinds) == 1 or (kinds <= set("iuf") and all(-(2**53) < n.min() <= n.max() < 2**53 for n in whole)):
        return np.column_stack(outputs)
    # As Python's own objects, times in nanoseconds would be plain integers.
    return np.column_stack([np.fromiter(o if o.dtype.kind in "mM" else o.tolist(), object) for o in outputs])


def _has_missing(values: np.ndarray) -> bool:
    if values.dtype.kind in "mM":
        return bool(np.isnat(values).any())
    return values.dtype == object and any(map(is_missing, values.flat))


def is_missing(value: Any) -> bool:
    """True for None, NaN and pandas' NA, which alone is neither equal nor unequal to itself."""
    if value is None:
        return True
    same = value == value
    return same is not True and same is not np.True_


def _missing_value(name: str) -> ValueError:
    return ValueError(f"Input {name} contains NaN or another missing value. Drop those rows first.")


def _require_finite(numbers: np.ndarray, name: str) -> None:
    if not np.isfinite(numbers).all():
        if np.isnan(numbers).any():
            raise _missing_value(name)
        raise ValueError(f"Input {name} contains infinity or a value too large for {numbers.dtype}.")
