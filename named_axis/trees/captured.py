"""Find the Flax state that a function closes over."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
from jax.tree_util import Partial

from named_axis.core.axes import CACHE_SIZE


def _is_flax(value: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Pytree | nnx.Variable)


def as_pytree(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f`` as a pytree, whose leaves are those of any module that it is or is bound to."""
    if _is_flax(f):
        return f
    if isinstance(f, MethodType) and _is_flax(f.__self__):
        return Partial(f.__func__, f.__self__)
    if type(f) is partial and any(map(_is_flax, _referents(f))):
        return Partial(operator.call, as_pytree(f.func), *f.args, **f.keywords)
    return Partial(f)


@lru_cache(CACHE_SIZE)
def _globals_in(code: CodeType) -> tuple[str, ...]:
    """The names of the globals that a code object reads, including in nested functions."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _globals_in(constant)
    return tuple(names)


def _referents(value: object) -> Iterator[Any]:
    """The objects that a callable references directly."""
    if isinstance(value, partial):
        yield from (*_referents(value.func), value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from value.__defaults__ or ()
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # An empty cell.
                yield cell.cell_contents
        package = str(value.__globals__.get("__name__")).partition(".")[0]
        if package not in ("named_axis", "jax", "flax"):
            yield from map(value.__globals__.get, _globals_in(value.__code__))


class Captured:
    """A snapshot of the arrays in the modules that a function closes over or reads as globals.

    They are constants of a compiled program, so it has to be compiled again when they change.
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        self._leaves: list[Any] = []
        self._structures: list[Any] = []
        seen = set(map(id, jax.tree.leaves(as_pytree(f), _is_flax)))
        pending: list[Any] = [f]
        while pending:
            for value in _referents(pending.pop()):
                if id(value) in seen:
                    continue
                seen.add(id(value))
                pending.append(value)
                if _is_flax(value):
                    leaves, structure = jax.tree.flatten(value)
                    self._leaves += leaves
                    self._structures.append(structure)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Captured) or self._structures != other._structures:
            return False
        return all(map(operator.is_, self._leaves, other._leaves))
