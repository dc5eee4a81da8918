"""Trees. An answer is judged by its training error, which only a worse search would raise."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any

import joblib
import numpy as np
import pandas as pd

from bench import data
from bench.workload import Contender, Workload, estimator, fitting

WEKA = Path("/usr/share/java/weka.jar")  # Debian's weka
# Runs J48 on command, so that neither starting Java nor parsing the table is timed.
WEKA_DRIVER = """
class Driver {
    public static void main(String[] unused) throws Exception {
        var tree = new weka.classifiers.trees.J48();
        weka.core.Instances rows = null;
        for (var commands = new java.util.Scanner(System.in); commands.hasNextLine(); System.out.println()) {
            var words = commands.nextLine().split(" ", 2);
            if (words[0].equals("load")) {
                rows = new weka.core.Instances(new java.io.BufferedReader(new java.io.FileReader(words[1])));
                rows.setClassIndex(rows.numAttributes() - 1);
            } else if (words[0].equals("fit")) {
                tree.setOptions(words[1].split(" "));
                tree.buildClassifier(rows);
            } else {
                for (int i = 0; i < rows.numInstances(); i++)
                    System.out.print((int) tree.classifyInstance(rows.instance(i)) + " ");
            }
        }
    }
}
"""


def error_rate(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(model.predict(X) != y))


def squared_error(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean((model.predict(X) - y) ** 2))


class YdfTree:
    """ydf's CART, grown on every row and left unpruned, behind `fit` and `predict`."""

    def __init__(self, regression: bool, max_depth: int | None, **settings: Any) -> None:
        import ydf

        ydf.verbose(0)
        self.regression = regression
        self.learner = ydf.CartLearner(
            label="y",
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            max_depth=-1 if max_depth is None else max_depth + 1,
            min_examples=1,
            validation_ratio=0.0,
            **settings,
        )

    def fit(self, X: np.ndarray, y: np.ndarray) -> "YdfTree":
        self.model = self.learner.train({"X": X, "y": y})
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (
            self.model.predict({"X": X})
            if self.regression
            else self.model.predict_class({"X": X}).astype(int)
        )


def ydf_tree(regression: bool, max_depth: int | None, **settings: Any) -> Contender:
    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], YdfTree]:
        tree = YdfTree(regression, max_depth, **settings)
        return lambda: tree.fit(X, y)

    return prepare


def snapml_settings(max_depth: int | None) -> dict[str, Any]:
    """Its only impurities are Gini and squared error."""
    return {"max_depth": max_depth, "use_histograms": False, "n_jobs": joblib.cpu_count(), "random_state": 0}


def fits(
    name: str, load: Callable[[], tuple], criterion: str, max_depth: int | None, target: float
) -> Workload:
    regression = criterion == "squared_error"
    kind = "DecisionTreeRegressor" if regression else "DecisionTreeClassifier"
    contenders = {
        "fastml": fitting(f"fastml.tree.{kind}", criterion=criterion, max_depth=max_depth),
        "scikit-learn": fitting(
            f"sklearn.tree.{kind}", criterion=criterion, max_depth=max_depth, random_state=0
        ),
        "snapml": fitting(f"snapml.{kind}", **snapml_settings(max_depth)),
        "ydf": ydf_tree(regression, max_depth),
    }
    if regression:
        return Workload(f"tree: {name}", load, contenders, squared_error, target, relative_slack=0.01)
    # The slack lets in snapml's Gini trees beside the entropy trees of the others.
    return Workload(f"tree: {name}", load, contenders, error_rate, target, absolute_slack=0.015)


def binned_fits(name: str, load: Callable[[], tuple], max_depth: int | None, target: float) -> Workload:
    """On 256 bins a column, by entropy. The slack lets in snapml's Gini trees."""
    contenders = {
        "fastml": fitting(
            "fastml.tree.DecisionTreeClassifier", criterion="entropy", max_bins=256, max_depth=max_depth
        ),
        "snapml": fitting(
            "snapml.DecisionTreeClassifier",
            **snapml_settings(max_depth) | {"use_histograms": True, "hist_nbins": 256},
        ),
        "ydf": ydf_tree(
            False, max_depth, discretize_numerical_columns=True, num_discretized_numerical_bins=256
        ),
    }
    return Workload(f"tree: {name}", load, contenders, error_rate, target, absolute_slack=0.015)


