"""Filling a model from a PyTorch state dict."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from named_axis.checks.arguments import as_flag
from named_axis.core.errors import did_you_mean
from named_axis.sharding.placement import placed, sharding_of
from named_axis.storage.files import PathLike
from named_axis.storage.host_arrays import aligned_empty, may_overflow, overflows
from named_axis.storage.safetensors_io import StoredArray
from named_axis.tensor import Tensor
from named_axis.trees.leaves import step_of

from ..pytorch.keys import COUNTER, Slot, slot_key, slots_of
from ..pytorch.origins import remember
from ..pytorch.renaming import Rename, Renamer
from ..pytorch.rules import (
    Fuse,
    as_globs,
    as_stacks,
    fused_parts,
    matches,
    unused_transposes,
)
from ..pytorch.sources import Source, Weight, as_array, open_source

_OP = "load_torch_state_dict"
_MAX_LISTED_KEYS = 8

Parts = list[Weight]
"""What fills one slot: a weight, or several that are joined along their first dimension."""


class IncompatibleKeys(NamedTuple):
    """The keys that a load with ``strict=False`` skipped."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Rules(NamedTuple):
    """The options that translate the source's keys."""

    rename: Rename | None
    transpose: list[str]
    ignore: list[str]
    fuse: Fuse | None


class _KeyMapping(NamedTuple):
    """The source's values under the model's keys, the keys that the model lacks, and any faults."""

    weights: dict[str, Parts]
    unexpected: list[str]
    problems: list[str]
    parts_of: dict[str, list[str]]
    shapes: dict[str, tuple[int, ...]]
    """The shapes of the values in ``weights``, under the source's keys."""
    unused_renames: list[str]
    """Faults only if keys are left over on both sides, as they are after a misspelt rule."""


def load_torch_state_dict(
    model: nnx.Module,
    source: Mapping[str, Any] | PathLike,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    transpose: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    stacks: str | Iterable[str] | None = None,
    strict: bool = True,
    fuse: Mapping[str, Sequence[str]] | None = None,
    entry: str | None = None,
) -> IncompatibleKeys:
    """Fill ``model`` from a state dict, a file of weights or a folder of shards.

    Values take the dtype and the sharding of their variables. If anything does not fit, one error
    says what, and the model is left as it was.

    Args:
        model: The module to fill, in place. It may come from ``nnx.eval_shape``.
        source: A mapping of keys to PyTorch tensors or arrays, or the path of a safetensors file,
            of a file from ``torch.save``, of an index of shards, or of a folder with one of those.
            A file from ``torch.save`` needs PyTorch 2.10 or later, and is refused if it holds code.
        rename: A mapping that replaces whole parts of the source's keys, as in
            ``{"ln_1": "norm1", "h.*.attn": "layers.*.self_attn"}``, or a function from a key to
            the model's key, or to None to leave it out. A ``*`` matches any text, which goes to
            the ``*`` of the new name. The prefixes of ``DataParallel`` and ``torch.compile`` need
            no rule.
        transpose: Globs for the matrices that are stored as ``(in, out)``. They are matched against
            keys both before and after renaming.
        ignore: Globs, matched likewise, for the keys to leave out.
        stacks: Globs for the keys of the modules that ``nnx.vmap`` made, whose layers take the keys
            of a ``ModuleList``. ``""`` is the whole model. By default they are guessed.
        strict: If false, missing and unexpected keys are skipped.
        fuse: Weights that the source has in parts, as in ``{"in_proj_weight": ("query.weight",
            "key.weight", "value.weight")}``. All are endings of keys, after renaming. The parts are
            joined along their first dimension, after transposing.
        entry: Which state dict to take from a checkpoint that has several, such as ``"ema"``, or
            ``"nets.generator"`` for a nested one.

    Returns:
        The ``missing_keys`` and ``unexpected_keys`` that were skipped, as a named tuple.

    Example:
        >>> layer = nn.Linear({"in": 2}, {"out": 1}, bias=False, rngs=nnx.Rngs(0))
        >>> nn.load_torch_state_dict(layer, {"fc.weight": [[3.0, 4.0]]}, rename={"fc.": ""})
        IncompatibleKeys(missing_keys=[], unexpected_keys=[])
        >>> layer.weight.tensor.to_list()
        [[3.0, 4.0]]
    """
    slots = slots_of(_OP, model, as_stacks(_OP, stacks))
    strict = as_flag(_OP, "strict", strict)
    transposes = as_globs(_OP, "transpose", transpose)
    rules = _Rules(rename, transposes, as_globs(_OP, "ignore", ignore), fuse)
    with open_source(_OP, source, entry) as given:
        mapping = _map_keys(given, slots, rules)
        if stacks is None and mapping.unexpected:  # The whole model may be a stack.
            stacked_slots = slots_of(_OP, model, [""])
            stacked_mapping = _map_keys(given, stacked_slots, rules)
            if len(stacked_mapping.weights) > len(mapping.weights):
                slots, mapping = stacked_slots, stacked_mapping
        skipped = _fill(model, slots, mapping, rules.ignore, strict)
    filled = {slots[key].identity for key in mapping.weights}
    if all(slot.identity in filled or key.endswith(COUNTER) for key, slot in slots.items()):
        remember(model, slots, (rename, transposes, fuse), mapping.shapes)
    return skipped


