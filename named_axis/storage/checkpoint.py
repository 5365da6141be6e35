"""Save a pytree to one safetensors file, and load it back by name."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, TypeVar, overload

import jax

from named_axis.checks.arguments import as_flag
from named_axis.storage.checkpoint_format import (
    Entry,
    Step,
    describe_all,
    dict_key,
    encode,
    read_array,
    require_values,
)
from named_axis.storage.checkpoint_index import as_metadata, read_index
from named_axis.storage.files import PathLike, as_file_name
from named_axis.storage.matching import match, narrowing, refuse
from named_axis.storage.restoring import on_device, restore, stays_on_host
from named_axis.storage.safetensors_io import (
    Contents,
    checksums,
    open_safetensors,
    write_safetensors,
)
from named_axis.tensor import Tensor
from named_axis.trees.leaves import flatten_named

Tree = TypeVar("Tree")


def save(path: PathLike, tree: Any) -> None:
    """Write a pytree, with its axis names, to one safetensors file.

    If the save fails or is killed, a previous file at ``path`` stays whole.

    Args:
        path: The file to write, in a folder that exists.
        tree: Any pytree of Tensors, arrays, random keys, numbers, strings and None. Flax modules
            and optimizers are such trees.

    Example:
        >>> na.save("state.safetensors", {"w": na.ones({"in": 2, "out": 3}), "step": 7})
        >>> na.load("state.safetensors")["w"].shape
        Shape(in=2, out=3)
    """
    name = as_file_name("save", path)
    leaves, _ = flatten_named(tree)
    entries = []
    arrays = {}
    for leaf, described in zip(leaves, describe_all("save", leaves), strict=True):
        _require_addressable(described.keys[0], leaf.value)
        entry, array = encode("save", described, leaf.value)
        entries.append(entry)
        if array is not None:
            arrays[entry.keys[0]] = array
    write_safetensors("save", name, arrays, as_metadata(entries) | checksums(arrays))


@overload
def load(path: PathLike, like: None = None, strict: bool = True) -> Any: ...
@overload
def load(path: PathLike, like: Tree, strict: bool = True) -> Tree: ...
def load(path: PathLike, like: Any = None, strict: bool = True) -> Any:
    """Read a file that ``save`` wrote, aligning each array by name with its place in ``like``.

    Args:
        path: The file to read.
        like: A tree with the structure, axis order and sharding that the result should have. It is
            left as it is, and may come from ``eval_shape``. Without it, the result is nested dicts
            and lists.
        strict: If false, leaves that the file lacks keep their values, and leaves that ``like``
            lacks are ignored. Names, extents and dtypes must match either way.

    Example:
        >>> na.save("w.safetensors", Tensor([[1, 2], [3, 4]], ("in", "out")))
        >>> na.load("w.safetensors", like=na.zeros({"out": 2, "in": 2}, dtype=int)).to_list()
        [[1, 3], [2, 4]]
    """
    name = as_file_name("load", path)
    strict = as_flag("load", "strict", strict)
    with open_safetensors("load", path) as file:
        saved = read_index("load", name, file)
        if like is None:
            return _load_plain(file, name, saved)
        leaves, rebuild = flatten_named(like)
        wanted = describe_all("load", leaves)
        found = match("load", name, saved, wanted, leaves, strict)
        values = [
            leaf.value if entry is None else _as_wanted(file, entry, target, leaf.value)
            for entry, target, leaf in zip(found, wanted, leaves, strict=True)
        ]
    return rebuild(values)


def _require_addressable(key: str, value: Any) -> None:
    require_values("save", key, value)
    if not isinstance(value, jax.Array):
        return
    if not (value.is_fully_addressable or value.is_fully_replicated):
        raise ValueError(
            f"save got an array at {key} that is split across processes. Use na.save_sharded, "
            "or replicate it first with na.shard(tree, mesh, {})."
        )


# Building values.


def _as_wanted(file: Contents, saved: Entry, target: Entry, value: Any) -> Any:
    if saved.kind == "python":
        return saved.value
    return restore(read_array(file, saved), saved, target, value)


def _as_saved(file: Contents, entry: Entry) -> Any:
    if entry.kind == "python":
        return entry.value
    array = read_array(file, entry)
    if stays_on_host(entry):
        return array
    value = on_device(array, entry, None)
    return value if entry.names is None or entry.factored else Tensor._wrap(value, entry.names)


def _load_plain(file: Contents, name: str, saved: list[Entry]) -> Any:
    placed = [entry for entry in saved if not stays_on_host(entry)]
    narrowed = [each for entry in placed for each in narrowing(entry.keys[0], entry)]
    refuse(f"load would lose bits of {name!r}", narrowed)
    items = []
    for entry in saved:
        value = _as_saved(file, entry)
        items += [(path, value) for path in entry.paths]
    return _nest(items)


def _nest(items: list[tuple[list[Step], Any]]) -> Any:
    """Build nested dicts and lists from values and their paths."""
    top: dict[Any, Any] = {}
    # Each dict, with its place, in an order that has parents before their children.
    branches: list[tuple[dict[Any, Any], Any]] = []
    keyed = set()  # The identities of the dicts that cannot be lists.
    for path, value in items:
        parent = top
        key: str | int | None = None
        for step in path:
            if key not in parent:
                parent[key] = {}
                branches.append((parent, key))
            parent = parent[key]
            key = dict_key(step)
            if not isinstance(step, list):
                keyed.add(id(parent))
        parent[key] = value
    for parent, key in reversed(branches):
        children = parent[key]
        if id(children) not in keyed:
            parent[key] = [children.get(position) for position in range(max(children) + 1)]
        elif len(set(map(type, children))) > 1:  # JAX sorts a dict's keys, and cannot sort these.
            parent[key] = OrderedDict(children)
    return top.get(None, {})
