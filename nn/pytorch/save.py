"""Exporting weights to NumPy or to a safetensors file, under a PyTorch checkpoint's keys."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from named_axis.storage.files import PathLike, as_file_name
from named_axis.storage.safetensors_io import write_safetensors

from ..layers.dense import Embedding
from ..pytorch.keys import COUNTER, Slot, slot_key, slots_of
from ..pytorch.origins import origin_of
from ..pytorch.pickles import PICKLES
from ..pytorch.renaming import Rename, Renamer, original_keys
from ..pytorch.rules import (
    Fuse,
    Globs,
    as_globs,
    as_stacks,
    fused_parts,
    matches,
    unused_transposes,
)
from ..pytorch.sources import Source, open_source
from ..pytorch.states import as_module, with_state

_OP = "save_torch_state_dict"


class _Target(NamedTuple):
    """Where one of the model's keys, or one part of a fused key, goes in the file."""

    key: str
    unwrapped: str
    """That key without the prefixes of wrappers."""
    stored_shape: tuple[int, ...] | None = None
    """The shape in ``like``, if that is given."""
    transposed: bool = False

    @property
    def spellings(self) -> tuple[str, str]:
        return self.key, self.unwrapped

    @property
    def shape(self) -> tuple[int, ...] | None:
        """That shape, in the model's order."""
        if self.stored_shape and self.transposed and len(self.stored_shape) == 2:
            return self.stored_shape[::-1]
        return self.stored_shape


class _Plan(NamedTuple):
    """Where each of the model's keys goes."""

    slots: dict[str, Slot]
    targets: dict[str, list[_Target]]
    left_out: Collection[str]
    """The keys that ``like`` notes as tied."""


def torch_state_dict(
    model: nnx.Module | nnx.State[Any, Any],
    state: nnx.State[Any, Any] | None = None,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    transpose: str | Iterable[str] = (),
    fuse: Mapping[str, Sequence[str]] | None = None,
    ignore: str | Iterable[str] = (),
    stacks: str | Iterable[str] | None = None,
    like: Mapping[str, Any] | PathLike | None = None,
    entry: str | None = None,
) -> dict[str, NDArray[Any]]:
    """Copy a model's weights, or its gradients, out to NumPy with PyTorch's keys and flat shapes.

    A tied weight is there under each of its keys. The options are those that loaded a checkpoint,
    and are undone as by ``save_torch_state_dict``.

    Args:
        model: A module, or an ``nnx.State``. A State alone has its stored axis orders, and is
            refused where its keys depend on the model, as for an ``nnx.Sequential`` or a stack.
        state: An ``nnx.State`` of ``model``, such as ``nnx.grad`` returns. The result has its
            values, and only the keys of its variables.
        rename: From the result's keys to the model's.
        transpose: Globs for the matrices to return as ``(in, out)``.
        fuse: The weights to return in parts.
        ignore: Globs for the keys to leave out.
        stacks: Globs for the keys of the modules that ``nnx.vmap`` made, whose layers get the keys
            of a ``ModuleList``. ``""`` is the whole model. By default they are guessed.
        like: A checkpoint whose keys and shapes to return.
        entry: Which state dict of ``like``, if it has several.

    Example:
        >>> layer = nn.Linear({"embed": 64}, {"head": 4, "dim": 8}, rngs=nnx.Rngs(0))
        >>> {key: value.shape for key, value in nn.torch_state_dict(layer).items()}
        {'bias': (32,), 'weight': (32, 64)}
        >>> grads = nnx.grad(lambda layer: layer(na.ones({"embed": 64})).sum().scalar())(layer)
        >>> nn.torch_state_dict(layer, grads, rename={"fc.": ""})["fc.bias"][:3].tolist()
        [1.0, 1.0, 1.0]
    """
    op = "torch_state_dict"
    module = as_module(op, model) if isinstance(model, nnx.State) else model
    plan = _plan(op, module, state, rename, transpose, fuse, ignore, stacks, like, entry)
    return {
        name: array.copy()
        for key, places in plan.targets.items()
        for name, array in _arrays(op, key, plan.slots[key], places).items()
    }


