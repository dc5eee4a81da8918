"""All five methods beside scikit-learn, on its bundled real tables and on one large generated table."""

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from bench.data import blobs
from bench.workload import estimator

MODULES = {
    "DecisionTreeClassifier": "tree",
    "LinearRegression": "linear_model",
    "LogisticRegression": "linear_model",
    "MLPClassifier": "neural_network",
    "KNeighborsClassifier": "neighbors",
}
MOST_HELD_OUT = 10_000
SECONDS_OF_REPEATS = 0.5
ROW = "{:24}{:>16}{:>9}{:>11}{:>9}{:>11}{:>10}{:>12}"


class Trial(NamedTuple):
    model: str
    table: str
    X: np.ndarray
    y: np.ndarray
    parameters: dict[str, Any] = {}


def trials() -> Iterator[Trial]:
    digits, cancer = load_digits(return_X_y=True), load_breast_cancer(return_X_y=True)
    yield Trial("DecisionTreeClassifier", "breast cancer", *cancer, {"random_state": 0})
    yield Trial("LinearRegression", "diabetes", *load_diabetes(return_X_y=True))
    yield Trial("LogisticRegression", "breast cancer", scale(cancer[0]), cancer[1])
    yield Trial("MLPClassifier", "digits", digits[0] / 16, digits[1], {"random_state": 0})
    yield Trial("KNeighborsClassifier", "digits", *digits)

    large = "200,000 x 28", *blobs(200_000, 28, np.float64)
    yield Trial("DecisionTreeClassifier", *large, {"max_depth": 12, "random_state": 0})
    yield Trial("LinearRegression", *large)
    yield Trial("LogisticRegression", *large)
    yield Trial("MLPClassifier", *large, {"max_iter": 10, "random_state": 0})
    yield Trial("KNeighborsClassifier", *large)


def run(library: str, trial: Trial) -> tuple[float, list[float]]:
    """The held-out score, and the seconds that each repeat took to fit and predict."""
    held_out = np.random.default_rng(0).permutation(len(trial.X)) < min(len(trial.X) // 4, MOST_HELD_OUT)
    X, y, queries = trial.X[~held_out], trial.y[~held_out], trial.X[held_out]
    model = estimator(f"{library}.{MODULES[trial.model]}.{trial.model}", **trial.parameters)
    times: list[float] = []
    time.sleep(0.2)  # lets the other library's spinning threads go to sleep
    while sum(times[1:] if library == "fastml" else times) < SECONDS_OF_REPEATS:
        began = time.perf_counter()
        model.fit(X, y).predict(queries)
        times.append(time.perf_counter() - began)
    return model.score(queries, trial.y[held_out]), times


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("Best time to fit and predict. Scores are on held-out rows: accuracy, or R2 for LinearRegression.")
    print("'first call' is what fastml's first run took extra, to compile kernels or load them.\n")
    print(f"{'':40}{'fastml':>20}{'scikit-learn':>20}")
    print(ROW.format("", "table", "score", "time", "score", "time", "speed-up", "first call"))
    for trial in trials():
        (our_score, ours), (their_score, theirs) = run("fastml", trial), run("sklearn", trial)
        figures = (
            f"{our_score:.4f}",
            f"{min(ours) * 1e3:.2f} ms",
            f"{their_score:.4f}",
            f"{min(theirs) * 1e3:.2f} ms",
        )
        ratio, first_call = f"{min(theirs) / min(ours):.1f}x", f"+{ours[0] - min(ours):.2f} s"
        print(ROW.format(trial.model, trial.table, *figures, ratio, first_call), flush=True)


if __name__ == "__main__":
    main()
