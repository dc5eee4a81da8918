"""What a family's table holds, and the cases that follow from it.

A case is named estimator/method/shape/form/option, as in Ridge/fit/100x10/pandas/default.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bench.sweep.tables import DENSE_FORMS, USUAL_FORM, Shape


@dataclass(frozen=True)
class Option:
    """Parameters for both libraries, and what they are fitted to."""

    parameters: dict[str, Any] = field(default_factory=dict)
    ours: dict[str, Any] = field(default_factory=dict)  # for fastml alone
    classes: int = 2
    outputs: int = 1
    weighted: bool = False
    shapes: list[Shape] | None = None  # in place of the small and the large shape
    methods: list[str] | None = None  # in place of the estimator's


@dataclass(frozen=True)
class Table:
    """One estimator's part of the sweep. The default option runs on the whole grid and in every form."""

    estimator: str
    peer: str  # under sklearn
    methods: list[str]  # keys of `timing.METHODS`
    grid: list[Shape]
    small_and_large: list[Shape]
    sparse_shapes: list[Shape]
    options: dict[str, Option]
    shared: dict[str, Any] = field(default_factory=dict)  # parameters for every case, under the option's
    peer_settings: tuple[dict[str, Any], ...] = ({},)  # each is timed, and the fastest counts
    queries: int | None = None  # the most fresh rows to query with; by default, the training rows
    slack: float = 0.01  # by which fastml's error may exceed scikit-learn's


class Setting(NamedTuple):
    """What is fitted. The cases of one setting differ only in the method."""

    table: Table
    shape: Shape
    form: str
    option_name: str

    @property
    def option(self) -> Option:
        return self.table.options.get(self.option_name, Option())

    def cases(self) -> dict[str, str]:
        """Each case's name, and its method."""
        rest = f"{self.shape[0]}x{self.shape[1]}/{self.form}/{self.option_name}"
        is_array = self.form in ("float64", "float32")
        return {
            f"{self.table.estimator}/{method}/{rest}": method
            for method in self.option.methods or self.table.methods
            if is_array or not method.endswith("_one")
        }


def settings_of(table: Table) -> Iterator[Setting]:
    yield from (Setting(table, shape, USUAL_FORM, "default") for shape in table.grid)
    for form in DENSE_FORMS:
        if form != USUAL_FORM:
            yield from (Setting(table, shape, form, "default") for shape in table.small_and_large)
    yield from (Setting(table, shape, "sparse", "default") for shape in table.sparse_shapes)
    for name, option in table.options.items():
        yield from (
            Setting(table, shape, USUAL_FORM, name) for shape in option.shapes or table.small_and_large
        )
