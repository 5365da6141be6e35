"""Users' functions as cache keys and in pickles."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

Function: TypeAlias = Callable[..., Any]

_MOST_BYTES = 2**16
"""The largest array that a function may close over, and still be kept in a cache."""


def _path_of(function: Function) -> str | None:
    """``module:name``, if importing that gives this very function."""
    module = str(getattr(function, "__module__", None))
    name = str(getattr(function, "__name__", None))
    is_there = getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if is_there else None


def belongs_to_jax(function: Function) -> bool:
    """Whether this is one of JAX's own functions, which read nothing but their arguments."""
    return (_path_of(function) or "").startswith("jax.")


def to_state(function: Function) -> Function | str:
    """A function for ``__getstate__``: its path if it has one, as pickle does for a plain ``def``.

    Most of JAX's are objects that do not pickle, and whose copies equal nothing.
    """
    return _path_of(function) or function


def from_state(state: Function | str) -> Function:
    """The reverse of ``to_state``."""
    function: Function = pkgutil.resolve_name(state) if isinstance(state, str) else state
    return function


@dataclass(frozen=True)
class _Pinned:
    """A function that is equal to its earlier self only while it computes the same thing."""

    function: Function
    program: Hashable

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def pinned(function: Function, *examples: jax.ShapeDtypeStruct) -> Function | None:
    """``function`` as a cache key, which changes with whatever it reads beside its arguments.

    None if it reads what no cache should keep alive: a tracer, or a large array.
    """
    if belongs_to_jax(function):
        return function
    # JAX remembers the trace of a function that it has seen, so it gets a new one.
    traced = jax.make_jaxpr(lambda *args: function(*args))(*examples)
    for constant in traced.consts:
        if isinstance(constant, jax.core.Tracer) or constant.nbytes > _MOST_BYTES:
            return None
    constants = tuple(np.asarray(each).tobytes() for each in traced.consts)
    return _Pinned(function, (str(traced), constants))
