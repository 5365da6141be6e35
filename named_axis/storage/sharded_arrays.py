"""The arrays of a sharded checkpoint, which Orbax stores under their positions in the index."""

from __future__ import annotations

import glob
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from named_axis.sharding.placement import sharding_of
from named_axis.storage.checkpoint_format import Entry
from named_axis.storage.host_arrays import plain_array
from named_axis.storage.matching import axis_order
from named_axis.storage.restoring import restore
from named_axis.trees.leaves import NamedLeaf

# Orbax lacks these dtypes, so they are stored in ones that hold all of their values.
_WIDER = {"uint2": "uint8", "uint4": "uint8", "float8_e4m3": "float16"}
# Read as a separator, as a URL's scheme and as a lock file; and bytes that are not UTF-8.
_MISREAD = re.compile(r"\\|gs:/|\.__lock/|[\ud800-\udfff]")


class Request(NamedTuple):
    """A saved leaf, and the leaf of ``like`` that it is for."""

    position: int
    saved: Entry
    target: Entry
    like: Any


def _orbax() -> Any:
    import orbax.checkpoint  # noqa: PLC0415 (It takes seconds, which only its users should pay.)

    return orbax.checkpoint


def has_data(entry: Entry) -> bool:
    """Whether Orbax holds an array for this entry. It refuses empty ones."""
    return entry.kind != "python" and math.prod(entry.shape) > 0


def _stored_type(entry: Entry) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype of an entry's array. Random keys are their data, along one more axis."""
    if entry.kind != "key":
        return entry.shape, np.dtype(_WIDER.get(entry.dtype, entry.dtype))
    data = jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0, impl=entry.value)))
    return (*entry.shape, *data.shape), data.dtype


def require_addressable(op: str, folder: Path) -> None:
    """Refuse a path that Orbax or TensorStore would take for another, or cannot spell."""
    if found := _MISREAD.search(f"{folder.as_posix()}/"):
        raise ValueError(
            f"{op} cannot use {str(folder)!r}: Orbax does not find arrays in a path that has "
            f"{found[0]!r}. Give the folder another name."
        )


# Writing.


def require_writable(folder: Path) -> None:
    """Refuse a path in which Orbax would report success, and leave no arrays."""
    # It finds the files of each process by a glob pattern, in which it does not escape the path.
    if glob.escape(str(folder)) != str(folder):
        raise ValueError(
            f"save_sharded cannot write {str(folder)!r}: Orbax loses arrays in a path that has "
            "'[', '*' or '?'. Name another folder."
        )


def write(path: Path, entries: list[Entry], leaves: list[NamedLeaf]) -> None:
    """Write this process's shards, and wait for the other processes. A failure is an OSError."""
    ocp = _orbax()
    with jax.set_mesh(None):  # The arrays need not be on the caller's mesh.
        arrays = {
            str(position): _as_stored(entry, leaf.value)
            for position, (entry, leaf) in enumerate(zip(entries, leaves, strict=True))
            if has_data(entry)
        }
        if not arrays:
            return
        try:
            with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
                checkpointer.save(path, args=ocp.args.PyTreeSave(arrays))
        except ValueError as error:  # TensorStore's type for every failure, a full disk included.
            raise OSError(str(error)) from error


def _as_stored(entry: Entry, value: Any) -> Any:
    if entry.kind == "key":
        value = jax.random.key_data(value)
    if entry.kind == "numpy":
        value = plain_array("save_sharded", entry.keys[0], value)
    if entry.dtype in _WIDER:
        value = value.astype(_WIDER[entry.dtype])
    if entry.kind == "numpy":
        return value
    # With several processes, Orbax accepts a process-local array only as a NumPy array.
    return np.asarray(value) if jax.process_count() > 1 and value.is_fully_addressable else value


# Reading.


def read(path: Path, requests: dict[int, Request], cannot: str) -> dict[int, Any]:
    """The value for each request. Errors begin with ``cannot``."""
    values = {}
    for batch in _batches(requests):
        arrays = _read_arrays(path, list(batch.values()), cannot)
        for i, request in batch.items():
            values[i] = _as_requested(request, arrays.pop(str(request.position), None))
    return values


def _batches(requests: dict[int, Request]) -> list[dict[int, Request]]:
    """Split the requests so that no batch reads an array twice, as untying a variable would."""
    batches: dict[int, dict[int, Request]] = {}
    uses: Counter[int] = Counter()
    for i, request in requests.items():
        batches.setdefault(uses[request.position], {})[i] = request
        uses[request.position] += 1
    return list(batches.values())


def _read_arrays(path: Path, requests: list[Request], cannot: str) -> dict[str, Any]:
    ocp = _orbax()
    stored = {str(request.position): request for request in requests if has_data(request.saved)}
    if not stored:
        return {}
    options = {name: _restore_args(request) for name, request in stored.items()}
    args = ocp.args.PyTreeRestore(dict.fromkeys(stored, 0), options, partial_restore=True)
    try:
        with jax.set_mesh(None), ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
            arrays: dict[str, Any] = checkpointer.restore(path, args=args)
        for name, request in stored.items():
            if (arrays[name].shape, arrays[name].dtype) != _stored_type(request.saved):
                raise ValueError(f"{request.saved.keys[0]} is not what the index describes")
    except (MemoryError, PermissionError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:  # Orbax raises many types, a bare Exception among them.
        raise ValueError(
            f"{cannot}: its arrays are damaged ({error}). Use another copy."
        ) from error
    return arrays


def _mesh_sharding(request: Request) -> NamedSharding | None:
    """The sharding to read an array with, or None to read it unsharded."""
    sharding = sharding_of(request.like)
    in_shards = request.saved.shape and has_data(request.saved)
    return sharding if in_shards and isinstance(sharding, NamedSharding) else None


def _restore_args(request: Request) -> Any:
    """Orbax arguments that shard each stored axis as ``like`` shards the axis of that name."""
    ocp = _orbax()
    sharding = _mesh_sharding(request)
    if sharding is None:
        return ocp.RestoreArgs(restore_type=np.ndarray)
    order = axis_order(request.saved, request.target) or []
    splits = dict(zip(order, sharding.spec, strict=False))
    spec = PartitionSpec(*(splits.get(axis) for axis in range(len(order))))
    return ocp.ArrayRestoreArgs(sharding=sharding.update(spec=spec))


def _as_requested(request: Request, array: Any) -> Any:
    _, saved, target, like = request
    if saved.kind == "python":
        return saved.value
    if array is None:
        array = np.zeros(*_stored_type(saved))
    sharding = _mesh_sharding(request)
    with jax.set_mesh(None):
        if saved.dtype in _WIDER:
            array = array.astype(saved.dtype)
        if sharding is not None:
            return _aligned(array, saved, target, sharding)
    return restore(array, saved, target, like)


def _aligned(array: jax.Array, saved: Entry, target: Entry, sharding: NamedSharding) -> Any:
    """Transpose to the target's axis order. No data moves between devices."""
    order = tuple(axis_order(saved, target) or ())
    key_impl = saved.value if saved.kind == "key" else None
    if key_impl is None and order == tuple(sorted(order)):
        return jax.device_put(array, sharding)  # Its spec may be spelt another way.
    transpose = jax.jit(_transposed, static_argnums=(1, 2), out_shardings=sharding)
    return transpose(array, order, key_impl)


def _transposed(array: jax.Array, order: tuple[int, ...], key_impl: str | None) -> jax.Array:
    if key_impl is not None:
        array = jax.random.wrap_key_data(array, impl=key_impl)
    return array.transpose(order)
