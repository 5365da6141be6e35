"""Saving a pytree to one safetensors file, and loading it back by name."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any, NamedTuple, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from numpy.typing import NDArray

from named_axis.axes import minus
from named_axis.checks import as_flag
from named_axis.errors import AxisError, did_you_mean
from named_axis.sharding.placement import moved, placed, sharding_of
from named_axis.storage.checkpoint_format import (
    Entry,
    Step,
    as_metadata,
    describe,
    dict_key,
    encode,
    read_array,
    read_index,
)
from named_axis.storage.files import PathLike, open_safetensors, write_safetensors
from named_axis.tensor import Tensor
from named_axis.trees.leaves import NamedLeaf, flatten_named

Tree = TypeVar("Tree")


def save(path: PathLike, tree: Any) -> None:
    """Write a pytree, with its axis names, to one safetensors file.

    If the save fails or is killed, a previous file at ``path`` stays whole.

    Args:
        path: The file to write, in a folder that exists.
        tree: Any pytree of Tensors, arrays, random keys, numbers, strings and None. Flax modules
            and optimizers are such trees.

    Returns:
        None, once the file is on the disk.

    Example:
        >>> na.save("state.safetensors", {"w": na.ones({"in": 2, "out": 3}), "step": 7})
        >>> na.load("state.safetensors")["w"].shape
        Shape(in=2, out=3)
    """
    name = _as_file_name("save", path)
    leaves, _ = flatten_named(tree)
    entries = []
    arrays = {}
    for leaf, described in zip(leaves, _describe_all("save", leaves), strict=True):
        _require_at_hand(described.keys[0], leaf.value)
        entry, array = encode(described, leaf.value)
        entries.append(entry)
        if array is not None:
            arrays[entry.keys[0]] = array
    write_safetensors("save", name, arrays, as_metadata(entries))


@overload
def load(path: PathLike, like: None = None, strict: bool = True) -> Any: ...
@overload
def load(path: PathLike, like: Tree, strict: bool = True) -> Tree: ...
def load(path: PathLike, like: Any = None, strict: bool = True) -> Any:
    """Read a file that ``save`` wrote, aligning each array by name with its place in ``like``.

    Args:
        path: The file to read.
        like: A tree with the structure, axis order and sharding that the result should have. It
            is left as it is, and may come from ``eval_shape``.
        strict: If false, leaves that the file lacks keep their values, and leaves that ``like``
            lacks are ignored. Names, extents and dtypes must match either way.

    Returns:
        A new tree with the structure of ``like``. Without ``like``, nested dicts and lists.

    Example:
        >>> na.save("w.safetensors", Tensor([[1, 2], [3, 4]], ("in", "out")))
        >>> na.load("w.safetensors", like=na.zeros({"out": 2, "in": 2}, dtype=int)).to_list()
        [[1, 3], [2, 4]]
    """
    name = _as_file_name("load", path)
    strict = as_flag("load", "strict", strict)
    with open_safetensors("load", path) as reader:
        saved = read_index(reader, name)
        if like is None:
            return _load_plain(reader, name, saved)
        leaves, rebuild = flatten_named(like)
        wanted = _describe_all("load", leaves)
        found = _match(name, saved, wanted, leaves, strict)
        values = [
            leaf.value if entry is None else _restore(reader, entry, target, leaf.value)
            for entry, target, leaf in zip(found, wanted, leaves, strict=True)
        ]
    return rebuild(values)


def _as_file_name(op: str, path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{op} needs a path as its first argument, but got {type(path).__name__}.")
    return os.fspath(path)


def _describe_all(op: str, leaves: list[NamedLeaf]) -> list[Entry]:
    entries = [describe(op, leaf) for leaf in leaves]
    for key, count in Counter(key for entry in entries for key in entry.keys).items():
        if count > 1:
            raise ValueError(f"{op} got {count} leaves at {key}. Give them keys that print apart.")
    return entries


def _require_at_hand(key: str, value: Any) -> None:
    if isinstance(value, jax.ShapeDtypeStruct):
        raise TypeError(f"save got a shape without values at {key}, as from eval_shape.")
    if not isinstance(value, jax.Array):
        return
    if value.is_deleted():
        raise ValueError(f"save got a deleted array at {key}. Save it before it is donated.")
    if not (value.is_fully_addressable or value.is_fully_replicated):
        raise ValueError(
            f"save got an array at {key} that is split across processes. Save it with Orbax, or "
            "replicate it first with na.shard(tree, mesh, {})."
        )


# Matching the file with ``like``.


class _Mismatch(NamedTuple):
    key: str
    text: str
    of_axes: bool = False


def _match(
    name: str, saved: list[Entry], wanted: list[Entry], leaves: list[NamedLeaf], strict: bool
) -> list[Entry | None]:
    """The saved entry for each wanted one, or None to keep its value; or one error for all."""
    by_key = {key: entry for entry in saved for key in entry.keys}
    wanted_keys = {key for entry in wanted for key in entry.keys}
    unexpected = [
        entry.keys[0]
        for entry in saved
        if wanted_keys.isdisjoint(entry.keys) and not _is_none(entry)
    ]
    found: list[Entry | None] = []
    mismatches = []
    for target, leaf in zip(wanted, leaves, strict=True):
        key = target.keys[0]
        sources = [by_key[each] for each in target.keys if each in by_key]
        found.append(sources[0] if sources else None)
        if any(source is not sources[0] for source in sources):
            tied = ", ".join(target.keys[1:])
            mismatches.append(_Mismatch(key, f"tied to {tied} in like, but not in the file."))
        elif sources:
            mismatches += _compare(key, sources[0], target, leaf.value)
        elif strict and not _is_none(target):
            mismatches.append(_Mismatch(key, "missing from the file."))
        elif isinstance(leaf.value, jax.ShapeDtypeStruct):
            mismatches.append(_Mismatch(key, "missing from the file, and like has no value."))
    if strict:
        mismatches += [_Mismatch(key, "in the file, but not in like.") for key in unexpected]
    elif unexpected and wanted and not any(found):
        text = f"like has no leaf in common with the file, which has {unexpected[0]}."
        mismatches.append(_Mismatch(wanted[0].keys[0], text))
    _refuse(f"load cannot fit {name!r} to like", mismatches)
    return found


def _refuse(heading: str, mismatches: list[_Mismatch]) -> None:
    if mismatches:
        error = AxisError if any(each.of_axes for each in mismatches) else ValueError
        raise error(heading + ":" + "".join(f"\n  {key}: {text}" for key, text, _ in mismatches))


def _is_none(entry: Entry) -> bool:
    return entry.kind == "python" and entry.value is None


def _is_number(entry: Entry) -> bool:
    if entry.kind == "python":
        return isinstance(entry.value, int | float | complex)
    return entry.kind != "key" and not entry.shape and entry.names is None


def _compare(key: str, saved: Entry, target: Entry, value: Any) -> list[_Mismatch]:
    both = f"the file has {_summary(saved)} and like has {_summary(target)}."
    if "python" in (saved.kind, target.kind):
        # jit and eval_shape turn a Python number into an array, so either may stand for the other.
        fits = saved.kind == target.kind or (_is_number(saved) and _is_number(target))
        return [] if fits else [_Mismatch(key, both)]
    if _axis_order(saved, target) is None:
        wanted = target.names or ()
        stored = saved.names or ()
        hint = did_you_mean(minus(wanted, stored), minus(stored, wanted))
        if saved.factored and wanted != stored and set(wanted) == set(stored):
            hint = " A factored moment cannot change its axis order: start a new optimizer."
        return [_Mismatch(key, both + hint, of_axes=True)]
    if saved.dtype != target.dtype:
        return [_Mismatch(key, f"{both} Load it in the saved dtype, then convert it.")]
    return [] if isinstance(value, np.ndarray | np.generic) else _narrowing(key, saved)


def _narrowing(key: str, entry: Entry) -> list[_Mismatch]:
    if entry.kind == "key" or jax.dtypes.canonicalize_dtype(entry.dtype) == entry.dtype:
        return []
    return [_Mismatch(key, f"it is {entry.dtype}, which needs jax_enable_x64.")]


def _summary(entry: Entry) -> str:
    if entry.kind == "python":
        return "None" if _is_none(entry) else f"a Python {entry.dtype}"
    if entry.names is None:
        return f"{entry.dtype} {entry.shape} without names"
    if entry.factored:
        return f"{entry.dtype} {entry.shape} factored from {entry.names}"
    unnamed = len(entry.shape) - len(entry.names)
    axes = [str(extent) for extent in entry.shape[:unnamed]]
    axes += [f"{name}={n}" for name, n in zip(entry.names, entry.shape[unnamed:], strict=True)]
    return f"{entry.dtype} ({', '.join(axes)})"


def _axis_order(saved: Entry, target: Entry) -> list[int] | None:
    """The transposition that takes the saved array to the target's axes, if there is one."""
    stored = saved.names or ()
    wanted = target.names or ()
    if set(stored) != set(wanted) or len(saved.shape) != len(target.shape):
        return None
    order = list(range(len(saved.shape)))
    if saved.factored or target.factored:
        # Adafactor keeps a placeholder of shape (1,) for a moment that it does not use.
        if stored != wanted and saved.shape != (1,):
            return None
    else:
        unnamed = len(order) - len(stored)
        order[unnamed:] = [unnamed + stored.index(name) for name in wanted]
    return order if tuple(saved.shape[axis] for axis in order) == target.shape else None


