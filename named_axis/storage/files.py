"""Resolve paths, and write files atomically."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def as_file_name(op: str, path: PathLike) -> str:
    """The path as the caller wrote it, for error messages."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{op} needs a path as its first argument, but got {type(path).__name__}.")
    return os.fspath(path)


def expanded(path: PathLike) -> Path:
    """A path with a leading ``~`` replaced by the home folder."""
    return Path(os.path.expanduser(path))  # Path.expanduser would refuse a file named "~draft".


def require_readable(cannot_read: str, file: Path) -> None:
    """Raise the usual ``OSError``, starting with ``cannot_read``, unless this is a regular file."""
    if file.is_dir():
        raise IsADirectoryError(f"{cannot_read}: it is a folder. Name a file inside it.")
    if not file.exists():
        raise FileNotFoundError(f"{cannot_read}: there is no such file.")
    if not file.is_file():
        raise OSError(f"{cannot_read}: it is a device, a pipe or a socket. Name a file.")


def write_atomically(path: PathLike, write: Callable[[Path], None]) -> None:
    """Have ``write`` fill a temporary file, which then replaces ``path`` in one step.

    Whatever goes wrong, ``path`` holds either its old contents or all of the new. It keeps its
    permissions, and a symbolic link keeps pointing at it. Only a killed process leaves anything
    behind: a folder ``.<name>.<random>.tmp`` beside ``path``.
    """
    target = Path(os.path.realpath(expanded(path)))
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
    """``fsync`` a file or a folder, where the system supports it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