def save_torch_state_dict(
    path: PathLike,
    model: nnx.Module | nnx.State[Any, Any],
    state: nnx.State[Any, Any] | None = None,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    transpose: str | Iterable[str] = (),
    fuse: Mapping[str, Sequence[str]] | None = None,
    ignore: str | Iterable[str] = (),
    stacks: str | Iterable[str] | None = None,
    like: Mapping[str, Any] | PathLike | None = None,
    entry: str | None = None,
) -> None:
    """Write a safetensors file for PyTorch, undoing the options that loaded a checkpoint.

    Values keep the model's dtypes. A tied weight is written once, as ``transformers`` does. If the
    save fails or is killed, a previous file at ``path`` stays whole.

    Args:
        path: The file to write, in a folder that exists. ``transformers`` reads
            ``model.safetensors``.
        model: The module to save. Merge any ``nn.LoRA`` in it first. Or an ``nnx.State``, as for
            ``torch_state_dict``.
        state: An ``nnx.State`` of ``model``, such as its gradients, to write in its place.
        rename: As for ``load_torch_state_dict``: from the file's keys to the model's. If this very
            model was loaded with the same options, it gets that checkpoint's keys. Otherwise a
            rename that cannot be undone for certain is an error, and needs ``like``.
        transpose: Globs for the matrices to store as ``(in, out)``. They are matched against both
            the file's keys and the model's.
        fuse: As for ``load_torch_state_dict``. A weight is cut as in the checkpoint, or else
            along a first axis that has one position for each part.
        ignore: Globs, matched likewise, for the keys to leave out.
        stacks: As for ``load_torch_state_dict``.
        like: A checkpoint, of any kind that can be loaded, whose keys and shapes to write. Its
            values are not used, and its keys that the model lacks are left out.
        entry: Which state dict of ``like``, if it has several.

    Example:
        >>> from safetensors.numpy import load_file
        >>> layer = nn.Linear({"in": 2}, {"out": 3}, bias=False, rngs=nnx.Rngs(0))
        >>> options = dict(rename={"fc.": ""}, transpose="*.weight")
        >>> nn.save_torch_state_dict("model.safetensors", layer, **options)
        >>> {key: value.shape for key, value in load_file("model.safetensors").items()}
        {'fc.weight': (2, 3)}
    """
    name = as_file_name(_OP, path)
    if name.endswith(PICKLES):
        raise ValueError(f"{_OP} writes no pickle, as {name!r} suggests. End it in .safetensors.")
    module = as_module(_OP, model) if isinstance(model, nnx.State) else model
    options = rename, transpose, fuse, ignore, stacks, like, entry
    plan = _plan(_OP, module, state, *options, needs_merging=module is model and state is None)
    aliases = _aliases(module, plan.slots, plan.targets, plan.left_out)
    if like is not None:
        aliases = {key: kept for key, kept in aliases.items() if key in plan.left_out}
    arrays = {}
    for key, places in plan.targets.items():
        if places[0].key not in aliases:
            arrays.update(_arrays(_OP, key, plan.slots[key], places))
    write_safetensors(_OP, name, arrays, {**aliases, "format": "pt"})


def _plan(
    op: str,
    model: nnx.Module,
    state: nnx.State[Any, Any] | None,
    rename: Rename | None,
    transpose: Globs,
    fuse: Fuse | None,
    ignore: Globs,
    stacks: Globs | None,
    like: Mapping[str, Any] | PathLike | None,
    entry: str | None,
    *,
    needs_merging: bool = False,
) -> _Plan:
    slots = slots_of(op, model, as_stacks(op, stacks))
    transposes = as_globs(op, "transpose", transpose)
    ignored = as_globs(op, "ignore", ignore)
    template = like
    if like is None and (rename or fuse):
        template = origin_of(model, slots, (rename, transposes, fuse))
    with open_source(
        op, {} if template is None else template, None if like is None else entry
    ) as theirs:
        olds = [*theirs.values, *theirs.aliases]
        renamer = Renamer(op, rename, olds, slots)
        entries = _targets_in(op, theirs, slots, renamer, ignored)
    if stacks is None and entries.keys() - slots.keys():  # The whole model may be a stack.
        stacked = slots_of(op, model, [""])
        if len(entries.keys() & stacked) > len(entries.keys() & slots):
            slots = stacked
    fused = fused_parts(op, fuse, slots)
    keys = [part for key in slots for part in fused.get(key, [key])]
    if state is not None:
        slots = with_state(op, model, slots, state)
    parts_of = {key: [key] if key in entries else fused.get(key, [key]) for key in slots}
    parts_of = {key: parts for key, parts in parts_of.items() if not matches(ignored, key)}
    wanted = [part for parts in parts_of.values() for part in parts if not matches(ignored, part)]
    if template is None:
        originals = original_keys(op, rename, wanted, keys)
        found = {key: _Target(old, old) for key, old in originals.items()}
    else:
        found = {key: entries[key] for key in wanted if key in entries}
    if needs_merging:
        _require_merged(slots, found, has_like=like is not None)

    targets = {}
    for key, parts in parts_of.items():
        kept = [
            part for part in parts if part in found and not matches(ignored, *found[part].spellings)
        ]
        if kept == parts:
            targets[key] = [
                found[part]._replace(
                    transposed=matches(transposes, *found[part].spellings, part, key)
                )
                for part in parts
            ]
        elif kept:
            absent = [part for part in parts if part not in kept]
            raise ValueError(f"{op} cannot cut {key} up: {absent} are ignored, or not in like.")

    placed = {slots[key].identity for key, parts in parts_of.items() if parts[0] in found}
    problems = [
        f"{key}: in the model, but no key of like is renamed to it."
        for key, parts in parts_of.items()
        if slots[key].identity not in placed and parts[0] in wanted and not key.endswith(COUNTER)
    ]
    targeted = [old for target in (found | entries).values() for old in target.spellings]
    problems += unused_transposes(transposes, [*fused, *keys, *entries, *targeted])
    if like is not None:
        problems += renamer.unused(olds, plain_too=bool(problems))
    if problems:
        raise ValueError(f"{op} wrote nothing:" + "".join(f"\n  {each}" for each in problems))

    return _Plan(slots, targets, theirs.aliases)