# Building values.


def _restore(reader: Any, saved: Entry, target: Entry, value: Any) -> Any:
    if "python" in (saved.kind, target.kind):
        return _as_saved(reader, saved)
    array = read_array(reader, saved)
    order = _axis_order(saved, target) or []
    # The data of random keys has one more axis, which stays last.
    array = array.transpose(*order, *range(len(order), array.ndim))
    if isinstance(value, np.ndarray | np.generic):
        return array if isinstance(value, np.ndarray) else array[()]
    return _on_device(array, saved, sharding_of(value))


def _on_device(array: NDArray[Any], entry: Entry, sharding: Sharding | None) -> Any:
    if entry.kind == "key":
        return moved(jax.random.wrap_key_data(jnp.asarray(array), impl=entry.value), sharding)
    if entry.kind == "weak" and (scalar := jnp.asarray(array.item())).dtype == array.dtype:
        return jax.device_put(scalar, sharding)
    return placed(array, sharding)


def _stays_on_host(entry: Entry) -> bool:
    return entry.kind == "python" or (entry.kind == "numpy" and entry.names is None)


def _as_saved(reader: Any, entry: Entry) -> Any:
    if entry.kind == "python":
        return entry.value
    array = read_array(reader, entry)
    if _stays_on_host(entry):
        return array
    value = _on_device(array, entry, None)
    return value if entry.names is None or entry.factored else Tensor._wrap(value, entry.names)


def _load_plain(reader: Any, name: str, saved: list[Entry]) -> Any:
    on_device = [entry for entry in saved if not _stays_on_host(entry)]
    narrowed = [each for entry in on_device for each in _narrowing(entry.keys[0], entry)]
    _refuse(f"load would lose bits of {name!r}", narrowed)
    items = []
    for entry in saved:
        value = _as_saved(reader, entry)
        items += [(path, value) for path in entry.paths]
    return _nest(items)


def _nest(items: list[tuple[list[Step], Any]]) -> Any:
    """Dicts and lists that have each value at its path."""
    if items and not items[0][0]:
        return items[0][1]
    groups: dict[Any, list[tuple[list[Step], Any]]] = {}
    for (step, *rest), value in items:
        groups.setdefault(dict_key(step), []).append((rest, value))
    children = {key: _nest(group) for key, group in groups.items()}
    if items and all(isinstance(path[0], list) for path, _ in items):
        return [children.get(position) for position in range(max(children) + 1)]
    return children