def predicting(path: str, **parameters: Any) -> Contender:
    def prepare(X: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
        model = estimator(path, **parameters).fit(X, y)
        return lambda: model.predict(X)

    return prepare


class WekaJ48:
    """Weka's C4.5 in a Java process of its own, which ends with `close` or with this one."""

    def __init__(self) -> None:
        if not (WEKA.exists() and shutil.which("javac")):
            raise ImportError("J48 needs Debian's weka and a Java development kit.")
        self.folder = tempfile.TemporaryDirectory()
        source = Path(self.folder.name, "Driver.java")
        source.write_text(WEKA_DRIVER)
        self.java = subprocess.Popen(["java", "-cp", WEKA, source], stdin=PIPE, stdout=PIPE, text=True)

    def close(self) -> None:
        self.java.communicate()
        self.folder.cleanup()

    def _ask(self, command: str) -> str:
        print(command, file=self.java.stdin, flush=True)
        if not (answer := self.java.stdout.readline()):
            raise RuntimeError(f"Weka stopped on {command!r}.")
        return answer

    def load(self, X: pd.DataFrame, y: Any, rows: Any = slice(None)) -> None:
        """Hand over some rows. Categories and classes go as positions among those of the whole table."""
        self.classes = np.unique(y)
        table, header = X.assign(target=pd.Categorical(y)), ["@relation table"]
        for position, name in enumerate(table):
            kind = "numeric"
            if not pd.api.types.is_numeric_dtype(table[name]):
                codes, levels = pd.factorize(table[name], sort=True)
                table[name] = pd.Series(codes, X.index, "Int64").mask(codes < 0)
                kind = "{" + ",".join(map(str, range(len(levels)))) + "}"
            header.append(f"@attribute column{position} {kind}")
        path = Path(self.folder.name, "rows.arff")
        path.write_text(
            "\n".join([*header, "@data", table[rows].to_csv(header=False, index=False, na_rep="?")])
        )
        self._ask(f"load {path}")

    def fit(self, options: str = "-M 2") -> "WekaJ48":
        self._ask(f"fit {options}")
        return self

    def predict(self, _: Any = None) -> np.ndarray:
        """For the rows last loaded."""
        return self.classes[np.array(self._ask("predict").split(), int)]


def weka_j48(X: pd.DataFrame, y: pd.Series) -> Callable[[], WekaJ48]:
    weka = WekaJ48()
    weka.load(X, y)
    return weka.fit


WORKLOADS = [
    fits("blobs 300k x 28, entropy", lambda: data.blobs(300_000, 28), "entropy", None, target=12),
    fits("Fashion-MNIST, entropy, depth 12", data.fashion, "entropy", 12, target=10),
    fits("covertype, Gini", lambda: data.table("covertype_sample"), "gini", None, target=6),
    fits("flights, squared error, depth 16", lambda: data.table("flights"), "squared_error", 16, target=6),
    binned_fits("256 bins, blobs 1M x 28, depth 10", lambda: data.blobs(1_000_000, 28), 10, target=4),
    binned_fits("256 bins, blobs 300k x 28, full depth", lambda: data.blobs(300_000, 28), None, target=4),
    Workload(
        "tree: predict 300k rows, full tree on blobs",
        lambda: data.blobs(300_000, 28),
        {
            "fastml": predicting("fastml.tree.DecisionTreeClassifier", criterion="entropy"),
            "scikit-learn": predicting(
                "sklearn.tree.DecisionTreeClassifier", criterion="entropy", random_state=0
            ),
            "snapml": predicting("snapml.DecisionTreeClassifier", **snapml_settings(None)),
        },
        lambda labels, _, y: np.mean(labels != y),
        target=4,
        absolute_slack=0.015,
    ),
    Workload(
        "tree: C4.5 on adult, all columns",
        lambda: data.frame("adult"),
        {"fastml": fitting("fastml.tree.C45Classifier"), "Weka J48": weka_j48},
        error_rate,
        target=10,
        absolute_slack=0.002,
    ),
]
