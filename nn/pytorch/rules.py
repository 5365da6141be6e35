"""The options that turn a checkpoint's keys into a model's, and their inverses."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

Rename = Mapping[str, str] | Callable[[str], str | None]
Fuse = Mapping[str, Sequence[str]]
Globs = str | Iterable[str]

_USE_LIKE = "Pass like=, the checkpoint whose keys to write."


def as_globs(op: str, name: str, patterns: Globs) -> list[str]:
    if not isinstance(patterns, Iterable):
        raise TypeError(f"{op} needs {name} to be globs, such as '*.weight', not {patterns!r}.")
    return [patterns] if isinstance(patterns, str) else list(patterns)


def as_stacks(op: str, patterns: Globs | None) -> list[str] | None:
    return None if patterns is None else as_globs(op, "stacks", patterns)


def matches(patterns: list[str], *keys: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns for key in keys)


def unused_transposes(patterns: list[str], keys: Collection[str]) -> list[str]:
    """A line of an error for each glob that matches none of the keys."""
    unused = [pattern for pattern in dict.fromkeys(patterns) if not matches([pattern], *keys)]
    return [f"transpose: {pattern!r} matches no key." for pattern in unused]


# Renaming.


def renamer(op: str, rename: Rename | None) -> Callable[[str], str | None]:
    """``rename`` as a function from a checkpoint's key to the model's."""
    if callable(rename):
        return rename
    if not rename:
        return str
    if not isinstance(rename, Mapping) or not all(isinstance(new, str) for new in rename.values()):
        raise TypeError(f"{op} needs rename to be a function, or strings such as {{'a.': ''}}.")
    prefix = rename.get("", "")
    longest_first = sorted((old for old in rename if old), key=len, reverse=True)
    if not longest_first:
        return lambda key: prefix + key
    pattern = re.compile("|".join(_whole_parts_pattern(old, old) for old in longest_first))
    return lambda key: prefix + pattern.sub(lambda match: rename[match[0]], key)


def _whole_parts_pattern(old: str, text: str) -> str:
    """A pattern that finds ``text`` only where ``old`` would start and end at a dot or an end."""
    before = "" if old.startswith(".") else r"(?<![^.])"
    after = "" if old.endswith(".") else r"(?![^.])"
    return before + re.escape(text) + after


def original_keys(op: str, rename: Rename | None, keys: Collection[str]) -> dict[str, str]:
    """The checkpoint's key for each of the model's.

    Every replacement is undone wherever it shows, and a dropped prefix is put back on every key.
    Where other keys might have loaded as well, or a key does not rename back, this raises.
    """
    if callable(rename):
        raise ValueError(f"{op} cannot undo a rename that is a function. {_USE_LIKE}")
    forward = renamer(op, rename)
    rename = rename or {}
    dropped = _dropped_prefix(op, rename)
    bare = {key: key.removeprefix(rename.get("", "")) for key in keys}
    replacements = {old: new for old, new in rename.items() if old and new}
    undone = _undo_replacements(op, replacements, bare)
    bereft = [old for old in undone.values() if not old.startswith(dropped)]
    if len(tops := sorted({old.split(".")[0] if "." in old else "" for old in bereft})) > 1:
        raise ValueError(
            f"{op} cannot tell which of {tops} had the prefix {dropped!r}. {_USE_LIKE}"
        )
    originals = {}
    for key, old in undone.items():
        originals[key] = old if old.startswith(dropped) else dropped + old
        if forward(originals[key]) != key:
            raise ValueError(
                f"{op} found no key that rename turns into {key!r}. {_USE_LIKE} Or leave it out "
                "with ignore=."
            )
    return originals


def _dropped_prefix(op: str, rename: Mapping[str, str]) -> str:
    dropped = [old for old, new in rename.items() if old and not new]
    if not dropped:
        return ""
    if len(dropped) > 1 or dropped[0].startswith(".") or not dropped[0].endswith("."):
        raise ValueError(f"{op} cannot tell where in a key rename dropped {dropped}. {_USE_LIKE}")
    return dropped[0]


def _undo_replacements(
    op: str, replacements: dict[str, str], texts: dict[str, str]
) -> dict[str, str]:
    """The values of ``texts``, with the replacements made the other way."""
    if not replacements:
        return texts
    olds = sorted(replacements, key=lambda old: len(replacements[old]), reverse=True)
    pattern = re.compile(
        "|".join(f"({_whole_parts_pattern(old, replacements[old])})" for old in olds)
    )
    firsts: dict[str, re.Match[str]] = {}

    def undo(match: re.Match[str]) -> str:
        old = next(old for old, found in zip(olds, match.groups(), strict=True) if found)
        new = match[0]
        cannot_tell = f"{op} cannot tell whether {new!r} in {match.string!r} was"
        if len(candidates := [each for each in olds if replacements[each] == new]) > 1:
            raise ValueError(f"{cannot_tell} {' or '.join(map(repr, candidates))}. {_USE_LIKE}")
        # In a second place, the checkpoint may have had the new name. None has an adapter's.
        first = firsts.setdefault(old, match)
        if _place(first) != _place(match) and not new.endswith(("lora_a", "lora_b")):
            raise ValueError(
                f"{cannot_tell} {old!r}: the model has it in {first.string!r} too. {_USE_LIKE}"
            )
        return old

    return {key: pattern.sub(undo, text) for key, text in texts.items()}


def _place(match: re.Match[str]) -> str:
    """What precedes a match, without the numbers of blocks. A layer's own number is kept."""
    owner, _, _ = match.string.rpartition(".")
    is_in_layer = match.start() > len(owner)
    number = r"(?<![^.])\d+(?=\..)" if is_in_layer else r"(?<![^.])\d+(?=\.)"
    return re.sub(number, "*", match.string[: match.start()])


# Fusing.


def fused_parts(op: str, fuse: Fuse | None, keys: Collection[str]) -> dict[str, list[str]]:
    """Those of a model's keys that ``fuse`` names by their endings, each with its parts' keys."""
    if fuse is None:
        return {}
    if not isinstance(fuse, Mapping) or not all(map(_is_fusion, fuse.items())):
        raise TypeError(
            f"{op} needs fuse to give the parts of each key in order, as in {{'in_proj_weight': "
            f"('query.weight', 'key.weight', 'value.weight')}}, but got {fuse!r}."
        )
    parts_of = {}
    for ending in sorted(fuse, key=len):  # The longest ending of a key comes last, and wins.
        fused = [key for key in keys if f".{key}".endswith(f".{ending}")]
        if not fused:
            raise ValueError(f"{op} cannot fuse {ending!r}: no key of the model ends with it.")
        for key in fused:
            parts_of[key] = [key.removesuffix(ending) + part for part in fuse[ending]]
    taken = {key for key in keys if key not in parts_of}
    for key, parts in parts_of.items():
        for part in parts:
            if part in taken:
                raise ValueError(
                    f"{op} cannot fuse {part!r} into {key!r}: it has another place in the model."
                )
            taken.add(part)
    return parts_of


def _is_fusion(entry: tuple[object, object]) -> bool:
    ending, parts = entry
    if not isinstance(parts, tuple | list) or not parts:
        return False
    return all(isinstance(each, str) and each for each in (ending, *parts))
