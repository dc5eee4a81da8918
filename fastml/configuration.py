"""What fastml runs on."""

import platform
from importlib.metadata import distributions

from fastml import __version__
from fastml.backends.memory import room
from fastml.backends.threads import count_threads
from fastml.kernels import processor
from fastml.kernels.cache import cache_folder

LIBRARIES = ["numpy", "scipy", "scikit-learn", "numba", "llvmlite", "narwhals", "dask", "distributed"]


def show_config() -> None:
    """Print the processor path, the threads, the memory left, the cache folder and the versions in use."""
    settings = {
        "processor": f"{processor.NAME} ({8 * processor.VECTOR_BYTES}-bit vectors)",
        "threads": count_threads(None),
        "memory left": f"{room() / 1e9:.1f} GB",
        "cache": cache_folder(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "fastml": __version__,
    }
    for name in LIBRARIES:
        settings[name] = next((found.version for found in distributions(name=name)), "not installed")
    for name, value in settings.items():
        print(f"{name:14}{value}")
