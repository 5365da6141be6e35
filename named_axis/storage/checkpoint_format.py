"""The checkpoint format: how a leaf becomes an entry of the index and a safetensors array."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.core.axes import Names, as_names
from named_axis.storage.host_arrays import is_numeric, plain_array
from named_axis.storage.safetensors_io import Contents
from named_axis.trees.leaves import NamedLeaf, step_of

PYTHON_TYPES = (type(None), bool, int, float, complex, str)

# A string or int key, ``[i]`` for a position in a sequence, or ``{"repr": ...}`` for another key.
Step: TypeAlias = str | int | list[int] | dict[str, str]

_KINDS = ("jax", "weak", "key", "numpy", "python")
# np.dtype would also parse records and subarrays.
_DTYPE_NAME = re.compile(r"(bool|u?int|b?float|b?complex)\w*", re.ASCII)
_PLAIN_STEP = re.compile(r"(?!__metadata__$)[A-Za-z_][\w.-]*", re.ASCII)
# What safetensors can both write from NumPy and read back. Any other dtype is stored as bytes.
_NATIVE_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float(32|64)|complex64")


@dataclass(frozen=True)
class Entry:
    """The index record of one leaf."""

    paths: list[list[Step]]
    kind: str
    """One of ``jax``, ``weak``, ``key``, ``numpy`` and ``python``."""
    dtype: str
    shape: tuple[int, ...] = ()
    names: Names | None = None
    factored: bool = False
    value: Any = None
    """A Python value, or the implementation of a random key."""

    @cached_property
    def keys(self) -> list[str]:
        """Its paths as text. The array, if there is one, is stored under the first."""
        return ["/".join(map(_format_step, path)) or "." for path in self.paths]

    @cached_property
    def places(self) -> list[tuple[str | int, ...]]:
        """Its paths in the dicts and lists that ``load`` builds without ``like``."""
        return [tuple(map(dict_key, path)) for path in self.paths]


def _step(key: Any) -> Step:
    step = step_of(key)
    if isinstance(key, jax.tree_util.SequenceKey):
        return [step]
    if isinstance(step, int | np.integer) and not isinstance(step, bool):
        return int(step)
    return step if isinstance(step, str) else {"repr": repr(step)}


def is_step(step: Any) -> bool:
    if isinstance(step, list):
        return len(step) == 1 and type(step[0]) is int and step[0] >= 0
    if isinstance(step, dict):
        return list(step) == ["repr"] and isinstance(step["repr"], str)
    return type(step) in (str, int)


def dict_key(step: Step) -> str | int:
    if isinstance(step, dict):
        return f"<{step['repr']}>"
    return step[0] if isinstance(step, list) else step


def _format_step(step: Step) -> str:
    if isinstance(step, str):
        return step if _PLAIN_STEP.fullmatch(step) else json.dumps(step)
    return str(dict_key(step))


def steps(path: Sequence[Any]) -> list[Step]:
    return [_step(key) for key in path]


# Leaves.


def describe(op: str, leaf: NamedLeaf) -> Entry:
    """The entry for a leaf, which may be abstract. No data is read."""
    value = leaf.value
    paths = [steps(path) for path in leaf.paths]
    entry = Entry(paths, "python", type(value).__name__)
    if type(value) in PYTHON_TYPES:
        return replace(entry, value=value)
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{op} got a traced value at {entry.keys[0]!r}. Call it outside of jit.")
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        kind = "weak" if getattr(value, "weak_type", False) and not value.shape else "jax"
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            kind = "key"
    elif isinstance(value, np.ndarray | np.generic) and is_numeric(value.dtype):
        kind = "numpy"
    else:
        of = f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
        raise TypeError(
            f"{op} got {type(value).__name__}{of} at {entry.keys[0]}, but a checkpoint holds only "
            "Tensors, arrays of numbers, random keys, numbers, strings and None. Convert it, or "
            "register its class as a pytree."
        )
    return Entry(paths, kind, value.dtype.name, value.shape, leaf.names, leaf.factored)


def describe_all(op: str, leaves: list[NamedLeaf]) -> list[Entry]:
    """The entry for each leaf. No two share a place."""
    entries = [describe(op, leaf) for leaf in leaves]
    for place, count in Counter(place for entry in entries for place in entry.places).items():
        if count > 1:
            key = "/".join(map(str, place))
            raise ValueError(f"{op} got {count} leaves at {key}. Give them keys that print apart.")
    return entries


def require_values(op: str, key: str, value: Any) -> None:
    """Raise for an abstract leaf, which has a shape but no data."""
    if isinstance(value, jax.ShapeDtypeStruct):
        raise TypeError(f"{op} got a shape without values at {key}, as from eval_shape.")
    if isinstance(value, jax.Array) and value.is_deleted():
        raise ValueError(f"{op} got a deleted array at {key}. Save it before it is donated.")


def is_native(dtype: str) -> bool:
    """Whether arrays of this dtype are stored as they are, and not as bytes."""
    return bool(_NATIVE_DTYPES.fullmatch(dtype))


@cache
def key_data_shape(generator: str) -> tuple[int, ...]:
    """The shape of the data of one random key."""
    key = jax.ShapeDtypeStruct((), jax.random.key_dtype(generator))
    shape: tuple[int, ...] = jax.eval_shape(jax.random.key_data, key).shape
    return shape


def encode_entry(entry: Entry, value: Any) -> Entry:
    if entry.kind == "key":
        return replace(entry, value=str(jax.random.key_impl(value)))
    if entry.kind == "python" and isinstance(value, float | complex):
        return replace(entry, value=repr(value))  # JSON has no complex numbers, infinities or NaN.
    return entry


def encode(op: str, entry: Entry, value: Any) -> tuple[Entry, NDArray[Any] | None]:
    """Return the entry as JSON values, and the array to store, if any."""
    entry = encode_entry(entry, value)
    if entry.kind == "python":
        return entry, None
    if entry.kind == "key":
        value = jax.random.key_data(value)
    array = plain_array(op, entry.keys[0], value)
    array = np.asarray(array, order="C")  # safetensors ignores strides.
    if not is_native(array.dtype.name):
        array = array.reshape(-1).view(np.uint8).reshape(*array.shape, array.itemsize)
    return entry, array


def stored_type(entry: Entry) -> tuple[str, tuple[int, ...]]:
    """The dtype and the shape that ``encode`` gives an entry's array."""
    if entry.kind == "key":
        return "uint32", (*entry.shape, *key_data_shape(entry.value))
    if is_native(entry.dtype):
        return entry.dtype, entry.shape
    return "uint8", (*entry.shape, np.dtype(entry.dtype).itemsize)


