"""Moving weights to and from PyTorch, without importing it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from named_axis.checks import as_flag
from named_axis.errors import did_you_mean
from named_axis.sharding.placement import placed, sharding_of
from named_axis.storage.files import PathLike
from named_axis.storage.host_arrays import aligned_empty, may_overflow, overflows, plain_array
from named_axis.storage.safetensors_io import StoredArray
from named_axis.tensor import Tensor
from named_axis.trees.leaves import step_of

from ._torch_keys import Slot, slots_of
from ._torch_sources import Source, Weight, as_array, open_source

_OP = "load_torch_state_dict"
_COUNTER = "num_batches_tracked"

Rename = Mapping[str, str] | Callable[[str], str | None]
Globs = str | Iterable[str]


class IncompatibleKeys(NamedTuple):
    """What a load with ``strict=False`` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Rules(NamedTuple):
    """What the caller asked to have done to the source's keys."""

    rename: Callable[[str], str | None]
    transpose: list[str]
    ignore: list[str]


class _Match(NamedTuple):
    """The source's values under the model's keys, the keys that the model lacks, and any faults."""

    weights: dict[str, Weight]
    unexpected: list[str]
    problems: list[str]


def torch_state_dict(
    model: nnx.Module, *, stacks: str | Iterable[str] | None = None
) -> dict[str, NDArray[Any]]:
    """Copy a model's weights and statistics out, with PyTorch's keys and flat shapes.

    Args:
        model: A module whose attributes have the names that PyTorch's model gives them.
        stacks: Globs for the keys of the modules that ``nnx.vmap`` made, whose layers get the keys
            of a ``ModuleList``. ``""`` is the whole model. By default they are guessed.

    Returns:
        A NumPy array for each key. A tied weight is there under each of its keys.

    Example:
        >>> layer = nn.Linear({"embed": 64}, {"head": 4, "dim": 8}, rngs=nnx.Rngs(0))
        >>> {key: value.shape for key, value in nn.torch_state_dict(layer).items()}
        {'bias': (32,), 'weight': (32, 64)}
    """
    state = {}
    for key, slot in slots_of("torch_state_dict", model, _stacks(stacks)).items():
        if isinstance(slot.variable.get_value(), jax.ShapeDtypeStruct):
            raise ValueError(f"torch_state_dict found no values at {key}, as after eval_shape.")
        value = plain_array("torch_state_dict", key, slot.variable.get_value()[slot.layer])
        value = np.array(value, order="C").reshape(slot.torch_shape)
        state[key] = value.astype(np.int64) if key.endswith(_COUNTER) else value
    return state


def load_torch_state_dict(
    model: nnx.Module,
    source: Mapping[str, Any] | PathLike,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    transpose: str | Iterable[str] = (),
    ignore: str | Iterable[str] = (),
    stacks: str | Iterable[str] | None = None,
    strict: bool = True,
) -> IncompatibleKeys:
    """Fill ``model`` from a state dict, a safetensors file or a folder of shards.

    Values take the dtype and the sharding of their variables. If anything does not fit, one error
    lists it all, and the model is left as it was.

    Args:
        model: The module to fill, in place. It may come from ``nnx.eval_shape``.
        source: A mapping of keys to PyTorch tensors or arrays, or the path of a safetensors file,
            of an index of shards, or of a folder with either.
        rename: A mapping that replaces whole parts of the source's keys, as in
            ``{"module.": "", "ln_1": "norm1"}``, or a function from a key to the model's key, or
            to None to leave it out.
        transpose: Globs for the matrices that are stored as ``(in, out)``. They are matched against
            keys both before and after renaming.
        ignore: Globs, matched likewise, for the keys to leave out.
        stacks: Globs for the keys of the modules that ``nnx.vmap`` made, whose layers take the keys
            of a ``ModuleList``. ``""`` is the whole model. By default they are guessed.
        strict: If false, missing and unexpected keys are passed over.

    Returns:
        The ``missing_keys`` and ``unexpected_keys`` that were passed over, as a named tuple.

    Example:
        >>> layer = nn.Linear({"in": 2}, {"out": 1}, bias=False, rngs=nnx.Rngs(0))
        >>> nn.load_torch_state_dict(layer, {"fc.weight": [[3.0, 4.0]]}, rename={"fc.": ""})
        IncompatibleKeys(missing_keys=[], unexpected_keys=[])
        >>> layer.weight.tensor.to_list()
        [[3.0, 4.0]]
    """
    slots = slots_of(_OP, model, _stacks(stacks))
    strict = as_flag(_OP, "strict", strict)
    rules = _Rules(_renamer(rename), _globs("transpose", transpose), _globs("ignore", ignore))
    with open_source(source) as given:
        match = _match(given, slots, rules)
        if stacks is None and match.unexpected:  # The whole model may be a stack.
            stacked_slots = slots_of(_OP, model, [""])
            stacked_match = _match(given, stacked_slots, rules)
            if len(stacked_match.weights) > len(match.weights):
                slots, match = stacked_slots, stacked_match
        return _fill(model, slots, match, rules.ignore, strict)


