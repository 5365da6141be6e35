"""Finding the state dict in a training checkpoint, beside its optimizer and its settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

_MAX_DEPTH = 3


def state_dict_in(op: str, contents: Mapping[Any, Any], entry: str | None) -> Mapping[Any, Any]:
    """The mapping at ``entry``, or else the only one that looks like a state dict.

    The model has no say: a network and its moving average both fit it, under some rename.
    """
    if entry is not None and not isinstance(entry, str):
        raise TypeError(f"{op} needs entry to be a string such as 'model', not {entry!r}.")
    if entry is None and _has_weights(contents):
        return contents
    nested = dict(_nested(contents, ()))
    if entry in nested:
        return nested[entry]
    candidates = _candidates(nested)
    if entry is not None:
        found = f"It has {candidates}." if candidates else "It nests no state dict: leave it out."
        raise ValueError(f"{op} found no entry {entry!r} in the source. {found}")
    if len(candidates) > 1:
        raise ValueError(
            f"{op} found several state dicts in the source: {candidates}. Choose one, as in "
            f"entry={candidates[0]!r}."
        )
    return nested[candidates[0]] if candidates else contents


def _nested(
    mapping: Mapping[Any, Any], path: tuple[str, ...]
) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """The mappings inside one by their dotted paths, other than an optimizer's state."""
    if len(path) == _MAX_DEPTH or "param_groups" in mapping:
        return
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield ".".join((*path, str(key))), value
            yield from _nested(value, (*path, str(key)))


def _candidates(nested: dict[str, Mapping[Any, Any]]) -> list[str]:
    """The mappings with a module's keys, and those with the same names but no dots.

    Failing those, any mapping of arrays alone.
    """
    names = {name for each in nested.values() if _has_weights(each) for name in _last_parts(each)}
    return [
        path
        for path, each in nested.items()
        if _has_weights(each)
        or (_has_only_arrays(each) and (not names or names & _last_parts(each)))
    ]


def _last_parts(mapping: Mapping[Any, Any]) -> set[str]:
    return {str(key).rpartition(".")[2] for key in mapping}


def _is_array(value: Any) -> bool:
    """Whether this has axes, as a loss or a score does not."""
    return bool(getattr(value, "shape", ()))


def _has_weights(mapping: Mapping[Any, Any]) -> bool:
    """Whether some array has a key such as a module gives."""
    return any(
        _is_array(value) and ("." in str(key) or key in ("weight", "bias"))
        for key, value in mapping.items()
    )


def _has_only_arrays(mapping: Mapping[Any, Any]) -> bool:
    values = mapping.values()
    return all(hasattr(value, "shape") for value in values) and any(map(_is_array, values))
