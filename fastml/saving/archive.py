"""The file: an uncompressed ZIP archive of one JSON document and some .npy arrays."""

import json
import math
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastml.saving.fields import require

DOCUMENT = "model.json"
DEEPEST_JSON = 64
BYTES_AT_ONCE = 1 << 19  # they stay in the cache between the read, the checksum and the copy
TIME_UNIT = r"\[\d*(?:[YMWDhm]|[munpfa]?s)\]"
NUMBER_DTYPE = rf"\|[biu]1|<[iu][248]|<f[248]|<[Mm]8{TIME_UNIT}"
DTYPE = re.compile(rf"{NUMBER_DTYPE}|(?:<U|\|S)[1-9]\d*")
# NumPy's own reader evaluates the header, and allocates whatever it asks for.
NPY_MAGIC = np.lib.format.magic(1, 0)
NPY_HEADER = re.compile(
    rf"\{{'descr': '({DTYPE.pattern})', 'fortran_order': (True|False), 'shape': \(([\d, ]*)\), \}} *\n"
)


def write_archive(path: str | os.PathLike, document: dict, arrays: dict[str, np.ndarray]) -> None:
    # backslashreplace spells a lone surrogate as JSON does.
    text = json.dumps(document, ensure_ascii=False, allow_nan=False).encode(errors="backslashreplace")
    _require_shallow(text)
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)  # undated, so equal models give equal files
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextmanager
def _replacing(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` once it is whole and on disk."""
    target = Path(os.path.realpath(path))  # a link goes on pointing at the model
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file, so a model cannot take its place.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"{path} is read-only.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    draft = target.with_name(f".fastml-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name must reach the disk too
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Archive:
    """Reads each member at most once, and never into more memory than it takes up in the file."""

    def __init__(self, file: IO[bytes]) -> None:
        require(zipfile.is_zipfile(file), "it is cut short, or was not written by fastml.save")
        self.size = os.fstat(file.fileno()).st_size
        self.zip = zipfile.ZipFile(file)
        self.unread = {member.filename: member for member in self.zip.infolist()}
        self.bytes_left = self.size

    def read_document(self) -> Any:
        require(DOCUMENT in self.unread, f"it has no {DOCUMENT}, so it was not written by fastml.save")
        member, _ = self._open(DOCUMENT)
        text = member.read()
        _require_shallow(text)
        return json.loads(text.decode())

    def read_array(self, name: str) -> np.ndarray:
        member, size = self._open(name)
        require(member.read(len(NPY_MAGIC)) == NPY_MAGIC, f"{name} is not an array")
        header = NPY_HEADER.fullmatch(member.read(int.from_bytes(member.read(2), "little")).decode("latin-1"))
        if header is None:
            raise ValueError(f"{name} is not an array of numbers, times or text")
        dtype, shape = np.dtype(header[1]), [int(length) for length in re.findall(r"\d+", header[3])]
        size -= member.tell()
        is_true = math.prod(shape) * dtype.itemsize == size and math.prod(filter(None, shape)) <= self.size
        require(is_true, f"{name} does not hold the cells that its header claims")

        cells = np.empty(size, np.uint8)
        for start in range(0, size, BYTES_AT_ONCE):
            piece = cells[start : start + BYTES_AT_ONCE]
            require(member.readinto(piece) == len(piece), f"{name} is cut short")
        require(
            dtype.kind != "b" or cells.max(initial=0) <= 1, f"{name} holds a bool that is neither 0 nor 1"
        )
        require(dtype.kind != "U" or cells.view("<u4").max(initial=0) <= 0x10FFFF, f"{name} is not Unicode")
        array = cells.view(dtype).reshape(shape, order="F" if header[2] == "True" else "C")
        return array.astype(dtype.newbyteorder("="), copy=False)

    def _open(self, name: str) -> tuple[Any, int]:
        require(name in self.unread, f"{name} is missing, or is used twice")
        member = self.unread.pop(name)
        require(member.compress_type == zipfile.ZIP_STORED, f"{name} is compressed")
        self.bytes_left -= member.file_size  # members that overlap could add up to more than the file
        fits = self.bytes_left >= 0 and 0 <= member.header_offset < self.size
        require(fits and member.compress_size == member.file_size, f"{name} does not fit in the file")
        return self.zip.open(member), member.file_size


def _require_shallow(text: bytes) -> None:
    """Python's JSON parser recurses, and can overflow the stack where the recursion limit has been raised."""
    outside_strings = b"".join(text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    signs = np.frombuffer(outside_strings.replace(b"{", b"[").replace(b"}", b"]"), np.uint8)
    depths = np.cumsum((signs == ord("[")).astype(np.int8) - (signs == ord("]")))
    require(depths.max(initial=0) <= DEEPEST_JSON, f"its values are nested more than {DEEPEST_JSON} deep")
