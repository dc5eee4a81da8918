"""The cache of compiled kernels on disk.

numba's own goes stale when a callee in another file changes, and its shared index can mix up two
processes' entries. Here a file's name is a hash of all that its code depends on, so neither can happen.
A file that cannot be read or written costs a compilation, nothing more.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize

from fastml.kernels import processor

DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fastml"
    return Path(os.environ.get("FASTML_CACHE") or default)


def _build_key() -> str:
    """Changes with any kernel's source, the compiler, or the vector width."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    digest = hashlib.sha256(repr((versions, processor.NAME, config.BOUNDSCHECK)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


BUILD_KEY = _build_key()  # of the sources as they were imported


@cache  # once is enough
def _say_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("fastml: compiling for this processor; later runs will reuse the code.", file=sys.stderr)


class KernelCache(caching.NullCache):
    def __init__(self, function: Callable) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.source = Path(function.__code__.co_filename).read_bytes()

    def _path(self, signature: Any, codegen: Any) -> Path:
        target = repr((signature, codegen.magic_tuple())).encode()
        variant = hashlib.sha256(target + self.source).hexdigest()[:16]
        return cache_folder() / BUILD_KEY / f"{self.name}-{variant}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            stored = self._path(signature, context.codegen()).read_bytes()
            digest, payload = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
            if hashlib.sha256(payload).digest() == digest:
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _say_compiling()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # its code holds addresses of this process
            return
        with suppress(OSError):
            if _build_key() != BUILD_KEY:  # an upgrade under a running program leaves it a mix of both
                return
            path, payload = self._path(signature, result.codegen), serialize.dumps(result._reduce())
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
