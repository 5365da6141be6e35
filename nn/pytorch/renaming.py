"""Turning a checkpoint's keys into a model's with ``rename``, and back."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from ..pytorch.pairs import enclosing_paths

Rename = Mapping[str, str] | Callable[[str], str | None]

_WRAPPERS = {"module", "_orig_mod"}  # Where DataParallel and torch.compile keep what they wrap.
_USE_LIKE = "Pass like=, the checkpoint whose keys to write."


class _Rule(NamedTuple):
    old: str
    new: str
    pattern: re.Pattern[str]
    """It has a group for each text that is replaced. What a ``*`` carries over is in none."""


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class Renamer:
    """A function from a checkpoint's key to the model's, or to None to leave it out.

    Args:
        op: The caller's name, for errors.
        rename: The user's rules or function.
        olds: The checkpoint's keys.
        keys: The model's keys.
    """

    def __init__(
        self, op: str, rename: Rename | None, olds: Collection[str], keys: Collection[str]
    ) -> None:
        self._function = rename if callable(rename) else None
        replacements = {} if callable(rename) else _as_replacements(op, rename)
        self._prefix = replacements.pop("", "")
        self._rules = [_rule(old, new, old) for old, new in replacements.items()]
        self._named = {part for old in replacements for part in old.split(".")}
        self._modules = {f"{path}." for key in keys for path in enclosing_paths(key)}
        self._outer = ""
        if any(f"{name}." in self._modules for name in _WRAPPERS):
            # A key alone cannot tell the model's own attribute from a wrapper around the model.
            fits = {}
            for prefix in _shared_wrappers(olds):
                self._outer = prefix
                fits[prefix] = len({self(old) for old in olds}.intersection(keys))
            self._outer = max(fits, key=fits.__getitem__)

    def __call__(self, old: str) -> str | None:
        key = (self._function or self._replaced)(self.unwrapped(old))
        return None if key is None else _without_wrappers(key, self._modules.__contains__)

    def unwrapped(self, old: str) -> str:
        """The key that is renamed. A function, or a rule that names a wrapper, still sees it."""

        def is_kept(path: str) -> bool:
            return path.split(".")[-2] in self._named or self._replaced(path) in self._modules

        old = old.removeprefix(self._outer)
        return old if self._function else _without_wrappers(old, is_kept)

    def unused(self, olds: Iterable[str], *, plain_too: bool) -> list[str]:
        """A line of an error for each rule with a ``*`` that matches no key, or for any such rule.

        Plain rules may serve several versions of a checkpoint, so some are expected to be spare.
        """
        rules = [rule for rule in self._rules if plain_too or "*" in rule.old]
        unused = _unmatched(rules, [self.unwrapped(old) for old in olds])
        return [f"rename: {rule.old!r} matches no key." for rule in unused]

    def _replaced(self, key: str) -> str:
        return self._prefix + _edited(key, _applicable(self._rules, key))


def _as_replacements(op: str, rename: Mapping[str, str] | None) -> dict[str, str]:
    if not rename:
        return {}
    if not isinstance(rename, Mapping) or not all(
        isinstance(each, str) for each in (*rename, *rename.values())
    ):
        raise TypeError(f"{op} needs rename to be a function, or strings such as {{'a.': ''}}.")
    for old, new in rename.items():
        if new.count("*") not in (0, old.count("*")):
            raise ValueError(
                f"{op} cannot rename {old!r} to {new!r}: the new name needs as many * as the old "
                "one, or none."
            )
    return dict(rename)


def _rule(old: str, new: str, bounds: str) -> _Rule:
    """A rule that finds ``old`` only where ``bounds`` would start and end at a dot or an end."""
    before = "" if bounds.startswith(".") else r"(?<![^.])"
    after = "" if bounds.endswith(".") else r"(?![^.])"
    if old.endswith("*"):
        after = "$"
    texts = map(re.escape, old.split("*"))
    between = ").*?(" if "*" in new else ".*?"
    return _Rule(old, new, re.compile(f"{before}({between.join(texts)}){after}"))


def _unmatched(rules: list[_Rule], keys: Collection[str]) -> list[_Rule]:
    return [rule for rule in rules if not any(map(rule.pattern.search, keys))]


def _applicable(rules: list[_Rule], key: str) -> list[tuple[_Rule, list[_Edit]]]:
    """The rules that apply, with their edits. Where they overlap, the leftmost or longest wins."""
    found = []
    for rule in rules:
        for match in rule.pattern.finditer(key):
            edits = [_Edit(*match.span(i), text) for i, text in enumerate(rule.new.split("*"), 1)]
            if edits := [edit for edit in edits if edit.text or edit.start < edit.end]:
                found.append((rule, edits))
    chosen: list[tuple[_Rule, list[_Edit]]] = []
    for rule, edits in sorted(found, key=lambda each: (each[1][0].start, -len(each[0].old))):
        taken = [edit for _, others in chosen for edit in others]
        if not any(a.start < b.end and b.start < a.end for a in edits for b in taken):
            chosen.append((rule, edits))
    return chosen


def _edited(key: str, applicable: list[tuple[_Rule, list[_Edit]]]) -> str:
    for start, end, text in sorted((e for _, edits in applicable for e in edits), reverse=True):
        key = key[:start] + text + key[end:]
    return key


def _without_wrappers(key: str, is_kept: Callable[[str], bool]) -> str:
    """Drop the wrappers' parts, unless ``is_kept`` accepts the path up to and including one."""
    *parts, name = key.split(".")
    path = ""
    for part in parts:
        if part not in _WRAPPERS or is_kept(f"{path}{part}."):
            path += f"{part}."
    return path + name


