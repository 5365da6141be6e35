"""Coordinate the processes that save or load a sharded checkpoint."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from named_axis.storage.checkpoint_format import Entry
from named_axis.storage.host_arrays import bytes_of

_FAILED = -1


def all_gather(value: Any, dtype: type = np.int32) -> NDArray[Any]:
    """Stack every process's value along a new first axis. This is also a barrier."""
    with jax.set_mesh(None):
        return np.asarray(multihost_utils.process_allgather(np.asarray(value, dtype)))


def in_first_process(action: Callable[[], int | None]) -> int:
    """Run ``action`` in process 0. Every process waits, and shares its result or its failure."""
    result = 0
    if jax.process_index() == 0:
        try:
            result = action() or 0
        except OSError:
            all_gather(_FAILED)
            raise
    result = int(all_gather(result)[0])
    if result == _FAILED:
        raise OSError("process 0 failed, and its error says why.")
    return result


def require_same_leaves(op: str, entries: list[Entry], values: list[Any]) -> None:
    """Raise in every process unless all have the same tree, and the same unsharded values."""
    if jax.process_count() == 1:
        return
    counts = all_gather(len(entries))
    if (counts != counts[0]).any():
        raise ValueError(
            f"{op} needs the same tree in every process, but they have {counts.tolist()} leaves."
        )
    if not entries:
        return
    checksums = all_gather(list(map(_checksums, entries, values)), np.uint32)
    for process, position, _ in np.argwhere(checksums != checksums[0]):
        raise ValueError(
            f"{op} got different leaves at {entries[position].keys[0]} in processes 0 and "
            f"{process}, and can store only one. Make them equal, or make them the shards of one "
            "array with jax.make_array_from_process_local_data."
        )


def _checksums(entry: Entry, value: Any) -> tuple[int, int]:
    """Of a leaf's entry, and of its array if each process has the whole of it."""
    of_entry = zlib.crc32(json.dumps(asdict(entry)).encode())
    if entry.kind == "python":
        return of_entry, 0
    if entry.kind == "key":
        with jax.set_mesh(None):
            value = jax.random.key_data(value)
    is_whole = entry.kind == "numpy" or value.is_fully_addressable or value.is_fully_replicated
    return of_entry, zlib.crc32(bytes_of(np.asarray(value))) if is_whole else 0
