"""How much more this process may allocate, and arrays that go to disk beyond that."""

import math
import mmap
import os
import pickle
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet, ref

import cloudpickle
import numpy as np
import psutil

Value = TypeVar("Value")

NEGLIGIBLE_BYTES = 1 << 22  # finding the room takes longer than a job this small
LEAST_SHELVED_BYTES = 1 << 12
ALIGNMENT = 64
CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]


def room(for_maps: bool = False) -> int:
    """The bytes left under the tightest of the machine's memory, the container's, and `ulimit -d` or `-v`.

    The last two do not limit how much of a mapped file stays in memory.
    """
    process, rooms = psutil.Process(), [psutil.virtual_memory().available]
    if psutil.LINUX:
        used = process.memory_info()
        for kind, taken in [(psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY and not for_maps:
                rooms.append(limit - taken)
        for path in CONTAINER_LIMITS:
            with suppress(OSError, ValueError):  # no such file, or "max"
                rooms.append(int(Path(path).read_text()) - (used.rss - used.shared))
    return max(0, min(rooms))


def fits(n_bytes: float) -> bool:
    return n_bytes < NEGLIGIBLE_BYTES or n_bytes <= room()


def scratch(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.zeros`; but an array that would take over half of the room is mapped from a temporary file."""
    n_bytes = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if fits(2 * n_bytes):
        return np.zeros(shape, dtype)
    return np.frombuffer(_map_new_file(n_bytes), dtype).reshape(shape)


def count_bytes(value: Any) -> int:
    """The size of any value, with all the arrays in it."""
    outline, buffers = _take_apart(value)
    return len(outline) + sum(buffer.raw().nbytes for buffer in buffers)


class Shelf:
    """Keeps values in memory until half of the room has gone, and from then on in temporary files."""

    def __init__(self) -> None:
        self._least_room = room() // 2
        self._lock = threading.Lock()
        self._files: WeakSet[mmap.mmap] = WeakSet()  # each goes with the last array in it
        self._newest: Any = lambda: None
        self._used = 0

    def __reduce__(self) -> tuple:
        return Shelf, ()

    def keep(self, value: Value, made_from: Any = None) -> Value:
        """The value, or an equal one whose new arrays are read-only maps."""
        if room() >= self._least_room:
            return value
        outline, buffers = _take_apart(value)
        kept_already = {id(_owner(buffer)) for buffer in _take_apart(made_from)[1]}

        def shelve(buffer: pickle.PickleBuffer) -> Any:
            owner, cells = _owner(buffer), buffer.raw()
            if len(cells) < LEAST_SHELVED_BYTES or id(owner) in kept_already or isinstance(owner, mmap.mmap):
                return buffer
            place = self._reserve(len(cells))
            place[:] = cells
            return place.data.toreadonly()

        return pickle.loads(outline, buffers=map(shelve, buffers))

    def _reserve(self, n_bytes: int) -> np.ndarray:
        """Files grow geometrically, since each map holds one of the process's few descriptors."""
        with self._lock:
            file = self._newest()
            if file is None or self._used + n_bytes > len(file):
                file = _map_new_file(max(n_bytes, sum(map(len, self._files)) // 4))
                self._files.add(file)
                self._newest, self._used = ref(file), 0
            place = np.frombuffer(file, np.uint8, n_bytes, self._used)
            self._used += n_bytes + -n_bytes % ALIGNMENT
        return place


def _take_apart(value: Any) -> tuple[bytes, list[pickle.PickleBuffer]]:
    """A value's pickle, and beside it the memory of its arrays, which is not copied."""
    buffers: list[pickle.PickleBuffer] = []
    return cloudpickle.dumps(value, 5, buffers.append), buffers


def _owner(buffer: pickle.PickleBuffer) -> Any:
    """The object whose memory this is a view of."""
    view: Any = buffer.raw()
    while (beneath := view.obj if isinstance(view, memoryview) else getattr(view, "base", None)) is not None:
        view = beneath
    return view


def _map_new_file(n_bytes: int) -> mmap.mmap:
    with tempfile.TemporaryFile(prefix="fastml-") as file:
        try:
            if hasattr(os, "posix_fallocate"):  # a map that meets a full disk kills the process
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            file.truncate(n_bytes)
        except OSError as error:
            error.add_note(f"fastml needs {n_bytes:,} more bytes in {tempfile.gettempdir()}. Set TMPDIR.")
            raise
        return mmap.mmap(file.fileno(), n_bytes)
