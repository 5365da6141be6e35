"""The checkpoint format: how a leaf becomes an entry of the index and a safetensors array."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.axes import Names, as_names
from named_axis.trees.leaves import NamedLeaf, step_of

VERSION = 1
PYTHON_TYPES = (type(None), bool, int, float, complex, str)

# A string or int key, ``[i]`` for a position in a sequence, or ``{"repr": ...}`` for another key.
Step: TypeAlias = str | int | list[int] | dict[str, str]

VERSION_KEY = "named_axis.version"
_INDEX_KEY = "named_axis.index"
_PLAIN_STEP = re.compile(r"(?!__metadata__$)[A-Za-z_][\w.-]*", re.ASCII)
# What safetensors can both write from NumPy and read back. Any other dtype is stored as bytes.
_NATIVE_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float(32|64)|complex64")


@dataclass(frozen=True)
class Entry:
    """What the index says about one leaf."""

    paths: list[list[Step]]
    kind: str
    """One of ``jax``, ``weak``, ``key``, ``numpy`` and ``python``."""
    dtype: str
    shape: tuple[int, ...] = ()
    names: Names | None = None
    factored: bool = False
    value: Any = None
    """A Python value, or the implementation of a random key."""

    @property
    def keys(self) -> list[str]:
        """Its paths as text. The array, if there is one, is stored under the first."""
        return ["/".join(map(_spell, path)) or "." for path in self.paths]


def _step(key: Any) -> Step:
    step = step_of(key)
    if isinstance(key, jax.tree_util.SequenceKey):
        return [step]
    if isinstance(step, int | np.integer) and not isinstance(step, bool):
        return int(step)
    return step if isinstance(step, str) else {"repr": repr(step)}


def dict_key(step: Step) -> str | int:
    """A step as the key of a dict or the index of a list."""
    if isinstance(step, dict):
        return f"<{step['repr']}>"
    return step[0] if isinstance(step, list) else step


def _spell(step: Step) -> str:
    if isinstance(step, str):
        return step if _PLAIN_STEP.fullmatch(step) else json.dumps(step)
    return str(dict_key(step))


def steps(path: Sequence[Any]) -> list[Step]:
    """A key path as JSON can hold it."""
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
    elif isinstance(value, np.ndarray | np.generic) and _is_numeric(value.dtype):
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
    """The entry for each leaf. No two share a key."""
    entries = [describe(op, leaf) for leaf in leaves]
    for key, count in Counter(key for entry in entries for key in entry.keys).items():
        if count > 1:
            raise ValueError(f"{op} got {count} leaves at {key}. Give them keys that print apart.")
    return entries


def require_values(op: str, key: str, value: Any) -> None:
    """Refuse to save a leaf that has a shape but no data."""
    if isinstance(value, jax.ShapeDtypeStruct):
        raise TypeError(f"{op} got a shape without values at {key}, as from eval_shape.")
    if isinstance(value, jax.Array) and value.is_deleted():
        raise ValueError(f"{op} got a deleted array at {key}. Save it before it is donated.")


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "mM" and (dtype.kind == "b" or jnp.issubdtype(dtype, jnp.number))


def encode_entry(entry: Entry, value: Any) -> Entry:
    """The entry as JSON can hold it."""
    if entry.kind == "key":
        return replace(entry, value=str(jax.random.key_impl(value)))
    if entry.kind == "python" and isinstance(value, float | complex):
        return replace(entry, value=repr(value))  # JSON has no complex numbers, infinities or NaN.
    return entry


def encode(entry: Entry, value: Any) -> tuple[Entry, NDArray[Any] | None]:
    """The entry as JSON can hold it, and the array to store, if any."""
    entry = encode_entry(entry, value)
    if entry.kind == "python":
        return entry, None
    if entry.kind == "key":
        value = jax.random.key_data(value)
    array = np.asarray(value, order="C")  # safetensors ignores strides.
    if not _NATIVE_DTYPES.fullmatch(array.dtype.name):
        array = array.reshape(-1).view(np.uint8).reshape(*array.shape, array.itemsize)
    return entry, array


def read_array(reader: Any, entry: Entry) -> NDArray[Any]:
    """The array of an entry; for random keys, their data along one more axis."""
    array: NDArray[Any] = reader.get_tensor(entry.keys[0])
    if entry.kind == "key" or _NATIVE_DTYPES.fullmatch(entry.dtype):
        return array
    return array.reshape(-1).view(entry.dtype).reshape(entry.shape)


# The index.


def as_metadata(entries: list[Entry]) -> dict[str, str]:
    """The safetensors metadata of a checkpoint."""
    index = json.dumps([asdict(entry) for entry in entries], separators=(",", ":"))
    return {VERSION_KEY: str(VERSION), _INDEX_KEY: index}


def read_index(reader: Any, path: str) -> list[Entry]:
    """The entries of an open checkpoint, after checking them against its arrays."""
    cannot = f"load cannot read {path!r}"
    metadata = reader.metadata() or {}
    if VERSION_KEY not in metadata:
        raise ValueError(
            f"{cannot}: it is a safetensors file that na.save did not write, so it has no axis "
            "names. For PyTorch weights, use nn.load_torch_state_dict."
        )
    version = metadata[VERSION_KEY]
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"{cannot}: its format, version {version}, is newer than the version {VERSION} that "
            "this named_axis reads. Upgrade named_axis."
        )
    try:
        if version != str(VERSION):
            raise ValueError(f"there is no version {version!r}")
        entries = [parse_entry(fields) for fields in json.loads(metadata[_INDEX_KEY])]
        _require_arrays(reader, entries)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{cannot}: its index is damaged ({error}). Use another copy.") from None
    return entries


def parse_entry(fields: dict[str, Any]) -> Entry:
    """The inverse of ``encode_entry``, from the fields that JSON gives."""
    entry = Entry(**fields)
    if not entry.keys or entry.kind not in ("jax", "weak", "key", "numpy", "python"):
        raise ValueError("an entry has no path or no known kind")
    value = entry.value
    if entry.kind == "python" and entry.dtype in ("float", "complex"):
        value = float(value) if entry.dtype == "float" else complex(value)
    names = None if entry.names is None else as_names("load", entry.names)
    return replace(entry, shape=tuple(entry.shape), names=names, value=value)


def _require_arrays(reader: Any, entries: list[Entry]) -> None:
    stored = set(reader.keys())
    for entry in entries:
        if entry.kind == "python":
            continue
        key = entry.keys[0]
        if key not in stored:
            raise ValueError(f"the array {key} is absent")
        shape = tuple(reader.get_slice(key).get_shape())
        if (shape if _NATIVE_DTYPES.fullmatch(entry.dtype) else shape[:-1]) != entry.shape:
            raise ValueError(f"the array {key} has the shape {shape}, not {entry.shape}")
