"""Records whose fields are checked as they are read. A failed check is a ValueError that names the field."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastml.parameters import Rule, instance_of, integer

FLOATS = np.float32, np.float64
FLAG = instance_of(bool, "true or false")
FLOAT = instance_of(float, "a float")
TEXT = instance_of(str, "a string")
RECORD = instance_of(dict, "a record")


def require(holds: Any, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def count(least: int = 0, most: int = 2**62) -> Rule:
    at_least = integer(least)
    return Rule(lambda value: at_least.accepts(value) and value <= most, f"an int from {least} to {most}")


def array(dtypes: Any, *shape: int | None, finite: bool = True) -> Rule:
    """An array of that dtype, or one of those. A size of None is any size."""
    allowed = [np.dtype(dtype) for dtype in (dtypes if isinstance(dtypes, tuple) else [dtypes])]
    finite = finite and allowed[0].kind == "f"

    def accepts(value: Any) -> bool:
        if not (isinstance(value, np.ndarray) and value.dtype in allowed and value.ndim == len(shape)):
            return False
        fits = all(wanted in (None, size) for wanted, size in zip(shape, value.shape, strict=True))
        return fits and (not finite or bool(np.isfinite(value).all()))

    sizes = ", ".join("any" if size is None else str(size) for size in shape)
    return Rule(
        accepts,
        f"{'a finite' if finite else 'an'} array of {' or '.join(map(str, allowed))}, shaped ({sizes})",
    )


def list_of(item: Rule, least: int = 1) -> Rule:
    return Rule(
        lambda value: isinstance(value, list) and len(value) >= least and all(map(item.accepts, value)),
        f"a list, each item {item.wanted}",
    )


def _are_distinct(labels: Any) -> bool:
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        return False
    items = labels.tolist()
    return all(issubclass(kind, Hashable) for kind in set(map(type, items))) and len(set(items)) == len(items)


def _have_common_dtype(arrays: list[np.ndarray]) -> bool:
    try:
        np.result_type(*{labels.dtype for labels in arrays})
    except TypeError:
        return False
    return True


CATEGORIES = Rule(_are_distinct, "an array of distinct values")
CLASSES = Rule(lambda labels: _are_distinct(labels) and len(labels) > 0, "an array of distinct labels")
CLASSES_OF_OUTPUTS = Rule(
    lambda outputs: list_of(CLASSES).accepts(outputs) and _have_common_dtype(outputs),
    "a list of arrays of distinct labels, which can share a dtype",
)
CURVE = array(np.float64, None, finite=False)
CV_RESULTS = Rule(
    lambda results: (
        isinstance(results, dict)
        and all(map(array((np.float64, np.int64), None, finite=False).accepts, results.values()))
    ),
    "a record of curves",
)


def within(values: np.ndarray, low: float, stop: float) -> bool:
    return not values.size or bool(low <= values.min() and values.max() < stop)


class Fields:
    def __init__(self, record: dict, prefix: str = "") -> None:
        self.unread, self.prefix = dict(record), prefix
        self.parts: list[Fields] = []

    def take(self, name: str, rule: Rule) -> Any:
        require(name in self.unread, f"{self.prefix}{name} is missing")
        value = self.unread.pop(name)
        require(rule.accepts(value), f"{self.prefix}{name} must be {rule.wanted}")
        return value

    def optional(self, name: str, rule: Rule) -> Any:
        """None for a field that is null or left out."""
        if self.unread.get(name) is None:
            return self.unread.pop(name, None)
        return self.take(name, rule)

    def record(self, name: str) -> "Fields":
        self.parts.append(Fields(self.take(name, RECORD), f"{self.prefix}{name}."))
        return self.parts[-1]

    def optional_record(self, name: str) -> "Fields | None":
        return self.optional(name, RECORD) if self.unread.get(name) is None else self.record(name)

    def bounds(self, name: str, n_owners: int | None, n_entries: int) -> np.ndarray:
        """Where each owner's entries of a ragged array start, and where the last one's end."""
        bounds = self.take(name, array(np.int64, None if n_owners is None else n_owners + 1))
        is_whole = len(bounds) > 1 and bounds[0] == 0 and bounds[-1] == n_entries
        require(
            is_whole and (bounds[1:] >= bounds[:-1]).all(),
            f"{self.prefix}{name} must rise from 0 to {n_entries}",
        )
        return bounds

    def require_all_read(self) -> None:
        """A field that this release does not know could change the model, so none is passed over."""
        for name in self.unread:
            raise ValueError(
                f"{self.prefix}{name} is unknown to this release of fastml; a newer one may know it"
            )
        for part in self.parts:
            part.require_all_read()


def present(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
