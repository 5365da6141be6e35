"""Writing a file all or nothing, and opening a safetensors file with errors that say why not."""

from __future__ import annotations

import json
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

PathLike: TypeAlias = str | os.PathLike[str]

CONVERT_A_PICKLE = (
    "such as torch.save writes, and is never unpickled because that can run code. Convert it where "
    "PyTorch is installed: safetensors.torch.save_file({key: value.clone().contiguous() for key, "
    "value in torch.load(path, weights_only=True).items()}, 'model.safetensors')."
)

_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # The limit of the safetensors format.
_ZIP = b"PK\x03\x04"
_PICKLES = tuple(b"\x80" + bytes([protocol]) for protocol in range(2, 6))


def write_atomically(path: PathLike, write: Callable[[Path], None]) -> None:
    """Have ``write`` fill a temporary file, which then replaces ``path`` in one step.

    Whatever goes wrong, ``path`` holds either its old contents or all of the new. It keeps its
    permissions, and a symbolic link keeps pointing at it. Only a killed process leaves anything
    behind: a folder ``.<name>.<random>.tmp`` beside ``path``.
    """
    target = Path(os.path.realpath(path))
    _require_replaceable(os.fspath(path), target)
    # A folder, because some writers put temporary files of their own beside the one given.
    with tempfile.TemporaryDirectory(".tmp", f".{target.name[:50]}.", target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        write(draft)
        with draft.open("rb+") as file:
            with suppress(PermissionError):  # FAT and some network mounts have no permissions.
                draft.chmod(mode)
            os.fsync(file.fileno())
        draft.replace(target)
    sync(target.parent)


def _require_replaceable(name: str, target: Path) -> None:
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {name!r}: it is a folder. Name a file inside it.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {name!r}: it is a device, a pipe or a socket. Name a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {name!r}: there is no folder {str(target.parent)!r}. Create it first."
        )


def sync(path: Path) -> None:
    """Make a file, or a rename in a folder, survive a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_safetensors(
    op: str, path: str, arrays: dict[str, NDArray[Any]], metadata: dict[str, str]
) -> None:
    """Write a safetensors file all or nothing. A failure is an ``OSError``."""
    try:
        write_atomically(path, lambda draft: safetensors.numpy.save_file(arrays, draft, metadata))
    except safetensors.SafetensorError as error:
        message = f"{op} could not write {path!r}, and left it as it was: {error}"
        # safetensors passes on the errno only as Rust prints it, and callers test for ENOSPC.
        errno = re.search(r"os error (\d+)", str(error))
        raise (OSError(int(errno[1]), message) if errno else OSError(message)) from None


@contextmanager
def open_safetensors(op: str, path: PathLike) -> Iterator[Any]:
    """A ``safetensors.safe_open`` reader that gives NumPy arrays, bfloat16 included.

    A missing file or a folder raises the usual ``OSError``, and bad contents a ``ValueError``.
    """
    file = Path(path)
    cannot = f"{op} cannot read {os.fspath(path)!r}"
    if file.is_dir():
        raise IsADirectoryError(f"{cannot}: it is a folder. Name a .safetensors file inside it.")
    if not file.exists():
        raise FileNotFoundError(f"{cannot}: there is no such file.")
    if not file.is_file():
        raise OSError(f"{cannot}: it is a device, a pipe or a socket. Name a file.")
    try:
        reader = safetensors.safe_open(file, framework="np")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{cannot}: {_diagnose(file, error)}") from None
    with reader:
        yield reader


def _diagnose(file: Path, error: Exception) -> str:
    """Why safetensors refused a file."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        start = stream.read(64)
    header = int.from_bytes(start[:_LENGTH_BYTES], "little")
    again = "Copy or download it again."
    if start[_LENGTH_BYTES:].startswith(b"{") and header <= _LONGEST_HEADER:
        if size < _LENGTH_BYTES + header:
            return f"it is truncated, and ends within its header after {size} bytes. {again}"
        if _described_size(file, header) not in (size, None):
            return (
                f"it is truncated or has bytes added: its size, {size} bytes, is not what its "
                f"header describes. {again}"
            )
        return f"its header is damaged ({error}). {again}"
    if start.startswith((_ZIP, *_PICKLES)):
        kind = "zip archive" if start.startswith(_ZIP) else "pickle"
        return f"it is a {kind}, {CONVERT_A_PICKLE}"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the file itself with 'git lfs pull'."
    if size <= _LENGTH_BYTES:
        return f"it is empty or truncated, with only {size} bytes. {again}"
    return "it is not a safetensors file."


def _described_size(file: Path, header: int) -> int | None:
    """The size that a file should have, or None if its header does not say."""
    with file.open("rb") as stream:
        stream.seek(_LENGTH_BYTES)
        text = stream.read(header)
    try:
        arrays = json.loads(text)
        arrays.pop("__metadata__", None)
        data: int = max((array["data_offsets"][1] for array in arrays.values()), default=0)
        return _LENGTH_BYTES + header + data
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
