"""Draws docs/speed.svg from the race's table in docs/performance.md: python -m bench.chart"""

import re
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TICKS = [1, 2, 5, 10, 20, 50, 100]


class Line(NamedTuple):
    """A heading has no ratios."""

    work: str
    over_scikit_learn: float | None
    over_fastest: float | None


def read_race() -> list[Line]:
    def ratio(cell: str) -> float | None:
        return float(found[0]) if (found := re.search(r"[\d.]+", cell)) else None

    section = (DOCS / "performance.md").read_text("utf-8").split("## The race")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]
    return [Line(work.strip(" *"), ratio(theirs), ratio(fastest)) for work, _, theirs, _, fastest, _ in rows]


def draw(lines: list[Line]) -> plt.Figure:
    figure, axes = plt.subplots(figsize=(9, 0.8 + 0.21 * len(lines)), layout="constrained")
    raced = [(place, line) for place, line in enumerate(lines) if line.over_fastest]
    places, widths = [place for place, _ in raced], [line.over_fastest - 1 for _, line in raced]
    bars = axes.barh(places, widths, 0.7, left=1, color="#9cc3e6", label="the fastest peer")
    for place, line in raced:
        axes.text(1.03, place, f"{line.over_fastest:g}×", va="center", size=8)
    dots = axes.scatter(
        [line.over_scikit_learn for _, line in raced], places, 18, "#d9730d", label="scikit-learn"
    )
    axes.set_yticks(range(len(lines)), [line.work for line in lines], size=8)
    for label, line in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if line.over_fastest else "bold")
    axes.set(xscale="log", ylim=(len(lines) - 0.3, -0.7))
    axes.set_xlim(left=1)
    axes.set_xticks(TICKS, [f"{tick}×" for tick in TICKS], size=8)
    axes.grid(axis="x", alpha=0.3)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    figure.legend(
        handles=[bars, dots],
        title="How many times as fast as",
        loc="outside upper right",
        ncols=2,
        frameon=False,
    )
    return figure


if __name__ == "__main__":
    with plt.rc_context({"svg.hashsalt": "fastml", "svg.fonttype": "none"}):
        draw(read_race()).savefig(DOCS / "speed.svg", metadata={"Date": None})
