"""Starting up: `precompile` and `show_config`."""

import os
import subprocess
import sys

import numpy as np
import pytest

import fastml
from fastml.kernels import processor

LATER_PROGRAM = """
import sys, warnings, numpy as np, pandas as pd, fastml
from numba.core import event
warnings.simplefilter("ignore")
random = np.random.default_rng(1)
with event.install_recorder("numba:compile") as compilations:
    for name in sys.argv[1:]:
        for shape, dtype, n_classes in [((150, 4), "d", 3), ((5000, 21), "f", 2), ((40_000, 9), "d", 12)]:
            X, y = random.random(shape, dtype), random.integers(n_classes, size=shape[0])
            for table in (X, pd.DataFrame(X), np.asfortranarray(X), (9 * X).astype(int)):
                model = getattr(fastml, name)(**({"max_iter": 1} if "MLP" in name else {})).fit(table, y)
                model.predict(table[:1]), model.score(table[:999], y[:999])
sys.exit(str({record.data["dispatcher"] for _, record in compilations.buffer}) if compilations.buffer else 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("linear_model", ["LinearRegression", "LogisticRegression", "Ridge"]),
        ("neighbors", ["KNeighborsClassifier", "KNeighborsRegressor"]),
        ("neural_network", ["MLPClassifier", "MLPRegressor"]),
    ],
)
def test_nothing_is_left_to_compile(family, names, tmp_path):
    environment = os.environ | {"FASTML_CACHE": str(tmp_path)}
    for program in [f"import fastml; fastml.precompile({family!r})", LATER_PROGRAM]:
        subprocess.run([sys.executable, "-c", program, *names], env=environment, check=True)


def test_precompile_refuses_a_cache_that_it_cannot_fill(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTML_CACHE", str(tmp_path / "file"))
    with pytest.raises(FileExistsError):
        fastml.precompile()


def test_precompile_names_an_unknown_family():
    with pytest.raises(ValueError, match="'forest'"):
        fastml.precompile("tree", "forest")


def test_show_config(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("FASTML_CACHE", str(tmp_path))
    monkeypatch.setattr("fastml.environment.OMP_NUM_THREADS", "1")
    fastml.show_config()
    shown = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert shown["processor"].startswith(processor.NAME)
    assert (shown["threads"], shown["cache"], shown["numpy"]) == ("1", str(tmp_path), np.__version__)
