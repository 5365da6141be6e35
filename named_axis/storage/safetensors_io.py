"""Write and read safetensors files, with errors that name the file and the cause."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from named_axis.storage.files import (
    PathLike,
    as_file_name,
    expanded,
    require_readable,
    write_atomically,
)
from named_axis.storage.host_arrays import aligned_empty, bytes_of

_CHECKSUMS_KEY = "named_axis.crc32"
_BLOCK = 2**20  # The bytes that one CRC covers. It is part of the format.
_THREADS = 4
COPY_AGAIN = "Copy or download it again."
_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # The limit of the safetensors format.
ZIP_START = b"PK\x03\x04"
LFS_START = b"version https://git-lfs"
LFS_ADVICE = "it is a Git LFS pointer. Fetch the file itself with 'git lfs pull'."
_PICKLES = tuple(b"\x80" + bytes([protocol]) for protocol in range(2, 6))
_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def write_safetensors(
    op: str, path: str, arrays: dict[str, NDArray[Any]], metadata: dict[str, str]
) -> None:
    """Write a safetensors file atomically. Raises ``OSError`` on failure."""
    try:
        write_atomically(path, lambda draft: safetensors.numpy.save_file(arrays, draft, metadata))
    except safetensors.SafetensorError as error:
        message = f"{op} could not write {path!r}, and left it as it was: {error}"
        # safetensors passes on the errno only as Rust prints it, and callers test for ENOSPC.
        errno = re.search(r"os error (\d+)", str(error))
        raise (OSError(int(errno[1]), message) if errno else OSError(message)) from None


def checksums(arrays: dict[str, NDArray[Any]]) -> dict[str, str]:
    """The metadata against which ``StoredArray.read`` checks each of these arrays."""
    listed = [_as_text(map(zlib.crc32, _blocks(arrays[key]))) for key in sorted(arrays)]
    return {_CHECKSUMS_KEY: " ".join(listed)}


def _blocks(array: NDArray[Any]) -> list[memoryview]:
    """An array's memory in blocks. An empty array has one too."""
    data = bytes_of(array)
    return [data[start : start + _BLOCK] for start in range(0, len(data) or 1, _BLOCK)]


def _as_text(crcs: Iterable[int]) -> str:
    return ",".join(f"{crc:08x}" for crc in crcs)


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array in an open file. Its values stay on the disk until they are read."""

    key: str
    shape: tuple[int, ...]
    dtype_code: str
    offset: int
    checksum: str | None
    stream: BufferedReader
    pool: ThreadPoolExecutor
    cannot_read: str
    """The start of an error message."""

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.dtype_code not in _DTYPES:
            raise ValueError(
                f"{self.cannot_read}: {self.key!r} is {self.dtype_code}. Save it as float16."
            )
        return np.dtype(_DTYPES[self.dtype_code])

    def read(self) -> NDArray[Any]:
        """The values, in new memory that JAX can take over.

        safetensors' own reader would take twice as much, since JAX has to copy what it returns.
        """
        dtype = self.dtype
        try:
            array = aligned_empty(self.shape, dtype)
        except ValueError:
            raise ValueError(
                f"{self.cannot_read}: no array can have the shape of {self.key!r}. {COPY_AGAIN}"
            ) from None
        self.stream.seek(self.offset)
        if self.checksum is None:
            self._fill(bytes_of(array))
            return array
        # A CRC is slower than a read, so other threads check each block while the next is read.
        blocks = map(self._fill, _blocks(array))
        crcs = (
            self.pool.map(zlib.crc32, blocks) if array.nbytes > _BLOCK else map(zlib.crc32, blocks)
        )
        if _as_text(crcs) != self.checksum:
            raise ValueError(
                f"{self.cannot_read}: the array {self.key} is damaged, and does not match its "
                "checksum. Use another copy."
            )
        return array

    def _fill(self, block: memoryview) -> memoryview:
        if self.stream.readinto(block) != len(block):
            raise ValueError(f"{self.cannot_read}: it was truncated while it was being read.")
        return block


class Contents(NamedTuple):
    metadata: dict[str, str]
    arrays: dict[str, StoredArray]


@contextmanager
def open_safetensors(op: str, path: PathLike) -> Iterator[Contents]:
    """Check a file's header, and keep the file open for its arrays to be read.

    A missing file or a folder raises the usual ``OSError``, and bad contents a ``ValueError``.
    """
    file = expanded(path)
    cannot_read = f"{op} cannot read {as_file_name(op, path)!r}"
    require_readable(cannot_read, file)
    with file.open("rb") as stream, ThreadPoolExecutor(_THREADS) as pool:
        try:
            with safetensors.safe_open(file, framework="np", backend="pread"):
                contents = _contents(stream, pool, cannot_read)
        except (safetensors.SafetensorError, ValueError, TypeError, LookupError) as error:
            raise ValueError(f"{cannot_read}: {_diagnose(file, stream, error)}") from None
        yield contents


def _header(stream: BufferedReader) -> tuple[dict[str, str], dict[str, Any]]:
    """The metadata, and the description of each array. The stream is left where the data starts."""
    stream.seek(0)
    length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    described = json.loads(stream.read(length))
    return described.pop("__metadata__", None) or {}, described


def _contents(stream: BufferedReader, pool: ThreadPoolExecutor, cannot_read: str) -> Contents:
    metadata, described = _header(stream)
    start = stream.tell()
    expected: dict[str, str] = {}
    if _CHECKSUMS_KEY in metadata:
        listed = metadata[_CHECKSUMS_KEY].split()
        if len(listed) != len(described):
            raise ValueError(f"it has {len(listed)} checksums for {len(described)} arrays")
        expected = dict(zip(sorted(described), listed, strict=True))
    arrays = {}
    for key, fields in sorted(described.items()):
        offset = start + fields["data_offsets"][0]
        shape = tuple(fields["shape"])
        arrays[key] = StoredArray(
            key, shape, fields["dtype"], offset, expected.get(key), stream, pool, cannot_read
        )
    return Contents(metadata, arrays)


def _diagnose(file: Path, stream: BufferedReader, error: Exception) -> str:
    size = file.stat().st_size
    stream.seek(0)
    start = stream.read(64)
    header = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if start[_LENGTH_BYTES:].startswith(b"{") and header <= _LONGEST_HEADER:
        if size < _LENGTH_BYTES + header:
            return f"it is truncated, and ends within its header after {size} bytes. {COPY_AGAIN}"
        if _described_size(stream) not in (size, None):
            return (
                f"it is truncated or has bytes added: its size, {size} bytes, is not what its "
                f"header describes. {COPY_AGAIN}"
            )
        return f"its header is damaged ({error}). {COPY_AGAIN}"
    if start.startswith((ZIP_START, *_PICKLES)):
        kind = "zip archive" if start.startswith(ZIP_START) else "pickle"
        return (
            f"it is a {kind}, and is never unpickled in place of a safetensors file. If torch.save "
            "wrote it, pass it to nn.load_torch_state_dict, with a name that ends in .pt."
        )
    if start.startswith(LFS_START):
        return LFS_ADVICE
    if size <= _LENGTH_BYTES:
        return f"it is empty or truncated, with only {size} bytes. {COPY_AGAIN}"
    return "it is not a safetensors file."


def _described_size(stream: BufferedReader) -> int | None:
    """The size that a file should have, or None if its header does not say."""
    try:
        _, described = _header(stream)
        data: int = max((fields["data_offsets"][1] for fields in described.values()), default=0)
        return stream.tell() + data
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
