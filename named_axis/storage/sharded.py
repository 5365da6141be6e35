"""Save a pytree that is sharded over devices and processes, and load it by name."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

import jax

from named_axis.checks.arguments import as_flag
from named_axis.storage import sharded_arrays, sharded_checksums, sharded_folder
from named_axis.storage.checkpoint_format import describe_all, encode_entry, require_values
from named_axis.storage.files import PathLike, expanded
from named_axis.storage.matching import match
from named_axis.storage.processes import all_gather, in_first_process, require_same_leaves
from named_axis.storage.sharded_arrays import Request
from named_axis.trees.leaves import flatten_named

Tree = TypeVar("Tree")


def save_sharded(folder: PathLike, tree: Any) -> None:
    """Write a pytree, with its axis names, to a folder. Each process writes its own shards.

    Call it in every process. If the save fails or is killed, the previous one stays whole.

    Args:
        folder: A folder that every process sees. It is made if need be. A checkpoint in it is
            replaced, and anything else is left as it is.
        tree: What ``save`` takes. Leaves that are not split across processes, such as Python
            numbers, must be equal in all of them.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("data",))
        >>> state = na.shard({"x": na.ones({"batch": 8}), "step": 7}, mesh, {"batch": "data"})
        >>> na.save_sharded("run", state)
        >>> na.load_sharded("run", like=state)["step"]
        7
    """
    root = _as_folder("save_sharded", folder)
    sharded_arrays.require_writable(root)
    leaves, _ = flatten_named(tree)
    entries = []
    for leaf, entry in zip(leaves, describe_all("save_sharded", leaves), strict=True):
        require_values("save_sharded", entry.keys[0], leaf.value)
        entries.append(encode_entry(entry, leaf.value))
    require_same_leaves("save_sharded", entries, [leaf.value for leaf in leaves])
    try:
        number = in_first_process(lambda: sharded_folder.begin(root))
        save = sharded_folder.save_path(root, number)
        if not all_gather(save.is_dir()).all():
            raise OSError("not every process sees it. Name a folder on a shared file system.")
        sharded_arrays.write(save / sharded_folder.ARRAYS, entries, leaves)
        stored = {i for i, entry in enumerate(entries) if sharded_arrays.has_data(entry)}
        checksums = sharded_checksums.of_save(save / sharded_folder.ARRAYS, stored)
        in_first_process(lambda: sharded_folder.commit(save, entries, checksums))
    except OSError as error:
        if jax.process_index() == 0 and root.is_dir():
            sharded_folder.prune(root)
        message = f"save_sharded could not write {os.fspath(folder)!r}: {error}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error


def load_sharded(folder: PathLike, like: Tree, *, strict: bool = True) -> Tree:
    """Read a folder that ``save_sharded`` wrote, aligning each array by name with ``like``.

    Call it in every process. Each reads the shards that its devices need, whatever the mesh and the
    number of processes that saved them. ``like`` may come from ``eval_shape`` and ``na.shard``.
    With ``strict=False``, leaves that it lacks are not read. The options are those of ``load``.
    """
    root = _as_folder("load_sharded", folder)
    strict = as_flag("load_sharded", "strict", strict)
    name = os.fspath(folder)
    cannot = f"load_sharded cannot read {name!r}"
    save, saved, checksums = sharded_folder.read_index(root, cannot)
    leaves, rebuild = flatten_named(like)
    wanted = describe_all("load_sharded", leaves)
    found = match("load_sharded", name, saved, wanted, leaves, strict, source="folder")
    positions = {entry.keys[0]: position for position, entry in enumerate(saved)}
    requests = {
        i: Request(positions[entry.keys[0]], entry, wanted[i], leaves[i].value)
        for i, entry in enumerate(found)
        if entry is not None
    }
    keys = {request.position: request.saved.keys[0] for request in requests.values()}
    sharded_checksums.verify(save / sharded_folder.ARRAYS, checksums, keys, cannot)
    restored = sharded_arrays.read(save / sharded_folder.ARRAYS, requests, cannot)
    values = [restored.get(i, leaf.value) for i, leaf in enumerate(leaves)]
    loaded: Tree = rebuild(values)
    return loaded


def _as_folder(op: str, folder: PathLike) -> Path:
    """The absolute path, which Orbax requires."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(
            f"{op} needs a path as its first argument, but got {type(folder).__name__}."
        )
    name = os.fspath(folder)
    if not name or "://" in name:
        raise ValueError(f"{op} needs a folder on a mounted file system, but got {name!r}.")
    root = expanded(name).resolve()
    sharded_arrays.require_addressable(op, root)
    return root
