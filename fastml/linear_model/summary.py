"""The table that `summary()` returns, and how it reads in a terminal and a notebook."""

from html import escape
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml.parameters import number

COLLINEAR, SEPARATED, NO_FREEDOM = "collinear", "separated", "no freedom"
EXPLANATIONS = {
    COLLINEAR: "the term is constant or a combination of others, so its coefficient is undetermined.",
    SEPARATED: "the term helps to split some rows perfectly, so its coefficient has no finite best value.",
    NO_FREEDOM: "there are no more rows than terms, so the noise cannot be estimated.",
}


class Estimates(NamedTuple):
    names: list[str]
    coef: np.ndarray
    std_err: np.ndarray
    blanked: list[str]


class Summary:
    """A fitted model's coefficients and their uncertainty. Print it, or read its attributes.

    Attributes
    ----------
    names : list of str
        The terms, with the intercept first.
    coef, std_err, statistic, p_value, lower, upper : ndarray
        A figure for each term. The statistic is t for least squares and z for logistic regression.
        All but `coef` are NaN for a blanked term.
    blanked : list of str
        For each term, why it has no figures, or "".
    statistics : dict
        Measures of the whole fit, by name.
    level : float
        The confidence level of the interval from `lower` to `upper`.
    """

    def __init__(
        self,
        title: str,
        estimates: Estimates,
        statistics: dict[str, Any],
        level: float,
        freedom: int | None = None,
    ) -> None:
        number(0, 1, "()").check(level, "level", "summary")
        self.title, self.statistics, self.level = title, statistics, level
        self.names, self.coef, std_err, self.blanked = estimates
        self.std_err = np.where(np.array(self.blanked, bool), np.nan, std_err)
        with np.errstate(all="ignore"):  # a perfect fit has errors of zero
            self.statistic = self.coef / self.std_err
        self._letter = "z" if freedom is None else "t"
        if freedom is None:
            tail, quantile = special.ndtr(-abs(self.statistic)), special.ndtri((1 + level) / 2)
        else:
            tail = special.stdtr(freedom, -abs(self.statistic))
            quantile = special.stdtrit(freedom, (1 + level) / 2)
        self.p_value = 2 * tail
        self.lower, self.upper = self.coef - quantile * self.std_err, self.coef + quantile * self.std_err

    def to_dict(self) -> dict[str, Any]:
        """The table by column, ready for a data frame's constructor."""
        columns = ["coef", "std_err", "statistic", "p_value", "lower", "upper", "blanked"]
        return {"term": self.names} | {column: getattr(self, column) for column in columns}

    def _cells(self) -> list[list[str]]:
        bounds = [f"{50 * (1 + side * self.level):g}%" for side in (-1, 1)]
        lines = [["", "coef", "std err", self._letter, "p-value", *bounds, ""]]
        for name, *figures, reason in zip(*self.to_dict().values(), strict=True):
            pairs = zip(figures, [6, 4, 4, 3, 5, 5], strict=True)
            lines.append([name, *("" if np.isnan(x) else f"{x:.{digits}g}" for x, digits in pairs), reason])
        return lines

    def _remarks(self) -> list[str]:
        figures = [
            f"{name}: {value:{',' if isinstance(value, int) else '.6g'}}"
            for name, value in self.statistics.items()
        ]
        return figures + [
            f"{reason}: {text}" for reason, text in EXPLANATIONS.items() if reason in self.blanked
        ]

    def __repr__(self) -> str:
        lines = [[_printable(cell) for cell in line] for line in self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), reason]).rstrip()
            for name, *figures, reason in lines
        ]
        return "\n".join([_printable(self.title), "", *table, "", *self._remarks()])

    def _repr_html_(self) -> str:
        head, *body = ([escape(cell) for cell in line] for line in self._cells())
        rows = "".join(f"<tr><th>{name}</th><td>{'</td><td>'.join(rest)}</td></tr>" for name, *rest in body)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{escape(self.title)}</caption>'
            f"<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{rows}</tbody></table>"
            f"<p>{'<br>'.join(map(escape, self._remarks()))}</p></div>"
        )


def _printable(text: str) -> str:
    """Keeps a name's line breaks and escape codes from acting on the terminal."""
    return text if text.isprintable() else repr(text)