def _fill(
    model: nnx.Module,
    slots: dict[str, Slot],
    mapping: _KeyMapping,
    ignored: list[str],
    strict: bool,
) -> IncompatibleKeys:
    """Check everything, and only then change the model."""
    weights, unexpected, problems, parts_of, _, unused_renames = mapping
    filled: dict[tuple[int, tuple[int, ...]], str] = {}
    for key, parts in weights.items():
        first = filled.setdefault(slots[key].identity, key)
        if problem := _mismatch(key, slots[key], parts):
            problems.append(f"{key}: {problem}")
        elif first != key and not _are_equal(slots[key], parts, slots[first], weights[first]):
            problems.append(f"{key}: tied to {first} in the model, but the source's two differ.")

    unfilled = [key for key, slot in slots.items() if slot.identity not in filled]
    counters = [key for key in unfilled if key.endswith(COUNTER)]
    absent = [key for key in unfilled if key not in counters and not matches(ignored, key)]
    # A fused weight is missing under the keys of its parts, which are what the source should have.
    missing = [part for key in absent for part in parts_of.get(key, [key])]
    missing = [key for key in missing if not matches(ignored, key)]
    if missing and unexpected:
        problems += [line for line in unused_renames if line not in problems]
    if strict or (missing and unexpected and not weights):
        problems += _listed(missing, "missing from the source")
        problems += _listed(unexpected, "in the source, but not in the model")
    if not problems:
        partly = {id(slots[key].variable) for key in unfilled}
        problems += _still_abstract(model, {variable for variable, _ in filled} - partly)
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise ValueError(f"{_OP} left the model as it was:{listed}{_hint(missing, unexpected)}")

    _assign([(slots[key], weights[key]) for key in filled.values()])
    _init_counters_and_streams(model, [slots[key] for key in counters])
    return IncompatibleKeys(missing, unexpected)


def _listed(keys: list[str], problem: str) -> list[str]:
    """The first keys and a count of the rest, so that the hint stays in view."""
    more = [f"... and {len(keys) - _MAX_LISTED_KEYS} more"] if len(keys) > _MAX_LISTED_KEYS else []
    return [f"{key}: {problem}." for key in (*keys[:_MAX_LISTED_KEYS], *more)]


def _still_abstract(model: nnx.Module, filled: set[int]) -> list[str]:
    """An error line for each abstract array that the load would not fill, in every layer."""
    holders = jax.tree.leaves_with_path(model, lambda x: isinstance(x, nnx.Variable | Tensor))
    return [
        f"{key}: it has no values after eval_shape, and gets none. Build the model for real."
        for path, holder in holders
        if not (key := ".".join(str(step_of(step)) for step in path)).endswith(COUNTER)
        and id(holder) not in filled
        and not isinstance(holder, nnx.RngState)
        and any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(holder))
    ]


