"""Labels and parameters that JSON has no word for, each as a few simpler parts."""

import inspect
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from fastml.saving.archive import NUMBER_DTYPE
from fastml.saving.fields import require

TWISTER_WORDS = 624
SPLITTERS = {
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"),
    *("RepeatedKFold", "RepeatedStratifiedKFold"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
    *("PredefinedSplit", "TimeSeriesSplit"),
}
Zone = str | timedelta | None  # a name in the IANA database, or a fixed offset from UTC


class Form(NamedTuple):
    split: Callable[[Any], list]
    part_types: list
    join: Callable[..., Any]


def _zone_of(moment: Any) -> Any:
    return getattr(moment.tzinfo, "key", None) or moment.utcoffset()


def _tzinfo(zone: Any) -> Any:
    if not isinstance(zone, str):
        return None if zone is None else timezone(zone)
    try:
        return ZoneInfo(zone)
    except (KeyError, OSError):
        raise ValueError(f"the time zone {zone!r} is not known here") from None


def _on_the_clock(kind: Any) -> Form:
    return Form(
        lambda moment: [moment.replace(tzinfo=None).isoformat(), _zone_of(moment), moment.fold],
        [str, Zone, int],
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=_tzinfo(zone), fold=fold),
    )


def _from_pandas(name: str) -> Callable[..., Any]:
    return lambda *parts: getattr(import_module("pandas"), name)(*parts)


def _join_timestamp(instant: np.datetime64, zone: Any) -> Any:
    stamp = import_module("pandas").Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize(UTC).tz_convert(_tzinfo(zone))


def _split_numpy(scalar: np.generic) -> list:
    number = scalar.astype(np.int64) if scalar.dtype.kind in "mM" else scalar
    return [scalar.dtype.newbyteorder("<").str, number.item()]


def _join_numpy(dtype: str, number: float) -> Any:
    require(re.fullmatch(NUMBER_DTYPE, dtype), f"{dtype!r} is not a dtype of numbers or times")
    return np.array(number, dtype)[()]


def _join_generator(key: np.ndarray, position: int, has_normal: int, normal: float) -> np.random.RandomState:
    """NumPy trusts the position, and a key of zeros would draw zeros for ever."""
    is_key = key.shape == (TWISTER_WORDS,) and key.dtype == np.uint32 and key[1:].any()
    require(is_key and 0 <= position <= TWISTER_WORDS, "a RandomState's state is not one that it can have")
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, has_normal, normal))
    return generator


def _split_splitter(splitter: Any) -> list:
    held = vars(splitter).get("cvargs", {}) | vars(splitter)  # a repeated splitter keeps n_splits apart
    arguments = {name: held[name] for name in inspect.signature(type(splitter)).parameters}
    return [type(splitter).__name__, arguments]


def _join_splitter(name: str, arguments: dict) -> Any:
    require(name in SPLITTERS, f"{name!r} is not one of scikit-learn's splitters")
    return getattr(import_module("sklearn.model_selection"), name)(**arguments)


FORMS = {
    "$float": Form(lambda number: [repr(number)], [str], float),
    "$int": Form(lambda number: [hex(number)], [str], lambda digits: int(digits, 16)),
    "$bytes": Form(lambda data: [data.hex()], [str], bytes.fromhex),
    "$decimal": Form(lambda number: [str(number)], [str], Decimal),
    "$uuid": Form(lambda identifier: [str(identifier)], [str], UUID),
    "$date": Form(lambda day: [day.isoformat()], [str], date.fromisoformat),
    "$time": _on_the_clock(time),
    "$datetime": _on_the_clock(datetime),
    "$timedelta": Form(lambda span: [span.days, span.seconds, span.microseconds], [int] * 3, timedelta),
    "$numpy": Form(_split_numpy, [str, int | float], _join_numpy),
    "$pandas_timestamp": Form(
        lambda stamp: [stamp.asm8, _zone_of(stamp)], [np.datetime64, Zone], _join_timestamp
    ),
    "$pandas_timedelta": Form(lambda span: [span.asm8], [np.timedelta64], _from_pandas("Timedelta")),
    "$pandas_interval": Form(
        lambda interval: [interval.left, interval.right, interval.closed],
        [object, object, str],
        _from_pandas("Interval"),
    ),
    "$pandas_period": Form(
        lambda period: [period.ordinal, period.freqstr],
        [int, str],
        lambda ordinal, frequency: import_module("pandas").Period(ordinal=ordinal, freq=frequency),
    ),
    "$random_state": Form(
        lambda generator: list(generator.get_state()[1:]), [np.ndarray, int, int, float], _join_generator
    ),
    "$splitter": Form(_split_splitter, [str, dict], _join_splitter),
}
TAG_OF_TYPE = {
    kind: f"${kind.__name__.lower()}"
    for kind in (float, int, bytes, Decimal, UUID, date, time, datetime, timedelta)
}


def tag_of(value: Any) -> str | None:
    """Subclasses have none: their behaviour is code."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if isinstance(value, np.generic):
        return "$numpy" if re.fullmatch(NUMBER_DTYPE, value.dtype.newbyteorder("<").str) else None
    if kind is np.random.RandomState:
        return "$random_state" if value.get_state(legacy=False)["bit_generator"] == "MT19937" else None
    if library == "pandas" and (tag := f"$pandas_{kind.__name__.lower()}") in FORMS:
        return tag
    return "$splitter" if library == "sklearn" and kind.__name__ in SPLITTERS else TAG_OF_TYPE.get(kind)


def join(tag: str, parts: list) -> Any:
    require(tag in FORMS, f"{tag} is unknown to this release of fastml; a newer one may know it")
    form = FORMS[tag]
    fits = len(parts) == len(form.part_types) and all(map(isinstance, parts, form.part_types))
    require(fits, f"a {tag} has the wrong parts")
    return form.join(*parts)
