"""Each example runs, draws its picture, and is in the index."""

import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

FOLDER = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script, run_name="__main__")
    pyplot.close("all")

    picture, index = f"{script.stem}.png", (FOLDER / "README.md").read_text(encoding="utf-8")
    assert pyplot.imread(picture).shape == pyplot.imread(FOLDER / picture).shape
    assert f"({script.name})" in index
    assert f"({picture})" in index