def _shared_wrappers(olds: Collection[str]) -> list[str]:
    """Each prefix of wrappers that all the keys have, from the empty one to the longest."""
    prefixes = [""]
    for part in next(iter(olds), "").split("."):
        prefix = f"{prefixes[-1]}{part}."
        if part not in _WRAPPERS or not all(old.startswith(prefix) for old in olds):
            break
        prefixes.append(prefix)
    return prefixes


# Undoing.


def original_keys(
    op: str, rename: Rename | None, wanted: Collection[str], keys: Collection[str]
) -> dict[str, str]:
    """The checkpoint's key for each of the ``wanted`` ones among a model's ``keys``.

    Every replacement is undone wherever it shows, and a dropped prefix is put back on every key.
    Where other keys might have loaded as well, or a key does not rename back, this raises.
    """
    if callable(rename):
        raise ValueError(f"{op} cannot undo a rename that is a function. {_USE_LIKE}")
    replacements = _as_replacements(op, rename)
    added = replacements.pop("", "")
    dropped = _dropped_prefix(op, replacements)
    inverses = [_rule(new, old, old) for old, new in replacements.items() if new]
    undone = _undone(op, inverses, {key: key.removeprefix(added) for key in wanted})
    bereft = [old for old in undone.values() if not old.startswith(dropped)]
    if len(tops := sorted({old.split(".")[0] if "." in old else "" for old in bereft})) > 1:
        raise ValueError(
            f"{op} cannot tell which of {tops} had the prefix {dropped!r}. {_USE_LIKE}"
        )
    originals = {key: dropped + old.removeprefix(dropped) for key, old in undone.items()}
    forward = Renamer(op, rename, originals.values(), keys)
    for key, old in originals.items():
        if forward(old) != key:
            raise ValueError(
                f"{op} found no key that rename turns into {key!r}. {_USE_LIKE} Or leave it out "
                "with ignore=."
            )
    if unused := _unmatched(inverses, [key.removeprefix(added) for key in keys]):
        raise ValueError(
            f"{op} cannot undo the rename of {unused[0].new!r}: {unused[0].old!r} matches no key "
            "of the model. Remove that rule, or pass like=, the checkpoint whose keys to write."
        )
    return originals


def _dropped_prefix(op: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        is_open_ended = new.endswith("*") and not old.endswith("*")
        if is_open_ended or old.count("*") != new.count("*"):
            raise ValueError(f"{op} cannot tell what the * in {old!r} stood for. {_USE_LIKE}")
    dropped = [old for old, new in replacements.items() if not new]
    if not dropped:
        return ""
    if len(dropped) > 1 or dropped[0].startswith(".") or not dropped[0].endswith("."):
        raise ValueError(f"{op} cannot tell where in a key rename dropped {dropped}. {_USE_LIKE}")
    return dropped[0]


def _undone(op: str, inverses: list[_Rule], texts: dict[str, str]) -> dict[str, str]:
    """The values of ``texts``, with the replacements made the other way."""
    firsts: dict[_Rule, tuple[str, str]] = {}
    undone = {}
    for key, text in texts.items():
        applicable = _applicable(inverses, text)
        for rule, edits in applicable:
            cannot_tell = f"{op} cannot tell whether {rule.old!r} in {text!r} was"
            if len(olds := [each.new for each in inverses if each.old == rule.old]) > 1:
                raise ValueError(f"{cannot_tell} {' or '.join(map(repr, olds))}. {_USE_LIKE}")
            # In a second place, the checkpoint may have had the new name. None has an adapter's.
            place = _place(text, edits[-1])
            first_place, first = firsts.setdefault(rule, (place, text))
            if place != first_place and not rule.old.endswith(("lora_a", "lora_b")):
                raise ValueError(
                    f"{cannot_tell} {rule.new!r}: the model has it in {first!r} too. {_USE_LIKE}"
                )
        undone[key] = _edited(text, applicable)
    return undone


def _place(key: str, edit: _Edit) -> str:
    """What precedes an edit, without the numbers of blocks. A layer's own number is kept."""
    if edit.start == edit.end == 0:  # A prefix that is put back: its place is the top module.
        return key.split(".")[0] if "." in key else ""
    before = key[: edit.start + key.startswith(".", edit.start)]
    is_in_layer = len(before) > key.rfind(".")
    number = r"(?<![^.])\d+(?=\..)" if is_in_layer else r"(?<![^.])\d+(?=\.)"
    return re.sub(number, "*", before)
