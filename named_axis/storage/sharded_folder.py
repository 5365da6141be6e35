"""The folder of a sharded checkpoint: numbered saves, each complete once it has its index.

Orbax's ``force=True`` deletes a checkpoint before it writes the next. So each save gets a new
subfolder, and the one before it is removed only afterwards.
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from named_axis.storage.checkpoint_format import Entry, parse_entry
from named_axis.storage.files import sync, write_atomically

VERSION = 1
ARRAYS = "orbax"
INDEX = "named_axis.json"

_SAVE = re.compile(r"named_axis-save-([1-9][0-9]*)")
# All that a save writes, with the temporary names of Orbax and of write_atomically.
_CONTENTS = (INDEX, f".{INDEX}.*.tmp", ARRAYS, f"{ARRAYS}.orbax-checkpoint-tmp*")


def save_path(folder: Path, number: int) -> Path:
    return folder / f"named_axis-save-{number}"


def _numbers(folder: Path) -> list[int]:
    matches = [_SAVE.fullmatch(child.name) for child in folder.iterdir()]
    return sorted(int(match[1]) for match in matches if match)


def _last_complete(folder: Path) -> Path | None:
    saves = [save_path(folder, number) for number in reversed(_numbers(folder))]
    return next((save for save in saves if (save / INDEX).exists()), None)


# Writing.


def begin(folder: Path) -> int:
    """Make an empty subfolder for a new save, and return its number."""
    folder.mkdir(parents=True, exist_ok=True)
    number = max(_numbers(folder), default=0) + 1
    prune(folder)  # What a killed save left may hold the space that this one needs.
    save_path(folder, number).mkdir()
    return number


def commit(save: Path, entries: list[Entry], checksums: dict[str, int]) -> None:
    """Write a save's index, after its arrays. From then on it is the save that loads."""
    for path in save.rglob("*"):  # Orbax does not sync its own metadata.
        sync(path)
    contents = {"version": VERSION, "index": list(map(asdict, entries)), "crc32": checksums}
    index = json.dumps(contents | {"sha256": _checksum(contents)})

    def write(draft: Path) -> None:
        draft.write_text(index, encoding="utf-8")

    write_atomically(save / INDEX, write)
    sync(save.parent)
    prune(save.parent)


def _checksum(contents: dict[str, Any]) -> str:
    text = json.dumps([contents["index"], contents["crc32"]])
    return hashlib.sha256(text.encode()).hexdigest()


def prune(folder: Path) -> None:
    """Remove every save but the last complete one. Failures are left for the next call."""
    keep = _last_complete(folder)
    for number in _numbers(folder):
        save = save_path(folder, number)
        if save != keep and not save.is_symlink():
            with suppress(OSError):
                _remove(save)


def _remove(save: Path) -> None:
    """Remove what a save wrote, its index first, and then its subfolder if that is empty."""
    for pattern in _CONTENTS:
        for path in save.glob(pattern):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
    save.rmdir()


# Reading.


def read_index(folder: Path, cannot: str) -> tuple[Path, list[Entry], dict[str, int]]:
    """The last complete save, its entries and its checksums. Errors begin with ``cannot``."""
    save = _require_save(folder, cannot)
    try:
        contents = json.loads((save / INDEX).read_bytes())
        version = contents["version"]
        if version == VERSION:
            # Older saves have no checksums.
            if "sha256" in contents and contents["sha256"] != _checksum(contents):
                raise ValueError("it does not match its checksum")
            return save, list(map(parse_entry, contents["index"])), contents.get("crc32", {})
        if version < VERSION:
            raise ValueError(f"there is no version {version!r}")
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{cannot}: its index is damaged ({error}). Use another copy.") from None
    raise ValueError(
        f"{cannot}: its format, version {version}, is newer than the version {VERSION} that this "
        "named_axis reads. Upgrade named_axis."
    )


def _require_save(folder: Path, cannot: str) -> Path:
    if not folder.exists():
        raise FileNotFoundError(f"{cannot}: there is no such folder.")
    if not folder.is_dir():
        raise NotADirectoryError(f"{cannot}: it is a file. If na.save wrote it, use na.load.")
    if save := _last_complete(folder):
        return save
    if (folder / INDEX).exists():
        cause = "it is a part of a checkpoint. Name the folder above it."
    elif _numbers(folder):
        cause = f"no save in it has a {INDEX}. The first was cut short, or the copy is incomplete."
    else:
        cause = "it holds nothing that na.save_sharded wrote."
    raise FileNotFoundError(f"{cannot}: {cause}")