def _targets_in(
    op: str, like: Source, slots: dict[str, Slot], rename: Renamer, ignored: list[str]
) -> dict[str, _Target]:
    """The entries of a checkpoint, under the keys that a load would give them."""
    found: dict[str, _Target] = {}
    olds = [*like.values, *like.aliases]
    for old in sorted(olds, key=lambda old: matches(ignored, old, rename.unwrapped(old))):
        if (renamed := rename(old)) is None:
            continue
        key = slot_key(renamed, slots)
        if key not in found:
            shape = np.shape(like.values[like.aliases.get(old, old)])
            found[key] = _Target(old, rename.unwrapped(old), tuple(shape))
        elif not matches(ignored, old, rename.unwrapped(old), key):
            raise ValueError(f"{op} renames both {found[key].key} and {old} of like to {key}.")
    return found


def _require_merged(slots: dict[str, Slot], found: dict[str, _Target], *, has_like: bool) -> None:
    """Refuse an adapter, unless ``like`` has it, or a rename gives it another library's keys."""
    for key, slot in slots.items():
        if not isinstance(slot.variable, nnx.LoRAParam) or not key.endswith("lora_a"):
            continue
        if key not in found or (found[key].key.endswith("lora_a") and not has_like):
            raise ValueError(
                f"{_OP} found the adapter {key}, whose layer PyTorch would not load. Replace each "
                "nn.LoRA with its .merged() first. To keep adapters apart, use na.save."
            )


def _aliases(
    model: nnx.Module,
    slots: dict[str, Slot],
    targets: dict[str, list[_Target]],
    left_out: Collection[str],
) -> dict[str, str]:
    """Each tied key to leave out, with the one to keep, as ``safetensors.torch`` notes them.

    ``transformers`` keeps the key of the embedding, and ties the output layer to it. The keys
    ``left_out`` are the first to go.
    """
    tables = {
        ".".join(map(str, (*path, "weight")))
        for path, module in nnx.iter_modules(model)
        if isinstance(module, Embedding)
    }
    kept: dict[object, list[_Target]] = {}
    aliases = {}
    for key in sorted(
        targets, key=lambda key: (targets[key][0].key in left_out, key not in tables)
    ):
        transposed = tuple(target.transposed for target in targets[key])
        slot = slots[key]
        firsts = kept.setdefault(
            (slot.identity, slot.axes, slot.torch_shape, transposed), targets[key]
        )
        for target, first in zip(targets[key], firsts, strict=True):
            if target.key != first.key:
                aliases[target.key] = first.key
    return aliases


def _arrays(op: str, key: str, slot: Slot, targets: list[_Target]) -> dict[str, NDArray[Any]]:
    """One weight as the file holds it. Only what is transposed is copied."""
    shapes = [target.shape for target in targets if target.shape is not None]
    shapes = shapes or _equal_parts(op, key, slot, len(targets))
    if problem := slot.shape_mismatch(shapes):
        raise ValueError(f"{op} cannot write {key}: the file would have {problem}")
    ends = list(accumulate(map(math.prod, shapes)))
    pieces = np.split(slot.read(op, key).reshape(-1), ends[:-1])
    arrays = {}
    for target, shape, piece in zip(targets, shapes, pieces, strict=True):
        array = piece.reshape(shape)
        if target.transposed and array.ndim == 2:
            array = array.T
        arrays[target.key] = np.asarray(array, order="C")  # safetensors reads the bare memory.
    return arrays


def _equal_parts(op: str, key: str, slot: Slot, count: int) -> list[tuple[int, ...]]:
    shape = slot.torch_shape
    if count == 1:
        return [shape]
    first = next((extent for extent in slot.shape if extent > 1), 1)
    if first != count or not shape or shape[0] % count:
        raise ValueError(
            f"{op} cannot tell where to cut {key}, of the shape {slot}, into {count} parts. Pass "
            "like=, a checkpoint that has their shapes."
        )
    return [(shape[0] // count, *shape[1:])] * count
