"""What profiles and ``nnx.tabulate`` show of a layer: its call, and not its helper methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

import jax

from named_axis.core.eager import is_eager

Method = TypeVar("Method", bound=Callable[..., Any])


def in_named_scope(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a ``__call__`` in a scope that has the name of the instance's class.

    An eager call opens none: it builds no program for the scope to label, and would be slower.
    Nor does ``super().__call__``, which is in the layer's scope already.
    """

    @functools.wraps(call)
    def scoped(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_eager() or type(self).__call__ is not scoped:
            return call(self, *args, **kwargs)
        with jax.named_scope(type(self).__name__):
            return call(self, *args, **kwargs)

    return scoped


class _Untabulated:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        functools.update_wrapper(self, method)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self._method, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(*args, **kwargs)


def untabulated(method: Method) -> Method:
    """Keep a public method out of ``nnx.tabulate``, which jits each plain function of a class.

    It would give the method a row for each call, and fail on a variable among the arguments.
    """
    return cast(Method, _Untabulated(method))