def _map_keys(source: Source, slots: dict[str, Slot], rules: _Rules) -> _KeyMapping:
    parts_of = fused_parts(_OP, rules.fuse, slots)
    whole_of = {part: key for key, parts in parts_of.items() for part in parts}
    found = {}
    shapes = {}
    unexpected = []
    problems = []
    origins: dict[str, str] = {}
    seen: list[str] = []
    olds = [*source.values, *source.aliases]
    rename = Renamer(_OP, rules.rename, olds, [*slots, *whole_of])
    for old in olds:
        renamed = rename(old)
        key = None if renamed is None else slot_key(renamed, slots)
        value = source.values[source.aliases.get(old, old)]
        spellings = [old, rename.unwrapped(old)]
        if key is not None:
            spellings += key, whole_of.get(key, key)
        seen += spellings
        if key is None or matches(rules.ignore, *spellings):
            continue
        if key in origins:
            problems.append(f"{key}: both {origins[key]} and {old} are renamed to it.")
        elif key in slots or key in whole_of:
            array = as_array(_OP, old, value)
            transposed = len(array.shape) == 2 and matches(rules.transpose, *spellings)
            shapes[rename.unwrapped(old)] = array.shape
            weight = Weight(array, transposed)
            # A count that has overflowed in a conversion to float16 is as good as absent.
            if not key.endswith(COUNTER) or np.isfinite(weight.read()).all():
                found[key] = weight
        elif isinstance(value, Mapping):
            as_array(_OP, old, value)  # A whole training checkpoint: this says what to pass.
        elif old not in source.aliases and not key.endswith(COUNTER):
            unexpected.append(key)
        origins[key] = old
    problems += unused_transposes(rules.transpose, seen)
    problems += rename.unused(olds, plain_too=False)

    weights = {key: [weight] for key, weight in found.items() if key not in whole_of}
    for key, parts in parts_of.items():
        present = [part for part in parts if part in found]
        if present and key in weights:
            problems.append(f"{key}: the source has both it and its part {present[0]}.")
        elif present == parts:
            weights[key] = [found[part] for part in parts]
        elif present:
            absent = ", ".join(part for part in parts if part not in found)
            problems.append(f"{key}: fuse needs all its parts, and the source lacks {absent}.")
    unused_renames = rename.unused(olds, plain_too=True)
    return _KeyMapping(weights, unexpected, problems, parts_of, shapes, unused_renames)


def _mismatch(key: str, slot: Slot, parts: Parts) -> str | None:
    if problem := slot.shape_mismatch([part.shape for part in parts]):
        return f"the source has {problem}"
    return next(filter(None, (_dtype_mismatch(key, slot, part) for part in parts)), None)


def _dtype_mismatch(key: str, slot: Slot, weight: Weight) -> str | None:
    dtype = weight.array.dtype
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    if is_complex and not jnp.issubdtype(slot.dtype, jnp.complexfloating):
        return f"the source has {dtype}, which the model's {slot.dtype} cannot hold."
    if jnp.issubdtype(dtype, jnp.floating) and not jnp.issubdtype(slot.dtype, jnp.inexact):
        # Converting a whole checkpoint makes floats of its integers, and averaging several makes
        # a fraction of a counter, which PyTorch rounds down.
        values = weight.read().astype(np.float64)
        is_whole = key.endswith(COUNTER) or (values == np.trunc(values)).all()
        if not is_whole or not np.isfinite(values).all():
            return f"the source has {dtype} values that the model's {slot.dtype} cannot hold."
    if may_overflow(dtype, slot.dtype) and overflows(weight.read(), slot.dtype):
        if jnp.issubdtype(slot.dtype, jnp.inexact):
            return f"the source has values too large for the model's {slot.dtype}."
        return f"the source has integers that do not fit in the model's {slot.dtype}."
    return None


