"""Times a new process that imports, fits and predicts on a small table: python -m bench.startup"""

import os
import subprocess
import sys
import tempfile
import time

import fastml

PROGRAM = """
import numpy as np
from {library}.{family} import {name}
X, y = np.random.default_rng(0).random((150, 4)), np.arange(150) % 3
{name}().fit(X, y).predict(X)
"""
ROUNDS = 5


def seconds(library: str, name: str, environment: dict[str, str]) -> float:
    family = getattr(fastml, name).__module__.split(".")[1]
    program = PROGRAM.format(library=library, family=family, name=name)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-Wignore", "-c", program], env=environment, check=True)
    return time.perf_counter() - began


def main() -> None:
    print(f"{'':24}{'cold':>8}{'warm':>8}{'scikit-learn':>14}{'warm over that':>16}")
    for name in [
        "DecisionTreeClassifier",
        "LinearRegression",
        "LogisticRegression",
        "MLPClassifier",
        "KNeighborsClassifier",
    ]:
        with tempfile.TemporaryDirectory() as cache:
            # An installed package has its bytecode.
            environment = os.environ | {"FASTML_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
            cold = seconds("fastml", name, environment)
            turns = [
                [seconds(library, name, environment) for library in ("fastml", "sklearn")]
                for _ in range(ROUNDS)
            ]
        warm, theirs = map(min, zip(*turns, strict=True))
        print(f"{name:24}{cold:6.2f} s{warm:6.2f} s{theirs:12.2f} s{warm / theirs:16.2f}")


if __name__ == "__main__":
    main()
