"""Time every estimator beside scikit-learn. A ratio is scikit-learn's time over fastml's.

Cases are named estimator/method/shape/form/option, so '^MLP.*/fit/100x' picks the networks' small fits.
For each estimator scikit-learn runs first, and its threads have gone to sleep before fastml starts.
"""

import argparse
import json
import re
import statistics
import sys
import time
import warnings
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from bench.race import SETTLING_SECONDS
from bench.sweep import linear, neighbors, network, tree
from bench.sweep.cases import Setting, Table, settings_of
from bench.sweep.timing import Result, measure
from bench.workload import estimator

TABLES = [*linear.TABLES, *neighbors.TABLES, *network.TABLES, *tree.TABLES]
Chosen = list[tuple[Setting, dict[str, str]]]


class Row(NamedTuple):
    name: str
    ours: Result
    theirs: Result
    slack: float

    @property
    def ratio(self) -> float:
        return self.theirs.seconds / self.ours.seconds

    @property
    def is_comparable(self) -> bool:
        return self.ours.error <= self.theirs.error + self.slack * max(1, self.theirs.error)

    def __str__(self) -> str:
        times = f"{1000 * self.ours.seconds:10.4f} ms against {1000 * self.theirs.seconds:10.4f}"
        errors = f"  WORSE ANSWER: error {self.ours.error:.4g} against {self.theirs.error:.4g}"
        return f"{self.ratio:7.2f}x {times}  {self.name}{'' if self.is_comparable else errors}"


class PeerResults:
    """scikit-learn's results by case. Each is added to the file, if there is one, as soon as it is known."""

    def __init__(self, path: Path | None) -> None:
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.path, self.known = path, {name: Result(*result) for name, result in map(json.loads, lines)}

    def complete(self, setting: Setting, cases: dict[str, str]) -> None:
        if not (missing := {name: method for name, method in cases.items() if name not in self.known}):
            return
        table, runs = setting.table, []
        for own in table.peer_settings:
            peer = estimator(f"sklearn.{table.peer}", **table.shared | own | setting.option.parameters)
            runs.append(measure(peer, setting, [*missing.values()], repeats=True, compiles=False))
        for name, *results in zip(missing, *runs, strict=True):
            self.known[name] = min(results)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([name, self.known[name]]), file=file)


def choose(table: Table, pattern: str) -> Chosen:
    matching = [
        (setting, {name: method for name, method in setting.cases().items() if re.search(pattern, name)})
        for setting in settings_of(table)
    ]
    return [(setting, cases) for setting, cases in matching if cases]


def run_fastml(setting: Setting, cases: dict[str, str], repeats: bool) -> list[Result]:
    table, option = setting.table, setting.option
    model = estimator(f"fastml.{table.estimator}", **table.shared | option.parameters | option.ours)
    return measure(model, setting, [*cases.values()], repeats, compiles=True)


def compare(chosen: Chosen, peer: PeerResults) -> list[Row]:
    for setting, cases in chosen:
        peer.complete(setting, cases)
    time.sleep(SETTLING_SECONDS)
    rows = []
    for setting, cases in chosen:
        for name, ours in zip(cases, run_fastml(setting, cases, repeats=True), strict=True):
            rows.append(Row(name, ours, peer.known[name], setting.table.slack))
            print(rows[-1], flush=True)
    return rows


def summarise(rows: list[Row], n_worst: int) -> None:
    worst = sorted(rows, key=lambda row: (row.is_comparable, row.ratio))[:n_worst]
    print("\nThe worst first:", *worst, sep="\n")
    print(f"\n{'':24}  cases  median   least  under 1x  under 2x  least for one row")
    for name, group in groupby(rows, lambda row: row.name.partition("/")[0]):
        ratios = {row.name: row.ratio for row in group}
        every, single = ratios.values(), [ratio for case, ratio in ratios.items() if "_one/" in case]
        under = "".join(f"{sum(ratio < bound for ratio in every):10}" for bound in (1, 2))
        figures = f"{len(every):7}{statistics.median(every):8.1f}{min(every):8.2f}{under}"
        print(f"{name:24}{figures}{f'{min(single):19.1f}' if single else ''}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for case names")
    parser.add_argument("--peer-times", type=Path, metavar="FILE", help="keep scikit-learn's results here")
    parser.add_argument("--worst", type=int, default=20, help="how many cases to list again at the end")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--compile", action="store_true", help="only run fastml's side once, untimed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if not (tables := [chosen for table in TABLES if (chosen := choose(table, options.pattern))]):
        parser.error("no case matches the pattern")
    everything = [entry for chosen in tables for entry in chosen]
    if options.list:
        print(*(name for _, cases in everything for name in cases), sep="\n")
    elif options.compile:
        for setting, cases in everything:
            run_fastml(setting, cases, repeats=False)
    else:
        peer = PeerResults(options.peer_times)
        rows = [row for chosen in tables for row in compare(chosen, peer)]
        summarise(rows, options.worst)
        sys.exit(not all(row.is_comparable for row in rows))


if __name__ == "__main__":
    main()
