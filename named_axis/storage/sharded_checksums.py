"""Checksums of the chunks in which Orbax stores arrays, which have none of their own.

A chunk's name starts with its array's position in the index. The processes share the reading, so
each chunk is checked once, whatever the mesh.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from named_axis.storage.processes import all_gather

_THREADS = 4  # Each holds one chunk in memory.


def of_save(path: Path, positions: set[int]) -> dict[str, int]:
    """Read back the arrays at these positions, and return the CRC-32 of each chunk."""
    if not positions:
        return {}
    try:
        chunks = sorted(name.decode() for name in _open(path).list().result())
    except ValueError as error:  # TensorStore's type for every failure.
        raise OSError(str(error)) from error
    checksums = _read(path, chunks)
    if len(checksums) < len(chunks) or set(map(_position, chunks)) != positions:
        raise OSError("the arrays that Orbax wrote cannot be read back. Name another folder.")
    return checksums


def verify(path: Path, expected: Mapping[str, int], arrays: Mapping[int, str], cannot: str) -> None:
    """Raise in every process if one of ``arrays``, given by position and key, is damaged."""
    chunks = [chunk for chunk in expected if _position(chunk) in arrays]
    found = _read(path, chunks)
    for chunk in chunks:
        if found.get(chunk) != expected[chunk]:
            cause = "does not match its checksum" if chunk in found else "cannot be read"
            raise ValueError(
                f"{cannot}: the array {arrays[_position(chunk)]} is damaged, and {cause}. Use "
                "another copy."
            )


def _position(chunk: str) -> int:
    return int(chunk.partition("/")[0])


def _open(path: Path) -> Any:
    import tensorstore  # noqa: PLC0415 (Only the users of Orbax should pay for it.)

    files = {"driver": "file", "path": f"{path.as_posix()}/"}
    return tensorstore.KvStore.open({"driver": "ocdbt", "base": files}).result()


def _read(path: Path, chunks: list[str]) -> dict[str, int]:
    """The CRC-32 of each chunk that can be read."""
    if not chunks:
        return {}
    store = _open(path)
    rows = np.zeros((len(chunks), 2), np.uint32)

    def read(i: int) -> None:
        with suppress(KeyError, ValueError):  # To raise would leave the other processes waiting.
            rows[i] = True, zlib.crc32(store[chunks[i]])

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(read, range(jax.process_index(), len(chunks), jax.process_count())))
    gathered = all_gather(rows, np.uint32).max(axis=0).tolist()
    return {chunk: crc for chunk, (is_read, crc) in zip(chunks, gathered, strict=True) if is_read}
