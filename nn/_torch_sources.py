"""Reading a PyTorch state dict from a mapping, a safetensors file or a folder of shards."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from named_axis.storage.checkpoint_format import VERSION_KEY
from named_axis.storage.files import CONVERT_A_PICKLE, PathLike, open_safetensors
from named_axis.tensor import Tensor

_OP = "load_torch_state_dict"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


class Source(NamedTuple):
    """Values by key. One that is not an array yet is converted only if it is used."""

    values: dict[str, Any]
    aliases: dict[str, str]
    """Keys that were left out of a file because they are tied to another."""


def read_source(source: Mapping[str, Any] | PathLike) -> Source:
    """Everything in the source."""
    if isinstance(source, Mapping):
        return Source({str(key): value for key, value in source.items()}, {})
    if not isinstance(source, str | os.PathLike):
        hint = " Pass its state_dict()." if hasattr(source, "state_dict") else ""
        raise TypeError(f"{_OP} needs a mapping or a path, but got {type(source).__name__}.{hint}")
    path = Path(source)
    path = _entry_point(path) if path.is_dir() else path
    return _read_shards(path) if path.suffix == ".json" else _read_file(path)


def as_numpy(key: str, value: Any) -> NDArray[Any]:
    """An array or a PyTorch tensor as a NumPy array."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        # NumPy cannot take PyTorch's bfloat16 or float8, all of which float32 holds exactly.
        if value.is_floating_point() and value.itemsize < 4:
            value = value.float()
        value = value.numpy()
    if isinstance(value, Tensor | Mapping) or np.asarray(value).dtype.kind in "OSU":
        nested = isinstance(value, Mapping)
        hint = f" If that holds the weights, pass source[{key!r}]." if nested else ""
        raise TypeError(f"{_OP} needs a plain array at {key!r}, not {type(value).__name__}.{hint}")
    return np.asarray(value)


def _entry_point(folder: Path) -> Path:
    """The index in a folder, or else its only safetensors file."""
    for pattern in (
        "model.safetensors.index.json",
        "*.safetensors.index.json",
        "model.safetensors",
        "*.safetensors",
    ):
        # macOS leaves hidden "._" twins of files in archives and on shared drives.
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{_OP} cannot choose among {[path.name for path in found]} in {str(folder)!r}. "
                "Name one file, or add the index of the shards."
            )
    for path in sorted(folder.iterdir()):
        if path.suffix in _PICKLES:
            raise ValueError(f"{_OP} cannot read {str(path)!r}: it is a pickle, {CONVERT_A_PICKLE}")
    raise FileNotFoundError(f"{_OP} found no .safetensors file in {str(folder)!r}.")


def _read_file(path: Path) -> Source:
    with open_safetensors(_OP, path) as reader:
        if VERSION_KEY in (reader.metadata() or {}):
            raise ValueError(f"{_OP} cannot read {str(path)!r}: na.save wrote it. Use na.load.")
        values = {}
        for key in reader.keys():  # noqa: SIM118
            try:
                values[key] = reader.get_tensor(key)
            except (AttributeError, TypeError):
                dtype = reader.get_slice(key).get_dtype()
                raise ValueError(
                    f"{_OP} cannot read {str(path)!r}: {key!r} is {dtype}. Save it as float16."
                ) from None
        # safetensors.torch.save_model notes each tied key that it drops, with the one that it kept.
        noted = reader.metadata() or {}
        return Source(values, {a: b for a, b in noted.items() if b in values and a not in values})


def _read_shards(index: Path) -> Source:
    cannot = f"{_OP} cannot read {str(index)!r}"
    if not index.is_file():
        raise FileNotFoundError(f"{cannot}: there is no such file.")
    try:
        shard_of = json.loads(index.read_bytes())["weight_map"]
        names = {name: Path(name) for name in shard_of.values()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(
            f"{cannot}: it is not JSON with a 'weight_map' of keys to files."
        ) from None
    whole = Source({}, {})
    for name, relative in names.items():
        if relative.is_absolute() or ".." in relative.parts:
            raise ValueError(f"{cannot}: it names the shard {name!r}, which is outside its folder.")
        values, aliases = _read_file(index.parent / relative)
        whole.values.update({k: v for k, v in values.items() if shard_of.get(k, name) == name})
        whole.aliases.update(aliases)
    if absent := [key for key in shard_of if key not in whole.values and key not in whole.aliases]:
        raise ValueError(
            f"{cannot}: it places {absent[0]!r} in {shard_of[absent[0]]!r}, which lacks it. "
            "Download the shards again."
        )
    return whole
