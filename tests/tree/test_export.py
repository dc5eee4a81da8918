"""Rules, graphs and pictures."""

import itertools
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn import tree as sklearn_tree
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError

from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_graphviz, export_text, plot_tree

X = pd.DataFrame(
    {"sky": ["sun", "sun", "sun", "rain", "rain", "fog", None], "heat": [1, 3, np.nan, 1, 3, 1, 3]}
)
Y = ["in", "out", "out", "stay", "stay", "stay", "go"]
AWKWARD = ['a "b" \\N', "<i>&amp;</i>", "$\\frac$", "two\nlines"]


def axes():
    return FigureCanvasAgg(Figure()).figure.subplots()


def test_rules_of_a_multiway_tree():
    assert export_text(DecisionTreeClassifier(categorical_split="multiway").fit(X, Y)).splitlines() == [
        "|--- sky = fog",
        "|   |--- class: stay",
        "|--- sky = rain",
        "|   |--- class: stay",
        "|--- sky = sun",
        "|   |--- heat <= 2.0",
        "|   |   |--- class: in",
        "|   |--- heat >  2.0 or missing",
        "|   |   |--- class: out",
        "|--- sky is missing",
        "|   |--- class: go",
    ]


def test_rules_of_a_subset():
    model = DecisionTreeRegressor().fit(X, [0, 0, 0, 2, 2, 2, 0])
    assert export_text(model).splitlines() == [
        "|--- sky not in {fog, rain} or missing",
        "|   |--- value: [0.0]",
        "|--- sky in {fog, rain}",
        "|   |--- value: [2.0]",
    ]


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize("options", [{}, {"max_depth": 1, "spacing": 2}, {"show_weights": True}])
def test_rules_are_laid_out_as_scikit_learns(kind, options):
    rows, y = load_wine(return_X_y=True)
    ours = kind(max_depth=3, min_samples_leaf=3).fit(rows[:, :2].astype(np.float32), y)
    theirs = getattr(sklearn_tree, kind.__name__)(max_depth=3, min_samples_leaf=3).fit(rows[:, :2], y)
    assert export_text(ours, decimals=2, **options) == sklearn_tree.export_text(theirs, **options)


def test_categories_that_would_blur_a_rule_are_quoted():
    rows = pd.DataFrame({"name": ["", "a, b", "c ", "d", "d", "d", "d"]})
    rules = export_text(DecisionTreeClassifier().fit(rows, rows["name"] == "d"))
    assert 'name in {"", "a, b", "c "}' in rules


def test_names_are_not_respelt():
    model, name = DecisionTreeClassifier().fit([[0], [1]], [0, 1]), "a <= b\u3000c\u200cd"
    assert f"{name} ≤ 0.5" in export_graphviz(model, feature_names=[name], special_characters=True)


def awkward_model():
    rows = pd.DataFrame({AWKWARD[0]: AWKWARD})
    return DecisionTreeClassifier(categorical_split="multiway").fit(rows, AWKWARD)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_users_text_as_text(tmp_path):
    options = {"filled": True, "rounded": True, "leaves_parallel": True, "rotate": True}
    export_graphviz(awkward_model(), tmp_path / "tree.dot", **options)
    picture = subprocess.run(["dot", "-Tsvg", tmp_path / "tree.dot"], capture_output=True, check=True).stdout
    texts = {element.text for element in ElementTree.fromstring(picture).iterfind(".//{*}text")}
    assert {f"class = {label}".replace("\n", "\\n") for label in AWKWARD} | {AWKWARD[0]} <= texts


def test_options_shape_the_boxes():
    model = DecisionTreeClassifier(categorical_split="multiway").fit(X, Y)
    options = {"node_ids": True, "proportion": True, "impurity": False, "label": "root", "precision": 1}
    dot = export_graphviz(
        model, feature_names=["s", "h"], class_names=list("ABCD"), special_characters=True, **options
    )
    assert r'"s\nnode = #0\nsamples = 100.0%\nvalue = [0.1, 0.1, 0.3, 0.4]\nclass = D"' in dot
    assert r'"h ≤ 2.0\n#3\n42.9%\n[0, 0.3, 0.7, 0]\nC"' in dot
    assert 'class = go", fillcolor="#ff0000"' in export_graphviz(model, filled=True, fill_colors=list("rgbk"))
    assert export_graphviz(model, max_depth=0).count("(...)") == 4


@pytest.mark.parametrize("fontsize", [None, 9])
@pytest.mark.parametrize("shape", ["deep", "multiway", "awkward", "leaf"])
def test_no_boxes_overlap(rng, shape, fontsize):
    rows = pd.DataFrame({"kind": rng.choice(list("abcdefg"), 60), "size": rng.standard_normal(60)})
    model = {
        "deep": lambda: DecisionTreeRegressor(max_depth=5).fit(rows, rng.standard_normal((60, 2))),
        "multiway": lambda: DecisionTreeClassifier(categorical_split="multiway", max_depth=2).fit(
            rows, rows["kind"]
        ),
        "awkward": awkward_model,
        "leaf": lambda: DecisionTreeRegressor().fit(rows, np.ones(60)),
    }[shape]()
    ax = axes()
    assert len(plot_tree(model, ax=ax, filled=True, fontsize=fontsize)) == 2 * model.tree_.node_count - 1
    ax.figure.canvas.draw()
    extents = [text.get_bbox_patch().get_window_extent() for text in ax.texts if text.get_text()]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(extents, 2))
    assert all(ax.figure.bbox.contains(*corner) for extent in extents for corner in extent.corners())


def test_chinese_labels_find_a_font():
    """A missing glyph is a warning, and so an error here."""
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("no CJK font is installed")
    model = DecisionTreeClassifier().fit(pd.DataFrame({"有工作": ["是", "否"]}), ["批准", "拒绝"])
    ax = axes()
    texts = plot_tree(model, ax=ax)
    ax.figure.canvas.draw()
    assert texts[0].get_text().startswith("有工作")
    assert texts[0].get_fontfamily() != matplotlib.rcParams["font.family"]


def test_refusals(rng):
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(ValueError, match="feature_names must contain 2"):
        export_text(DecisionTreeClassifier().fit(X, Y), feature_names=["sky"])
    for n_rows, limit in (4000, "pixels"), (6000, "nodes"):
        with pytest.raises(ValueError, match=f"{limit}.*max_depth"):
            plot_tree(DecisionTreeRegressor().fit(rng.random((n_rows, 3)), rng.random(n_rows)), ax=axes())