def _are_equal(slot: Slot, parts: Parts, tied: Slot, others: Parts) -> bool:
    """Whether two keys give a tied variable the same value, each in its own axis order."""
    if slot.axes == tied.axes and len(parts) == len(others) and all(map(_is_same, parts, others)):
        return True
    own = slot.axes[len(slot.layer) :]
    order = [tied.axes[len(tied.layer) :].index(axis) for axis in own]
    a, b = _joined(slot, parts), _joined(tied, others).transpose(order)
    # array_equal(equal_nan=True) would copy both arrays.
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _is_same(first: Weight, second: Weight) -> bool:
    return first.array is second.array and first.transposed == second.transposed


def _joined(slot: Slot, parts: Parts) -> NDArray[Any]:
    arrays = [part.read() for part in parts]
    return (np.concatenate(arrays) if len(arrays) > 1 else arrays[0]).reshape(slot.shape)


def _hint(missing: list[str], unexpected: list[str]) -> str:
    """A prefix that one side has and the other lacks, or else a near miss."""
    if prefix := _extra_prefix(unexpected, missing):
        return f"\nKeys differ by the prefix {prefix!r}. Pass rename={ {prefix: ''} }."
    if prefix := _extra_prefix(missing, unexpected):
        return f"\nKeys differ by the prefix {prefix!r}. Pass rename={ {'': prefix} }."
    if near := did_you_mean(unexpected[:20], missing):
        return f"\n{near.strip()} Use rename=, or ignore= for keys that do not matter."
    return "\nIf these are the same weights, use rename=." if missing and unexpected else ""


def _extra_prefix(longer: list[str], shorter: list[str]) -> str | None:
    """The prefix that most often turns one of the shorter keys into one of the longer."""
    endings = set(shorter)
    prefixes = Counter(
        key[: dot.end()]
        for key in longer
        for dot in re.finditer(r"\.", key)
        if key[dot.end() :] in endings
    )
    return prefixes.most_common(1)[0][0] if prefixes else None


def _assign(updates: list[tuple[Slot, Parts]]) -> None:
    """Set every variable, once all the new values are on their devices."""
    by_variable: dict[int, list[tuple[Slot, Parts]]] = {}
    for slot, parts in updates:
        by_variable.setdefault(id(slot.variable), []).append((slot, parts))
    values = []
    for layers in by_variable.values():
        variable = layers[0][0].variable
        value = placed(_new_value(layers), sharding_of(variable.get_value()))
        # Waiting frees the host's copy before the next is read.
        values.append((variable, jax.block_until_ready(value)))
    for variable, value in values:
        variable.set_value(value)


def _new_value(layers: list[tuple[Slot, Parts]]) -> NDArray[Any]:
    """The whole of one variable, in memory that nothing else refers to."""
    slot, (weight, *others) = layers[0]
    is_whole = not slot.layer and list(slot.axes) == sorted(slot.axes)
    is_ready = is_whole and not weight.transposed and weight.array.dtype == slot.dtype
    if is_ready and not others and isinstance(weight.array, StoredArray):
        return weight.read().reshape(slot.shape)
    old = slot.variable.get_value()
    value = aligned_empty(old.shape, slot.dtype)
    if slot.layer:  # Layers that the source lacks keep their values. An abstract counter has 0.
        value[...] = 0 if isinstance(old, jax.ShapeDtypeStruct) else np.asarray(old)
    for slot, parts in layers:
        if not (target := slot.view(value)).flags.c_contiguous:
            target[...] = _joined(slot, parts)
            continue
        rest = target.reshape(-1)
        for part in parts:
            place, rest = np.split(rest, [math.prod(part.shape)])
            place.reshape(part.shape)[...] = part.read()
    return value


def _init_counters_and_streams(model: nnx.Module, counters: list[Slot]) -> None:
    """Initialise abstract batch counters and random streams, which a state dict may lack."""
    streams = [node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.RngState)]
    for seed, variable in enumerate([*streams, *(slot.variable for slot in counters)]):
        if isinstance(old := variable.get_value(), jax.ShapeDtypeStruct):
            if isinstance(variable, nnx.RngKey):
                variable.set_value(jax.random.split(jax.random.key(seed), old.shape))
            else:
                variable.set_value(jnp.zeros(old.shape, old.dtype))
