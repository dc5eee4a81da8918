"""Build the Cython kernels, and install src/kernels as fastml.kernels."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

KERNELS = Path("src/kernels")
# Without contraction, a split's cost rounds alike on every processor.
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-funroll-loops", "-ffp-contract=off"]
IS_CHECKED = os.environ.get("FASTML_BOUNDSCHECK") == "1"
CHECKS = dict.fromkeys(["boundscheck", "initializedcheck"], IS_CHECKED)
DIRECTIVES = {**CHECKS, "wraparound": False, "cdivision": True}
BUILD = "build/checked" if IS_CHECKED else "build"  # Cython does not notice a change of directives


def module_name(source: Path) -> str:
    return ".".join(["fastml.kernels", *source.relative_to(KERNELS).with_suffix("").parts])


extensions = [
    Extension(module_name(source), [source.as_posix()], extra_compile_args=FLAGS)
    for source in sorted(KERNELS.rglob("*.pyx"))
]

setup(
    packages=[
        *find_packages(include=["fastml", "fastml.*"], exclude=["fastml.kernels", "fastml.kernels.*"]),
        "fastml.kernels",
        *(f"fastml.kernels.{name}" for name in find_packages(KERNELS.as_posix())),
    ],
    package_dir={"fastml": "fastml", "fastml.kernels": KERNELS.as_posix()},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=cythonize(extensions, build_dir=BUILD, compiler_directives=DIRECTIVES),
)
