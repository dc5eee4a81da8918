"""Write api.md from the package's public names, signatures and docstrings: python docs/write_api.py"""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import fill
from typing import Any

import fastml
from fastml import reference
from fastml.saving import ModelFileError
from fastml.tree.structure import Tree

PAGE = Path(__file__).with_name("api.md")
GUIDES = {
    "tree": "trees.md",
    "linear_model": "linear-models.md",
    "neural_network": "networks.md",
    "neighbors": "neighbors.md",
}
INTRODUCTION = """# API reference

`python docs/write_api.py` writes this page from the docstrings, which `help()` shows in full.

Every estimator can be imported from `fastml` itself, and has scikit-learn's `get_params` and `set_params`;
classifiers and regressors have `score`. A table lists parameters, then attributes, then methods. It leaves
out what an earlier table of its module describes, and parameters that need no words."""


def signature(name: str, function: Any) -> str:
    """Without annotations, since the docstrings say the types in words."""
    listed = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in listed if parameter.name != "self"]
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def one_line(text: str) -> str:
    return " ".join(text.split()).replace("``", "`")


def summary(thing: Any) -> str:
    return one_line((inspect.getdoc(thing) or "").split("\n\n")[0])


def overview(thing: Any) -> str:
    """All that comes before the docstring's first section."""
    paragraphs = re.split(r"\n\n\w+\n-+\n", inspect.getdoc(thing) or "")[0].split("\n\n")
    return "\n\n".join(fill(one_line(paragraph), 120, break_on_hyphens=False) for paragraph in paragraphs)


def entries(thing: Any, section: str) -> Iterator[tuple[str, str]]:
    """The names of each entry in a section of a numpydoc docstring, and its type and meaning."""
    text = re.search(rf"^{section}\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", inspect.getdoc(thing) or "", re.M | re.S)
    for heading, meaning in re.findall(r"^(\S.*)((?:\n +.*)*)", text[1] if text else "", re.M):
        names, _, kind = heading.partition(" : ")
        kind = re.sub(r", (default=.*|optional)$", "", kind)
        if meaning or section == "Attributes" or "{" in kind:
            label = ", ".join(f"`{name}`" for name in names.split(", "))
            label = f"{section.lower()} {label}" if section in ("Returns", "Raises") else label
            yield label, one_line(f"*{kind}*. {meaning}" if kind else meaning)


def methods(kind: type) -> Iterator[tuple[str, str]]:
    """Those written in fastml. scikit-learn plants its `set_*_request` in each class."""
    for name in dir(kind):
        method = getattr(kind, name)
        is_ours = inspect.isfunction(method) and method.__module__.startswith("fastml.")
        if is_ours and not name.startswith("_") and (kind is not Tree or name == "children"):
            yield f"`{signature(name, method)}`", summary(method)


def table(rows: list[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    return "\n".join(["| Name | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def describe(name: str, thing: Any, told: set) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isfunction(thing) or hasattr(thing, "get_params"):
        call = signature(name, thing)
        yield f"```py\n{fill(call, 110, subsequent_indent='    ', break_on_hyphens=False)}\n```"
    yield overview(thing)
    members = [*entries(thing, "Attributes"), *(methods(thing) if inspect.isclass(thing) else [])]
    rows = [*entries(thing, "Parameters"), *entries(thing, "Returns"), *entries(thing, "Raises"), *members]
    if new := [row for row in rows if row not in told]:
        yield table(new)
    if old := [re.sub(r"\(.*\)", "", row[0]) for row in members if row in told]:
        yield fill(f"As above: {', '.join(old)}.", 120)
    told.update(rows)


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    yield "## fastml"
    for name in dir(fastml):
        if inspect.isfunction(function := getattr(fastml, name)):
            yield from describe(name, function, set())
    yield from describe("saving.ModelFileError", ModelFileError, set())
    for family, guide in GUIDES.items():
        module, told = import_module(f"fastml.{family}"), set()
        yield f"## fastml.{family}"
        yield f"{summary(module)} See [{guide}]({guide})."
        for name in module.__all__:
            yield from describe(name, getattr(module, name), told)
        if family == "tree":
            yield from describe("Tree", Tree, told)
    yield "## fastml.reference"
    yield f"{summary(reference)} See [methods.md](methods.md)."
    named = [(name, thing) for name, thing in vars(reference).items() if callable(thing)]
    yield table([(f"`{signature(name, thing)}`", summary(thing)) for name, thing in named])


def text() -> str:
    return "\n\n".join(blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
