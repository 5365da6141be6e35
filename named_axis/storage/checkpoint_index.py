"""Write a checkpoint's index, and validate its checksum and size when reading it."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import fields
from typing import Any

from named_axis.storage.checkpoint_format import (
    Entry,
    Step,
    dict_key,
    parse_entry,
    stored_type,
)
from named_axis.storage.safetensors_io import Contents

VERSION = 1
VERSION_KEY = "named_axis.version"
_INDEX_KEY = "named_axis.index"
_CHECKSUM_KEY = "named_axis.index_sha256"

MAX_DEPTH = 1000
MAX_GAPS = 1_000_000
"""Positions in lists that hold no leaf. Loading fills each with None, so they cost memory."""

DAMAGE = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
"""What reading JSON of the wrong form can raise."""

_FIELDS = [field.name for field in fields(Entry)]


def as_metadata(entries: list[Entry]) -> dict[str, str]:
    """The safetensors metadata of a checkpoint, after checking that it can be read back."""
    described = [{name: getattr(entry, name) for name in _FIELDS} for entry in entries]
    try:
        index = json.dumps(described, separators=(",", ":"))
        _parse(index)
    except DAMAGE as error:
        raise ValueError(f"save got a tree that load could not read back: {error}.") from None
    return {VERSION_KEY: str(VERSION), _INDEX_KEY: index, _CHECKSUM_KEY: _checksum(index)}


def _checksum(index: str) -> str:
    return hashlib.sha256(index.encode()).hexdigest()


def read_index(op: str, path: str, file: Contents) -> list[Entry]:
    """The entries of an open checkpoint, after checking them against its arrays."""
    cannot = f"{op} cannot read {path!r}"
    if VERSION_KEY not in file.metadata:
        raise ValueError(
            f"{cannot}: it is a safetensors file that na.save did not write, so it has no axis "
            "names. For PyTorch weights, use nn.load_torch_state_dict."
        )
    version = file.metadata[VERSION_KEY]
    if re.fullmatch(r"[0-9]{1,9}", version) and int(version) > VERSION:
        raise ValueError(
            f"{cannot}: its format, version {version}, is newer than the version {VERSION} that "
            "this named_axis reads. Upgrade named_axis."
        )
    try:
        if version != str(VERSION):
            raise ValueError(f"there is no version {version!r}")
        index = file.metadata[_INDEX_KEY]
        entries = _parse(index)
        _require_arrays(file, entries)
        # Files from the first release have none.
        if file.metadata.get(_CHECKSUM_KEY) not in (None, _checksum(index)):
            raise ValueError("it does not match its checksum")
    except DAMAGE as error:
        raise ValueError(
            f"{cannot}: its index is damaged ({error!s:.300}). Use another copy."
        ) from None
    return entries


def _parse(index: str) -> list[Entry]:
    described = json.loads(index)
    if not isinstance(described, list):
        raise ValueError("it is not a list")
    entries = [parse_entry(each) for each in described]
    _require_a_tree([path for entry in entries for path in entry.paths])
    return entries


def _require_a_tree(paths: list[list[Step]]) -> None:
    """Raise unless the paths form a tree of bounded depth and size, with one leaf each."""
    leaf: dict[Any, Any] = {}
    root: dict[Any, Any] = {}
    lists: dict[int, dict[Any, Any]] = {}
    for path in paths:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        parent = root
        key: str | int | None = None
        for step in path:
            parent = parent.setdefault(key, {})
            if parent is leaf:
                break
            key = dict_key(step)
            if isinstance(step, list):
                lists[id(parent)] = parent
        if parent is leaf or key in parent:
            where = "/".join(str(dict_key(step)) for step in path)
            raise ValueError(f"the leaf at {where or '.'} overlaps another")
        parent[key] = leaf
    if sum(map(_gaps, lists.values())) > MAX_GAPS:
        raise ValueError(f"its lists have more than {MAX_GAPS:,} positions without a leaf")


def _gaps(children: dict[Any, Any]) -> int:
    positions = [key for key in children if isinstance(key, int) and key >= 0]
    return max(positions) + 1 - len(positions)


def _require_arrays(file: Contents, entries: list[Entry]) -> None:
    unlisted = dict(file.arrays)
    for entry in entries:
        if entry.kind == "python":
            continue
        key = entry.keys[0]
        if key not in unlisted:
            raise ValueError(f"the array {key} is absent")
        stored = unlisted.pop(key)
        dtype, shape = stored_type(entry)
        if stored.shape != shape:
            raise ValueError(f"the array {key} has the shape {stored.shape}, not {shape}")
        if stored.dtype != dtype:
            raise ValueError(f"the array {key} has the dtype {stored.dtype}, not {dtype}")
    if unlisted:
        raise ValueError(f"it leaves out the array {next(iter(unlisted))}")
