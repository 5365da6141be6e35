"""Reading a PyTorch state dict from a mapping, a safetensors file or a folder of shards."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from named_axis.storage.checkpoint_index import DAMAGE, VERSION_KEY
from named_axis.storage.files import PathLike, expanded, require_readable
from named_axis.storage.host_arrays import is_numeric, plain_array
from named_axis.storage.safetensors_io import CONVERT_A_PICKLE, StoredArray, open_safetensors
from named_axis.tensor import Tensor

PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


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
def open_source(op: str, source: Mapping[str, Any] | PathLike) -> Iterator[Source]:
    """Everything in the source. Its files stay open until the block ends."""
    if isinstance(source, Mapping):
        yield Source({str(key): value for key, value in source.items()}, {})
        return
    if not isinstance(source, str | os.PathLike):
        hint = " Pass its state_dict()." if hasattr(source, "state_dict") else ""
        raise TypeError(f"{op} needs a mapping or a path, but got {type(source).__name__}.{hint}")
    path = expanded(source)
    if path.is_dir():
        path = _named_by_config(op, path) or _entry_point(op, path)
    with ExitStack() as files:
        open_path = _open_shards if path.suffix == ".json" else _open_file
        yield open_path(op, path, files)


def as_array(op: str, key: str, value: Any) -> NDArray[Any] | StoredArray:
    """A value of a source as a NumPy array, unless it is still in its file."""
    if isinstance(value, StoredArray):
        return value
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        # NumPy cannot take PyTorch's bfloat16 or float8, all of which float32 holds exactly.
        if value.is_floating_point() and value.itemsize < 4:
            value = value.float()
        elif value.is_complex() and value.itemsize < 8:
            value = value.cfloat()
        value = value.numpy(force=True)
    if not isinstance(value, Tensor | Mapping):
        array = plain_array(op, repr(key), value)
        if is_numeric(array.dtype):
            return array
    nested = isinstance(value, Mapping)
    hint = f" If that holds the weights, pass source[{key!r}]." if nested else ""
    raise TypeError(f"{op} needs a plain array at {key!r}, not {type(value).__name__}.{hint}")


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
    for pattern in (
        "model.safetensors",  # save_pretrained leaves the index of an earlier save beside it.
        "model.safetensors.index.json",
        "*.safetensors.index.json",
        "*.safetensors",
    ):
        # macOS leaves hidden "._" copies of files in archives and on shared drives.
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"{op} cannot choose among {[path.name for path in found]} in {str(folder)!r}. "
                "Name one file, or add the index of the shards."
            )
    for path in sorted(folder.iterdir()):
        if path.suffix in PICKLES:
            raise ValueError(f"{op} cannot read {str(path)!r}: it is a pickle, {CONVERT_A_PICKLE}")
    raise FileNotFoundError(f"{op} found no .safetensors file in {str(folder)!r}.")


def _open_file(op: str, path: Path, files: ExitStack) -> Source:
    metadata, arrays = files.enter_context(open_safetensors(op, path))
    if VERSION_KEY in metadata:
        raise ValueError(f"{op} cannot read {str(path)!r}: na.save wrote it. Use na.load.")
    # safetensors.torch.save_model notes each tied key that it drops, with the one that it kept.
    aliases = {key: kept for key, kept in metadata.items() if kept in arrays and key not in arrays}
    return Source(arrays, aliases)


def _open_shards(op: str, index: Path, files: ExitStack) -> Source:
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
        values, aliases = _open_file(op, _listed_file(op, index, name), files)
        whole.values.update({k: v for k, v in values.items() if shard_of.get(k, name) == name})
        whole.aliases.update(aliases)
    if absent := [key for key in shard_of if key not in whole.values and key not in whole.aliases]:
        raise ValueError(
            f"{cannot}: it places {absent[0]!r} in {shard_of[absent[0]]!r}, which lacks it. "
            "Download the shards again."
        )
    return whole
