"""Running a layer's call in a ``jax.named_scope``, so that a profile shows the layer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from named_axis.core.eager import is_eager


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
