"""Parsing ``Float[Tensor, "batch embed"]``, and checking a Tensor by it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from named_axis.core.axes import CACHE_SIZE, Shape, Signature, bind, minus
from named_axis.core.base import signature_of
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.tensor import Tensor

DTYPES: dict[str, Any] = {
    "Float": jnp.floating,
    "Int": jnp.integer,
    "Bool": jnp.bool_,
    "Shaped": None,
}
_FREE = "_"


class Mismatch(Exception):
    """A value that does not fit its annotation. The message starts with where the value is."""

    def __init__(self, place: str, wanted: object, value: object, reason: str = "") -> None:
        message = f"{place} should be {wanted}, but is {_described(value)}. {reason}"
        super().__init__(message.strip())
        self.reason = reason


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.shape} of {value.dtype}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None:
        return "None"
    if isinstance(value, jax.Array):  # Its own class is private.
        return "of type jax.Array"
    kind = type(value)
    return f"of type {kind.__module__}.{kind.__name__}".replace(" builtins.", " ")


Bindings = dict[str, tuple[Any, str]]
"""Within one call: the extent of each name and the shape of each ``*rest``, and where it was."""


@dataclass(frozen=True)
class Pattern:
    """A kind of dtype, and the axes that a string lists."""

    kind: str
    text: str
    axes: dict[str, int | str | None] = field(compare=False)
    """For each name: a fixed extent, ``"_"`` for any, or None for the one that the call has."""
    others: str | None = field(compare=False)
    """``"..."`` or ``"*rest"``, if other axes are allowed."""

    def __repr__(self) -> str:
        return f'{self.kind}[Tensor, "{self.text}"]'

    def applies_to(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def check(self, value: Any, place: str, seen: Bindings) -> None:
        if not isinstance(value, Tensor):
            hint = "Use its .tensor." if hasattr(type(value), "tensor") else ""
            raise Mismatch(place, self, value, hint)
        shape = _extents(place, signature_of(place, value))
        reason = (
            self._wrong_names(shape)
            or self._wrong_extent(shape, place, seen)
            or self._wrong_others(shape, place, seen)
            or _wrong_dtype(self.kind, value.dtype)
        )
        if reason:
            raise Mismatch(place, self, value, reason)

    def _wrong_names(self, shape: dict[str, int]) -> str:
        missing = [name for name in self.axes if name not in shape]
        if missing:
            extra = minus(shape, self.axes)
            instead = f", and has {quoted(extra)}" if extra and not self.others else ""
            return f"It lacks {quoted(missing)}{instead}.{did_you_mean(extra, missing)}"
        if not self.others and len(shape) > len(self.axes):
            extra = minus(shape, self.axes)
            return f'It also has {quoted(extra)}. To allow other axes, add "...".'
        return ""

    def _wrong_extent(self, shape: dict[str, int], place: str, seen: Bindings) -> str:
        for name, wanted in self.axes.items():
            if wanted == _FREE:
                continue
            if wanted is not None and shape[name] != wanted:
                return f"{name!r} has the extent {shape[name]}, not {wanted}."
            if conflict := _conflict(name, shape[name], place, seen):
                return conflict
        return ""

    def _wrong_others(self, shape: dict[str, int], place: str, seen: Bindings) -> str:
        if self.others in (None, "..."):
            return ""
        others = {name: extent for name, extent in shape.items() if name not in self.axes}
        # With a space, which no name of an axis has.
        earlier, where = seen.setdefault(f"{self.others} ", (others, place))
        if others != earlier:
            return f"{self.others} is {Shape(others)} here, but {Shape(earlier)} in {where}."
        for name, extent in others.items():
            if conflict := _conflict(name, extent, place, seen):
                return conflict
        return ""


@lru_cache(CACHE_SIZE)
def _extents(place: str, signature: Signature) -> dict[str, int]:
    """A shape as a plain dict, which is quicker to read."""
    return dict(bind(place, signature))


def _conflict(name: str, extent: int, place: str, seen: Bindings) -> str:
    earlier, where = seen.setdefault(name, (extent, place))
    return "" if extent == earlier else f"{name!r} is {extent} here, but {earlier} in {where}."


@lru_cache(CACHE_SIZE)
def _wrong_dtype(kind: str, dtype: Any) -> str:
    if DTYPES[kind] is None or jnp.issubdtype(dtype, DTYPES[kind]):
        return ""
    return "Convert it with astype()."


def parse(kind: str, text: str) -> Pattern:
    def malformed(reason: str) -> AxisError:
        return AxisError(f'{kind}[Tensor, "{text}"] is malformed: {reason}')

    if "," in text:
        raise malformed("spaces separate the axes, not commas.")
    axes: dict[str, int | str | None] = {}
    others = None
    for word in text.split():
        name, equals, extent = word.partition("=")
        if word == "..." or (word.startswith("*") and word[1:].isidentifier()):
            if others:
                raise malformed(f"only one of {others!r} and {word!r} can take the other axes.")
            others = word
        elif not name or not (name[0].isalpha() or name[0] == "_") or set(name) & set("*()[]:"):
            raise malformed(f'{word!r} is none of "name", "name=8", "name=_", "..." and "*rest".')
        elif "..." in name:
            raise malformed('"..." needs a space on each side.')
        elif name in axes:
            raise malformed(f"it has {name!r} twice.")
        elif not equals:
            axes[name] = None
        elif extent == _FREE:
            axes[name] = _FREE
        elif extent.isdecimal():
            axes[name] = int(extent)
        else:
            raise malformed(f'the extent in {word!r} has to be a whole number, or "_" for any.')
    return Pattern(kind, " ".join(text.split()), axes, others)


class Annotation:
    """The base of ``Float`` and its like, whose subscript is an ``Annotated`` Tensor."""

    def __class_getitem__(cls, item: Any) -> Any:
        match item:
            case (type() as tensor, str() as text) if issubclass(tensor, Tensor):
                return Annotated[tensor, parse(cls.__name__, text)]
        raise TypeError(
            f"{cls.__name__} needs named_axis's Tensor and one string of axes, as in "
            f'{cls.__name__}[Tensor, "batch embed"], but got {item!r}.'
        )
