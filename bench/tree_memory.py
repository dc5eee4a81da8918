"""Peak working memory of a tree's fit, beyond the input and the fitted tree. Needs Linux.

Run it with `python -m bench.tree_memory`.
"""

import multiprocessing
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastml.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor

N_ROWS = 500_000
RESET_PEAK = "5"  # see clear_refs in proc(5)


class Case(NamedTuple):
    model: Any
    n_columns: int
    missing: float = 0


CASES = {
    "classifier": Case(DecisionTreeClassifier(criterion="entropy"), 20),
    "regression, depth 12": Case(DecisionTreeRegressor(max_depth=12), 4),
    "regression, a leaf for each row": Case(DecisionTreeRegressor(), 4),
    "absolute error, depth 3": Case(DecisionTreeRegressor(criterion="absolute_error", max_depth=3), 4),
    "classifier, 255 bins": Case(DecisionTreeClassifier(max_bins=255), 20),
    "C4.5": Case(C45Classifier(), 20),
    "C4.5, 5% missing": Case(C45Classifier(), 20, missing=0.05),
}


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def bytes_a_row(case: Case) -> float:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, case.n_columns), np.float32)
    signal = X[:, :3].sum(axis=1) + rng.normal(0, 0.3, N_ROWS)
    y = signal > 0 if is_classifier(case.model) else signal
    if case.missing:
        X[rng.random(X.shape) < case.missing] = np.nan
    case.model.fit(X[:100], y[:100])  # so that loading code is not counted

    Path("/proc/self/clear_refs").write_text(RESET_PEAK)
    before = resident_bytes("VmRSS")
    tree = case.model.fit(X, y).tree_
    return (resident_bytes("VmHWM") - before - sum(array.nbytes for array in tree.nodes)) / N_ROWS


def main() -> None:
    print(f"{N_ROWS:,} rows of float32. The aim is 2.5 times the size of X, plus 64 bytes a row.")
    print(f"{'case':32}{'columns':>8}{'bytes a row':>13}{'aim':>6}")
    # A process for each case, since freed memory stays with the allocator.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for (name, case), used in zip(CASES.items(), pool.imap(bytes_a_row, CASES.values()), strict=True):
            print(f"{name:32}{case.n_columns:8}{used:13.0f}{2.5 * 4 * case.n_columns + 64:6.0f}")


if __name__ == "__main__":
    main()
