"""Imports point down only, and importing the package costs nothing."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fastml

PACKAGE = Path(fastml.__file__).parent
FOUNDATIONS = {
    "alerts",
    "backends",
    "base",
    "inputs",
    "kernels",
    "parameters",
    "progress",
    "queries",
    "scoring",
}
FAMILIES = ["linear_model", "neighbors", "neural_network", "tree"]
MAY_IMPORT = {
    "reference": set(),
    "kernels": set(),
    "inputs": {"alerts"},
    "backends": {"environment", "inputs", "kernels"},
    **dict.fromkeys(FAMILIES, FOUNDATIONS),
    "saving": {*FOUNDATIONS, *FAMILIES},
}


def imports(folder):
    """Every module that the folder's sources import, split at the dots, with the source that does."""
    for source in (PACKAGE / folder).resolve().rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), "imports are absolute"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (((prefix + alias.name).split("."), source) for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_down(folder):
    found = [path for path, _ in imports(folder)]
    assert found
    assert {path[1] for path in found if path[0] == "fastml" and path[1:]} <= MAY_IMPORT[folder] | {folder}


def test_the_reference_is_plain_numpy():
    assert {path[0] for path, _ in imports("reference")} - sys.stdlib_module_names == {"fastml", "numpy"}


def test_only_the_vector_layer_builds_llvm():
    assert {source.parent.name for path, source in imports("kernels") if path[:2] == ["llvmlite", "ir"]} == {
        "vector"
    }


def test_only_conversion_uses_scikit_learns_private_modules():
    found = [*imports("."), *imports("kernels")]
    users = {
        source.name for path, source in found if path[0] == "sklearn" and any(part[0] == "_" for part in path)
    }
    assert users == {"conversion.py"}


def test_importing_loads_no_compiler():
    program = (
        "import sys, fastml, fastml.reference; sys.exit(bool({'numba', 'dask', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("name", fastml.__all__)
def test_every_class_is_importable_from_the_top(name):
    assert getattr(fastml, name).__name__ == name
