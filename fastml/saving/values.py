"""Python values as JSON. What JSON lacks is written {"$tag": [parts]}, and arrays are set aside by name."""

import math
from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any

import numpy as np
from narwhals.dependencies import is_into_series, is_pandas_index

from fastml.saving import scalars
from fastml.saving.archive import DTYPE
from fastml.saving.fields import require

AS_THEY_ARE = {NoneType, bool, str}


def encode(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    """`place` is the value's path in the document. It names the value in errors, and in `arrays`."""
    kind = type(value)
    if (
        kind in AS_THEY_ARE
        or (kind is int and abs(value) < 2**63)
        or (kind is float and math.isfinite(value))
    ):
        return value
    if kind in (np.str_, np.bytes_):
        return encode(value.item(), place, arrays)
    if isinstance(value, list):
        return _encode_each(value, place, arrays)
    if isinstance(value, tuple | range):
        return {"$tuple": _encode_each(value, place, arrays)}
    if isinstance(value, dict):
        if all(type(key) is str and key.isidentifier() for key in value):
            return {key: encode(item, f"{place}.{key}".lstrip("."), arrays) for key, item in value.items()}
        return {"$dict": _encode_each(map(list, value.items()), place, arrays)}
    if isinstance(value, np.ndarray) or is_pandas_index(value) or is_into_series(value):
        return _encode_array(np.asarray(value), place, arrays)
    if tag := scalars.tag_of(value):
        return {tag: _encode_each(scalars.FORMS[tag].split(value), place, arrays)}
    found = "a function" if callable(value) else f"of type {kind.__qualname__}"
    raise TypeError(f"{place} is {found}, which only code could bring back")


def _encode_each(items: Iterable, place: str, arrays: dict[str, np.ndarray]) -> list:
    return [
        item if type(item) is str else encode(item, f"{place}.{position}", arrays)
        for position, item in enumerate(items)
    ]


def _encode_array(array: np.ndarray, place: str, arrays: dict[str, np.ndarray]) -> dict[str, list]:
    if array.dtype.kind in "OT" and array.ndim == 1:
        return {
            "$objects" if array.dtype == object else "$strings": _encode_each(array.tolist(), place, arrays)
        }
    if array.dtype.kind in "OT" or not DTYPE.fullmatch((dtype := array.dtype.newbyteorder("<")).str):
        raise TypeError(f"{place} is an array of {array.dtype} shaped {array.shape}, which has no saved form")
    arrays[f"{place}.npy"] = array.astype(dtype, copy=False)
    return {"$array": [f"{place}.npy"]}


def decode(value: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    if type(value) is list:
        return [decode(item, read_array) if type(item) in (list, dict) else item for item in value]
    if type(value) is not dict:
        return value
    if not any(key.startswith("$") for key in value):
        return {key: decode(item, read_array) for key, item in value.items()}

    tag, parts = next(iter(value.items()))
    require(
        len(value) == 1 and type(parts) is list, f"a value with {tag} must be one tag and a list of parts"
    )
    parts = decode(parts, read_array)
    match tag, parts:
        case "$array", [str(name)]:
            return read_array(name)
        case "$tuple", _:
            return tuple(parts)
        case "$dict", _:
            return dict(parts)
        case "$objects", _:
            return np.fromiter(parts, object, len(parts))
        case "$strings", _:
            return np.array([str(text) for text in parts], "T")
    return scalars.join(tag, parts)
