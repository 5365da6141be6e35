"""Writing a model's weights to a safetensors file, under a PyTorch checkpoint's keys."""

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
from ..pytorch.renaming import Renamer, original_keys
from ..pytorch.rules import (
    as_globs,
    as_stacks,
    fused_parts,
    matches,
    unused_transposes,
)
from ..pytorch.sources import PICKLES, Source, open_source

_OP = "save_torch_state_dict"


class _Target(NamedTuple):
    """Where one of the model's keys, or one part of a fused key, goes in the file."""

    key: str
    stored_shape: tuple[int, ...] | None = None
    """The shape in ``like``, if that is given."""
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...] | None:
        """That shape, in the model's order."""
        if self.stored_shape and self.transposed and len(self.stored_shape) == 2:
            return self.stored_shape[::-1]
        return self.stored_shape


def save_torch_state_dict(
    path: PathLike,
    model: nnx.Module,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    transpose: str | Iterable[str] = (),
    fuse: Mapping[str, Sequence[str]] | None = None,
    ignore: str | Iterable[str] = (),
    stacks: str | Iterable[str] | None = None,
    like: Mapping[str, Any] | PathLike | None = None,
) -> None:
    """Write a safetensors file for PyTorch, undoing the options that loaded a checkpoint.

    Values keep the model's dtypes. A tied weight is written once, as ``transformers`` does. If the
    save fails or is killed, a previous file at ``path`` stays whole.

    Args:
        path: The file to write, in a folder that exists. ``transformers`` reads
            ``model.safetensors``.
        model: The module to save. Merge any ``nn.LoRA`` in it first.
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
            values are not read, and its keys that the model lacks are left out.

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
    slots = slots_of(_OP, model, as_stacks(_OP, stacks))
    transposes = as_globs(_OP, "transpose", transpose)
    ignored = as_globs(_OP, "ignore", ignore)
    template = like
    if like is None and (rename or fuse):
        template = origin_of(model, slots, (rename, transposes, fuse))
    with open_source(_OP, {} if template is None else template) as theirs:
        olds = [*theirs.values, *theirs.aliases]
        entries = _targets_in(theirs, slots, Renamer(_OP, rename, olds, slots), ignored)
    if stacks is None and entries.keys() - slots.keys():  # The whole model may be a stack.
        stacked = slots_of(_OP, model, [""])
        if len(entries.keys() & stacked) > len(entries.keys() & slots):
            slots = stacked
    fused = fused_parts(_OP, fuse, slots)
    parts_of = {key: [key] if key in entries else fused.get(key, [key]) for key in slots}
    parts_of = {key: parts for key, parts in parts_of.items() if not matches(ignored, key)}
    wanted = [part for parts in parts_of.values() for part in parts if not matches(ignored, part)]
    if template is None:
        keys = [part for key in slots for part in fused.get(key, [key])]
        originals = original_keys(_OP, rename, wanted, keys)
        found = {key: _Target(old) for key, old in originals.items()}
    else:
        found = {key: entries[key] for key in wanted if key in entries}
    _require_merged(slots, found, has_like=like is not None)

    targets = {}
    for key, parts in parts_of.items():
        kept = [part for part in parts if part in found and not matches(ignored, found[part].key)]
        if kept == parts:
            targets[key] = [
                found[part]._replace(transposed=matches(transposes, found[part].key, part, key))
                for part in parts
            ]
        elif kept:
            absent = [part for part in parts if part not in kept]
            raise ValueError(f"{_OP} cannot cut {key} up: {absent} are ignored, or not in like.")

    placed = {slots[key].identity for key, parts in parts_of.items() if parts[0] in found}
    problems = [
        f"{key}: in the model, but no key of like is renamed to it."
        for key, parts in parts_of.items()
        if slots[key].identity not in placed and parts[0] in wanted and not key.endswith(COUNTER)
    ]
    targeted = [target.key for target in (found | entries).values()]
    problems += unused_transposes(transposes, [*slots, *found, *entries, *targeted])
    if problems:
        raise ValueError(f"{_OP} wrote nothing:" + "".join(f"\n  {each}" for each in problems))

    aliases = _aliases(model, slots, targets, theirs.aliases)
    if like is not None:
        aliases = {key: kept for key, kept in aliases.items() if key in theirs.aliases}
    arrays = {}
    for key, places in targets.items():
        if places[0].key not in aliases:
            arrays.update(_arrays(key, slots[key], places))
    write_safetensors(_OP, name, arrays, {**aliases, "format": "pt"})


def _targets_in(
    like: Source, slots: dict[str, Slot], rename: Callable[[str], str | None], ignored: list[str]
) -> dict[str, _Target]:
    """The entries of a checkpoint, under the keys that a load would give them."""
    found: dict[str, _Target] = {}
    olds = [*like.values, *like.aliases]
    for old in sorted(olds, key=lambda old: matches(ignored, old)):
        if (renamed := rename(old)) is None:
            continue
        key = slot_key(renamed, slots)
        if key not in found:
            found[key] = _Target(old, tuple(np.shape(like.values[like.aliases.get(old, old)])))
        elif not matches(ignored, old, key):
            raise ValueError(f"{_OP} renames both {found[key].key} and {old} of like to {key}.")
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


def _arrays(key: str, slot: Slot, targets: list[_Target]) -> dict[str, NDArray[Any]]:
    """One weight as the file holds it. Only what is transposed is copied."""
    shapes = [target.shape for target in targets if target.shape is not None]
    shapes = shapes or _equal_parts(key, slot, len(targets))
    if problem := slot.shape_mismatch(shapes):
        raise ValueError(f"{_OP} cannot write {key}: the file would have {problem}")
    ends = list(accumulate(map(math.prod, shapes)))
    pieces = np.split(slot.read(_OP, key).reshape(-1), ends[:-1])
    arrays = {}
    for target, shape, piece in zip(targets, shapes, pieces, strict=True):
        array = piece.reshape(shape)
        if target.transposed and array.ndim == 2:
            array = array.T
        arrays[target.key] = np.asarray(array, order="C")  # safetensors reads the bare memory.
    return arrays


def _equal_parts(key: str, slot: Slot, count: int) -> list[tuple[int, ...]]:
    shape = slot.torch_shape
    if count == 1:
        return [shape]
    first = next((extent for extent in slot.shape if extent > 1), 1)
    if first != count or not shape or shape[0] % count:
        raise ValueError(
            f"{_OP} cannot tell where to cut {key}, of the shape {slot}, into {count} parts. Pass "
            "like=, a checkpoint that has their shapes."
        )
    return [(shape[0] // count, *shape[1:])] * count
