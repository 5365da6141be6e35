"""The options that select a checkpoint's keys by globs, and that fuse its weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

Fuse = Mapping[str, Sequence[str]]
Globs = str | Iterable[str]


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
