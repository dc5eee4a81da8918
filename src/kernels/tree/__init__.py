"""Sorting, growth, pruning and walks of decision trees, in Cython."""

from importlib.util import find_spec

if find_spec(f"{__name__}.growth") is None:
    raise ImportError(
        f"fastml's Cython kernels are not built in {__path__[0]}, so this is its source folder. "
        "Run `pip install -e .` at its root, or start Python in another folder to use an installed fastml."
    )