def read_array(file: Contents, entry: Entry) -> NDArray[Any]:
    """The array of an entry; for random keys, their data along one more axis."""
    array = file.arrays[entry.keys[0]].read()
    if entry.kind == "key" or is_native(entry.dtype):
        return array
    return array.reshape(-1).view(entry.dtype).reshape(entry.shape)


# Reading an entry.


def parse_entry(fields: dict[str, Any]) -> Entry:
    """Validate and parse the JSON fields of an entry: the inverse of ``encode_entry``."""
    raw = Entry(**fields)
    if not (raw.paths and isinstance(raw.paths, list) and all(map(_is_path, raw.paths))):
        raise ValueError("an entry has no valid path")
    key = raw.keys[0]
    if raw.kind not in _KINDS or not isinstance(raw.factored, bool):
        raise ValueError(f"{key} is of no known kind")
    shape = tuple(raw.shape)
    if not all(type(extent) is int for extent in shape):
        raise ValueError(f"{key} has the shape {shape}")
    if shape and raw.kind in ("weak", "python"):
        raise ValueError(f"{key} is a scalar with the shape {shape}")

    if not isinstance(raw.names, list | None):
        raise ValueError(f"{key} has the names {raw.names!r}")
    names = None if raw.names is None else as_names("load", raw.names)
    if len(names or ()) > len(shape) and not raw.factored:
        raise ValueError(f"{key} has more names than axes")

    value = raw.value
    if raw.kind == "python":
        value = _python_value(raw)
    elif raw.kind == "key":
        _require_generator(raw)
    elif not is_dtype_name(raw.dtype):
        raise ValueError(f"{key} has the dtype {raw.dtype!r}")
    return replace(raw, shape=shape, names=names, value=value)


def _is_path(path: Any) -> bool:
    return isinstance(path, list) and all(map(is_step, path))


def is_dtype_name(name: str) -> bool:
    """Whether this is the canonical NumPy name of a numeric or bool dtype."""
    if not _DTYPE_NAME.fullmatch(name):
        return False
    return np.dtype(name).name == name and is_numeric(np.dtype(name))


def _python_value(entry: Entry) -> Any:
    value = entry.value
    if isinstance(value, str) and entry.dtype in ("float", "complex"):
        value = float(value) if entry.dtype == "float" else complex(value)
    if type(value) not in PYTHON_TYPES or type(value).__name__ != entry.dtype:
        raise ValueError(f"{entry.keys[0]} is not a Python {entry.dtype}")
    return value


def _require_generator(entry: Entry) -> None:
    try:
        known = isinstance(entry.value, str) and jax.random.key_dtype(entry.value).name
    except ValueError:
        known = None
    if not known or known != entry.dtype:
        raise ValueError(
            f"{entry.keys[0]} is a {entry.dtype} of the generator {entry.value!r}, which JAX "
            f"{jax.__version__} does not have by that name"
        )
