"""Reading a PyTorch state dict from a mapping, a file or a folder of shards."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.storage.checkpoint_index import DAMAGE, VERSION_KEY
from named_axis.storage.files import PathLike, expanded, require_readable
from named_axis.storage.host_arrays import is_numeric, plain_array
from named_axis.storage.safetensors_io import StoredArray, open_safetensors
from named_axis.tensor import Tensor

from ..pytorch.entries import state_dict_in
from ..pytorch.pickles import PICKLES, is_pickle, read_pickle

# A folder's weights, in order of preference. save_pretrained leaves the index of an earlier save.
_ENTRY_POINTS = (
    ("model.safetensors",),
    ("model.safetensors.index.json",),
    ("*.safetensors.index.json",),
    ("*.safetensors",),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json",),
    ("*.index.json",),
    tuple(f"*{suffix}" for suffix in PICKLES),
)


class Source(NamedTuple):
    """Values by key. One is converted, or read from its file, only if it is used."""

    values: dict[str, Any]
    aliases: dict[str, str]
    """Keys that were left out of a file because they are tied to another."""


class Weight(NamedTuple):
    """A value of the source that the model has a place for."""

    array: NDArray[Any] | StoredArray
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[::-1] if self.transposed else self.array.shape

    def read(self) -> NDArray[Any]:
        """The values: in new memory if they are from a file, and otherwise in the caller's."""
        array = self.array.read() if isinstance(self.array, StoredArray) else self.array
        return array.T if self.transposed else array


@contextmanager
def open_source(
    op: str, source: Mapping[str, Any] | PathLike, entry: str | None
) -> Iterator[Source]:
    """The state dict in the source. Its files stay open until the block ends."""
    if isinstance(source, Mapping):
        yield _from_mapping(op, source, entry)
        return
    if not isinstance(source, str | os.PathLike):
        hint = " Pass its state_dict()." if hasattr(source, "state_dict") else ""
        raise TypeError(f"{op} needs a mapping or a path, but got {type(source).__name__}.{hint}")
    path = expanded(source)
    if path.is_dir():
        path = _named_by_config(op, path) or _entry_point(op, path)
    with ExitStack() as files:
        open_path = _open_shards if path.suffix == ".json" else _open_file
        yield open_path(op, path, entry, files)


def as_array(op: str, key: str, value: Any) -> NDArray[Any] | StoredArray:
    """A value of a source as a NumPy array, unless it is still in its file."""
    if isinstance(value, StoredArray):
        return value
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = _from_torch(op, key, value)
    if not isinstance(value, Tensor | Mapping):
        array = plain_array(op, repr(key), value)
        if is_numeric(array.dtype):
            return array
    nested = isinstance(value, Mapping)
    hint = f" If that holds the weights, pass entry={key!r}." if nested else ""
    raise TypeError(f"{op} needs a plain array at {key!r}, not {type(value).__name__}.{hint}")


def _from_torch(op: str, key: str, tensor: Any) -> NDArray[Any]:
    """A PyTorch tensor as a NumPy array, in the same memory where that is possible."""
    torch = sys.modules["torch"]
    if tensor.is_meta:
        raise ValueError(f"{op} found no values at {key!r}, which is on PyTorch's meta device.")
    if tensor.is_quantized or tensor.layout != torch.strided:
        remedy = "dequantize" if tensor.is_quantized else "to_dense"
        raise TypeError(f"{op} needs a plain array at {key!r}. Convert it with .{remedy}().")
    tensor = tensor.detach().cpu().resolve_neg()
    # PyTorch does not hand NumPy its bfloat16, float8 or complex32.
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(jnp.bfloat16))
    if tensor.is_floating_point() and tensor.itemsize < 2:
        tensor = tensor.float()
    elif tensor.is_complex() and tensor.itemsize < 8:
        tensor = tensor.cfloat()
    return np.asarray(tensor.numpy(force=True))


def _named_by_config(op: str, folder: Path) -> Path | None:
    """The weights that a ``transformers`` config asks for by name, if it does."""
    config = folder / "config.json"
    if not config.is_file():
        return None
    try:
        name = json.loads(config.read_bytes())["transformers_weights"]
    except DAMAGE:  # Most configs name none, and other libraries write a config.json too.
        return None
    return _listed_file(op, config, name) if isinstance(name, str) else None


def _listed_file(op: str, listing: Path, name: str) -> Path:
    """The file that an index or a config names."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(
            f"{op} cannot read {str(listing)!r}: it names {name!r}, which is outside its folder."
        )
    return listing.parent / relative


def _entry_point(op: str, folder: Path) -> Path:
    """The file that ``transformers`` would load, or else a folder's only index or only file."""
    for patterns in _ENTRY_POINTS:
        paths = (path for pattern in patterns for path in folder.glob(pattern))
        # macOS leaves hidden "._" copies of files in archives and on shared drives.
        found = sorted(path for path in paths if not path.name.startswith("."))
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{op} cannot choose among {[path.name for path in found]} in {str(folder)!r}. "
                "Name one file, or add the index of the shards."
            )
    suffixes = ", ".join((".safetensors", *PICKLES))
    raise FileNotFoundError(f"{op} found no weights ({suffixes}) in {str(folder)!r}.")


def _from_mapping(op: str, contents: Mapping[Any, Any], entry: str | None) -> Source:
    weights = state_dict_in(op, contents, entry)
    return Source({str(key): value for key, value in weights.items()}, {})


def _open_file(op: str, path: Path, entry: str | None, files: ExitStack) -> Source:
    cannot = f"{op} cannot read {str(path)!r}"
    require_readable(cannot, path)
    if is_pickle(path):
        contents = read_pickle(cannot, path)
        if isinstance(contents, list | tuple):
            contents = dict(enumerate(contents))
        if not isinstance(contents, Mapping):
            raise ValueError(f"{cannot}: it holds a {type(contents).__name__}, not a state dict.")
        return _from_mapping(op, contents, entry)
    metadata, arrays = files.enter_context(open_safetensors(op, path))
    if VERSION_KEY in metadata:
        raise ValueError(f"{cannot}: na.save wrote it. Use na.load.")
    # safetensors.torch.save_model notes each tied key that it drops, with the one that it kept.
    aliases = {key: kept for key, kept in metadata.items() if kept in arrays and key not in arrays}
    return _from_mapping(op, arrays, entry)._replace(aliases=aliases)


def _open_shards(op: str, index: Path, entry: str | None, files: ExitStack) -> Source:
    cannot = f"{op} cannot read {str(index)!r}"
    require_readable(cannot, index)
    try:
        shard_of = json.loads(index.read_bytes())["weight_map"]
        names = dict.fromkeys(map(os.fspath, shard_of.values()))
    except DAMAGE:
        raise ValueError(
            f"{cannot}: it is not JSON with a 'weight_map' of keys to files."
        ) from None
    whole = Source({}, {})
    for name in names:
        values, aliases = _open_file(op, _listed_file(op, index, name), entry, files)
        whole.values.update({k: v for k, v in values.items() if shard_of.get(k, name) == name})
        whole.aliases.update(aliases)
    if absent := [key for key in shard_of if key not in whole.values and key not in whole.aliases]:
        raise ValueError(
            f"{cannot}: it places {absent[0]!r} in {shard_of[absent[0]]!r}, which lacks it. "
            "Download the shards again."
        )
    return whole