def _fill(
    model: nnx.Module, slots: dict[str, Slot], match: _Match, ignored: list[str], strict: bool
) -> IncompatibleKeys:
    """Check everything, and only then change the model."""
    weights, unexpected, problems = match
    filled: dict[tuple[int, tuple[int, ...]], str] = {}
    for key, weight in weights.items():
        first = filled.setdefault(slots[key].identity, key)
        if problem := _misfit(slots[key], weight):
            problems.append(f"{key}: {problem}")
        elif first != key and not _are_equal(weight, weights[first]):
            problems.append(f"{key}: tied to {first} in the model, but the source's two differ.")

    unfilled = [key for key, slot in slots.items() if slot.identity not in filled]
    counters = [key for key in unfilled if key.endswith(_COUNTER)]
    missing = [key for key in unfilled if key not in counters and not _matches(ignored, key)]
    if strict or (missing and unexpected and not weights):
        problems += [f"{key}: missing from the source." for key in missing]
        problems += [f"{key}: in the source, but not in the model." for key in unexpected]
    if not problems:
        problems += _left_abstract(model, {variable for variable, _ in filled})
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise ValueError(f"{_OP} left the model as it was:{listed}{_hint(missing, unexpected)}")

    _assign([(slots[key], weights[key]) for key in filled.values()])
    _start_counters_and_streams(model, [slots[key] for key in counters])
    return IncompatibleKeys(missing, unexpected)


def _globs(name: str, patterns: Globs) -> list[str]:
    if not isinstance(patterns, Iterable):
        raise TypeError(f"{_OP} needs {name} to be globs, such as '*.weight', not {patterns!r}.")
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _stacks(patterns: Globs | None) -> list[str] | None:
    return None if patterns is None else _globs("stacks", patterns)


def _left_abstract(model: nnx.Module, filled: set[int]) -> list[str]:
    """What ``nnx.eval_shape`` has left without values, and the load would too."""
    holders = jax.tree.leaves_with_path(model, lambda x: isinstance(x, nnx.Variable | Tensor))
    return [
        f"{key}: it has no values after eval_shape, and gets none. Build the model for real."
        for path, holder in holders
        if not (key := ".".join(str(step_of(step)) for step in path)).endswith(_COUNTER)
        and id(holder) not in filled
        and not isinstance(holder, nnx.RngState)
        and any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(holder))
    ]


def _matches(patterns: list[str], *keys: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns for key in keys)


def _renamer(rename: Rename | None) -> Callable[[str], str | None]:
    if callable(rename):
        return rename
    if not rename:
        return str
    if not isinstance(rename, Mapping) or not all(isinstance(new, str) for new in rename.values()):
        raise TypeError(f"{_OP} needs rename to be a function, or strings such as {{'a.': ''}}.")
    prefix = rename.get("", "")
    longest_first = sorted((old for old in rename if old), key=len, reverse=True)
    if not longest_first:
        return lambda key: prefix + key
    pattern = re.compile("|".join(map(_whole_parts, longest_first)))
    return lambda key: prefix + pattern.sub(lambda match: rename[match[0]], key)


def _whole_parts(text: str) -> str:
    """A pattern that finds ``text`` in a key only where it starts and ends at a dot or an end."""
    before = "" if text.startswith(".") else r"(?<![^.])"
    after = "" if text.endswith(".") else r"(?![^.])"
    return before + re.escape(text) + after


