"""Rules for the values that a parameter may take. Join them with `|`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


class ParameterError(ValueError, TypeError):
    """A parameter has a wrong value or type. Like scikit-learn's, it can be caught as either."""


@dataclass(eq=False)
class Rule:
    accepts: Callable[[Any], bool]
    wanted: str
    last_accepted: object = object()  # a value that cannot change, so that a small fit need not ask again

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value), f"{self.wanted} or {other.wanted}"
        )

    def check(self, value: Any, name: str, owner: str) -> None:
        if not self.accepts(value):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {self.wanted}. Got {value!r} instead."
            )
        if value is None or isinstance(value, str | int | float):
            self.last_accepted = value


def one_of(*words: str) -> Rule:
    wanted = ("one of " if len(words) > 1 else "") + ", ".join(map(repr, words))
    return Rule(lambda value: isinstance(value, str) and value in words, wanted)


def instance_of(kind: type | tuple[type, ...], wanted: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), wanted)


def integer(least: int) -> Rule:
    return Rule(lambda value: isinstance(value, int | Integral) and int(value) >= least, f"an int >= {least}")


def number(low: float, high: float = math.inf, ends: str = "[)") -> Rule:
    """A real number in an interval, whose `ends` are written as in mathematics: "[)", "(]" and so on."""

    def accepts(value: Any) -> bool:
        if not isinstance(value, float | int | Real):
            return False
        point = float(value)
        return low < point < high or (point == low and ends[0] == "[") or (point == high and ends[1] == "]")

    return Rule(accepts, f"a number in the range {ends[0]}{low}, {high}{ends[1]}")


NONE = instance_of(type(None), "None")
BOOLEAN = instance_of((bool, np.bool_), "a bool")
CALLABLE = Rule(callable, "a callable")
VERBOSITY = BOOLEAN | integer(0)
SEED = NONE | integer(0) | instance_of(np.random.RandomState, "a RandomState")
N_JOBS = NONE | Rule(lambda value: isinstance(value, int | Integral) and value != 0, "a non-zero int")
