"""From a type annotation to its check: patterns, within unions, tuples, lists and dicts."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Protocol, Union, cast, get_args, get_origin

import jax
import numpy as np

from named_axis.annotations.patterns import Bindings, Mismatch, Pattern
from named_axis.annotations.postponed import Scope, Unknown, evaluate
from named_axis.tensor import Tensor

_SCALARS = (int, float, complex, np.generic, jax.Array)
_PROBE = object()
"""Starts a walk that only finds out whether a recursive annotation names any axes."""


class Check(Protocol):
    """What an annotation asks of a value. Its ``str`` says so in a message."""

    def applies_to(self, value: object) -> bool:
        """Whether a value is of the kind that it checks: a Tensor, a sequence or a mapping."""

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        """Add a value's extents to those ``seen``, or raise ``Mismatch``."""


@dataclass
class _Fields:
    """A tuple with an annotation for each item."""

    items: Sequence[Check | None]
    labels: Sequence[str]

    def __str__(self) -> str:
        return f"a tuple of {len(self.items)}"

    def applies_to(self, value: object) -> bool:
        return isinstance(value, tuple | list)

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        if not self.applies_to(value) or len(value) != len(self.items):
            raise Mismatch(place, self, value)
        for item, label, each in zip(self.items, self.labels, value, strict=True):
            if item:
                item.check(each, place + label, seen)


@dataclass
class Items:
    """A collection, or the values of a mapping, with one annotation for all."""

    item: Check
    kind: type

    def __str__(self) -> str:
        return f"a {'mapping' if self.kind is Mapping else 'collection'} of {self.item}"

    def applies_to(self, value: object) -> bool:
        return isinstance(value, self.kind) and not isinstance(value, Tensor)

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        if not self.applies_to(value):
            raise Mismatch(place, self, value)
        pairs = value.items() if self.kind is Mapping else enumerate(value)
        if isinstance(value, Collection):  # Checking an iterator would consume it.
            for key, each in pairs:
                self.item.check(each, f"{place}[{key!r}]", seen)


@dataclass
class Either:
    """A union. The first of its checks that fits is the one that counts."""

    checks: Sequence[Check]
    others: Sequence[Any]
    """The alternatives that name no axes."""

    def __str__(self) -> str:
        names = ["None" if each is NoneType else _name(each) for each in self.others]
        return " or ".join([*map(str, self.checks), *names])

    def applies_to(self, value: object) -> bool:
        return any(check.applies_to(value) for check in self.checks)

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        failures = []
        for check in self.checks:
            if check.applies_to(value):
                trial = dict(seen)
                try:
                    check.check(value, place, trial)
                except Mismatch as failure:
                    failures.append(failure)
                else:
                    seen.update(trial)
                    return
        if any(_admits(other, value, is_claimed=bool(failures)) for other in self.others):
            return
        if len(failures) == 1:
            raise failures[0]
        reasons = (each.reason if isinstance(value, Tensor) else str(each) for each in failures)
        raise Mismatch(place, self, value, " ".join(dict.fromkeys(reasons)))


@dataclass
class _Recursion:
    """An annotation within itself, which is followed only as deep as the values go."""

    hint: Any
    scope: Scope

    def __str__(self) -> str:
        return "the same"

    @cached_property
    def _check(self) -> Check:
        return cast(Check, check_for(self.hint, self.scope))

    def applies_to(self, value: object) -> bool:
        return self._check.applies_to(value)

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        self._check.check(value, place, seen)


def _name(hint: Any) -> str:
    return "another type" if hint is Unknown else getattr(hint, "__name__", str(hint))


def _admits(hint: Any, value: object, *, is_claimed: bool) -> bool:
    """Whether a value may be of a type that names no axes."""
    if hint is Any:
        return True
    if hint in (bool, int, float, complex):  # jit makes an array of a number.
        return isinstance(value, _SCALARS) and np.ndim(value) == 0
    if hint is Unknown:
        return not is_claimed
    try:
        return isinstance(value, hint)
    except TypeError:  # It is not a plain class: list[int], a Literal, a protocol.
        if is_claimed and any(isinstance(leaf, Tensor) for leaf in _leaves(value)):
            return False
        origin = get_origin(hint)
        return not isinstance(origin, type) or issubclass(type(value), origin)


def _leaves(value: object) -> list[Any]:
    return jax.tree.leaves(value, is_leaf=lambda each: isinstance(each, Tensor))


def check_for(hint: Any, scope: Scope, within: tuple[Any, ...] = ()) -> Check | None:
    """The check of an annotation, or None if it names no axes.

    ``within`` has the annotations around it, by which a recursive one is known.
    """
    if any(hint is each or (isinstance(hint, str) and hint == each) for each in within):
        names_axes = within[0] is not _PROBE and check_for(hint, scope, (_PROBE,))
        return _Recursion(hint, scope) if names_axes else None
    within = (*within, hint)
    if (meant := _meaning(hint, scope)) is not hint:
        return check_for(meant, scope, within)
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin is Annotated:
        patterns = [each for each in arguments if isinstance(each, Pattern)]
        return patterns[0] if patterns else check_for(arguments[0], scope, within)
    if origin in (Union, UnionType):
        pairs = [(each, check_for(each, scope, within)) for each in arguments]
        checks = [check for _, check in pairs if check]
        others = [_meaning(each, scope) for each, check in pairs if not check]
        return Either(checks, others) if checks else None
    if origin is tuple and arguments[-1:] != (...,):
        return _fields({f"[{i}]": each for i, each in enumerate(arguments)}, scope, within)
    if isinstance(origin, type) and issubclass(origin, Iterable) and arguments:
        kind = Mapping if issubclass(origin, Mapping) else Iterable
        item = check_for(arguments[-1 if kind is Mapping else 0], scope, within)
        return item and Items(item, kind)
    if isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields"):
        module = getattr(sys.modules.get(hint.__module__), "__dict__", scope.module)
        written = getattr(hint, "__annotations__", {})
        fields = {f".{name}": written.get(name) for name in hint._fields}
        return _fields(fields, Scope(module, scope.local), within)
    return None


def _meaning(hint: Any, scope: Scope) -> Any:
    """What a string, or an alias made by a ``type`` statement, stands for."""
    if isinstance(hint, ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        return evaluate(hint, scope)
    if type(hint).__name__ == "TypeAliasType":
        try:
            return hint.__value__
        except NameError:
            return Unknown
    return hint


def _fields(hints: dict[str, Any], scope: Scope, within: tuple[Any, ...]) -> Check | None:
    items = [check_for(hint, scope, within) for hint in hints.values()]
    return _Fields(items, list(hints)) if any(items) else None