def _match(source: Source, slots: dict[str, Slot], rules: _Rules) -> _Match:
    weights = {}
    unexpected = []
    problems = []
    origins: dict[str, str] = {}
    unused = list(dict.fromkeys(rules.transpose))
    for old in (*source.values, *source.aliases):
        key = rules.rename(old)
        value = source.values[source.aliases.get(old, old)]
        unused = [pattern for pattern in unused if not _matches([pattern], old, key or old)]
        if key is None or _matches(rules.ignore, old, key):
            continue
        if key in origins:
            problems.append(f"{key}: both {origins[key]} and {old} are renamed to it.")
        elif key in slots:
            array = as_array(old, value)
            transposed = len(array.shape) == 2 and _matches(rules.transpose, old, key)
            weights[key] = Weight(array, transposed)
        elif isinstance(value, Mapping):
            as_array(old, value)  # A whole training checkpoint: this raises, and says what to pass.
        elif old not in source.aliases and not key.endswith(_COUNTER):
            unexpected.append(key)
        origins[key] = old
    problems += [f"transpose: {pattern!r} matches no key." for pattern in unused]
    return _Match(weights, unexpected, problems)


def _misfit(slot: Slot, weight: Weight) -> str | None:
    if not slot.accepts(weight.shape):
        flipped = len(weight.shape) == 2 and slot.accepts(weight.shape[::-1])
        hint = " Should transpose= match it, or not?" if flipped else ""
        return f"the source has the shape {weight.shape}, and the model needs {slot}.{hint}"
    dtype = weight.array.dtype
    for kind in (jnp.inexact, jnp.complexfloating):
        if jnp.issubdtype(dtype, kind) and not jnp.issubdtype(slot.dtype, kind):
            return f"the source has {dtype}, which the model's {slot.dtype} cannot hold."
    if may_overflow(dtype, slot.dtype) and overflows(weight.read(), slot.dtype):
        if jnp.issubdtype(slot.dtype, jnp.inexact):
            return f"the source has values too large for the model's {slot.dtype}."
        return f"the source has integers that do not fit in the model's {slot.dtype}."
    return None


def _are_equal(first: Weight, second: Weight) -> bool:
    if first.array is second.array and first.transposed == second.transposed:
        return True
    if first.shape != second.shape:
        return False
    a, b = first.read(), second.read()
    # array_equal(equal_nan=True) would copy both arrays.
    return bool(((a == b) | ((a != a) & (b != b))).all())


def _hint(missing: list[str], unexpected: list[str]) -> str:
    """A prefix that one side has and the other lacks, or else a near miss."""
    if prefix := _extra_prefix(unexpected, missing):
        return f"\nKeys differ by the prefix {prefix!r}. Pass rename={ {prefix: ''} }."
    if prefix := _extra_prefix(missing, unexpected):
        return f"\nKeys differ by the prefix {prefix!r}. Pass rename={ {'': prefix} }."
    if near := did_you_mean(unexpected[:20], missing):
        return f"\n{near.strip()} Use rename=, or ignore= for keys that do not matter."
    return ""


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


def _assign(updates: list[tuple[Slot, Weight]]) -> None:
    """Set every variable, once all the new values are on their devices."""
    by_variable: dict[int, list[tuple[Slot, Weight]]] = {}
    for slot, weight in updates:
        by_variable.setdefault(id(slot.variable), []).append((slot, weight))
    values = []
    for layers in by_variable.values():
        variable = layers[0][0].variable
        value = placed(_new_value(layers), sharding_of(variable.get_value()))
        # Waiting frees the host's copy before the next is read.
        values.append((variable, jax.block_until_ready(value)))
    for variable, value in values:
        variable.set_value(value)


def _new_value(layers: list[tuple[Slot, Weight]]) -> NDArray[Any]:
    """The whole of one variable, in memory that nothing else refers to."""
    slot, weight = layers[0]
    is_ready = not slot.layer and not weight.transposed and weight.array.dtype == slot.dtype
    if is_ready and isinstance(weight.array, StoredArray):
        return weight.read().reshape(slot.shape)
    old = slot.variable.get_value()
    value = aligned_empty(old.shape, slot.dtype)
    if slot.layer:  # The layers that the source lacks keep their values.
        value[...] = 0 if isinstance(old, jax.ShapeDtypeStruct) else np.asarray(old)
    for slot, weight in layers:
        value[slot.layer] = weight.read().reshape(slot.shape)
    return value


def _start_counters_and_streams(model: nnx.Module, counters: list[Slot]) -> None:
    """Give values to what ``nnx.eval_shape`` has left without any, and no state dict need hold."""
    streams = [node for _, node in nnx.iter_graph(model) if isinstance(node, nnx.RngState)]
    for seed, variable in enumerate([*streams, *(slot.variable for slot in counters)]):
        if isinstance(old := variable.get_value(), jax.ShapeDtypeStruct):
            if isinstance(variable, nnx.RngKey):
                variable.set_value(jax.random.split(jax.random.key(seed), old.shape))
            else:
                variable.set_value(jnp.zeros(old.shape, old.dtype))
