"""Making the weights of an eager ``Stack`` from the programs that serve a single layer.

A stack builds its layers under ``vmap``, where each new shape would compile. The batching rule of
a ``custom_vmap`` sees the concrete keys, and so can draw for one layer at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.custom_batching import custom_vmap
from jax.extend.core import find_top_trace

from named_axis.creation.blocks import is_default_generator

_trace: ContextVar[object] = ContextVar("trace", default=None)


@contextmanager
def making_layers() -> Iterator[None]:
    """Mark the current trace as a ``vmap`` over concrete keys, for which ``fits_on_host`` holds."""
    token = _trace.set(find_top_trace(()))
    try:
        yield
    finally:
        _trace.reset(token)


def _is_making_layers() -> bool:
    return find_top_trace(()) is _trace.get()


def same_for_all_layers() -> AbstractContextManager[Any]:
    """A context in which a stack computes eagerly. Nothing in it may read a tracer."""
    return jax.core.eval_context() if _is_making_layers() else nullcontext()


def is_mapped(key: jax.Array) -> bool:
    """Whether this is a key for each layer. Other generators draw differently under ``vmap``."""
    return _is_making_layers() and isinstance(key, jax.core.Tracer) and is_default_generator(key)


def for_each_layer(
    function: Callable[[jax.Array], Any], key: jax.Array, result: jax.ShapeDtypeStruct
) -> jax.Array:
    """``function(key)`` for a key that ``is_mapped``. The function may read no tracer."""

    def call(words: Any) -> Any:
        return function(as_keys(jax.device_put(words)))

    @custom_vmap
    def mapped(words: jax.Array) -> Any:
        return jax.pure_callback(call, result, words)  # Which is quicker to trace than a draw.

    @mapped.def_vmap
    def in_turn(size: int, is_batched: Sequence[bool], words: jax.Array) -> tuple[jax.Array, bool]:
        values = np.empty((size, *result.shape), result.dtype)
        for layer, row in enumerate(np.asarray(words)):
            values[layer] = call(row)
        return jax.device_put(values), True

    values: jax.Array = mapped(jax.random.key_data(key))
    return values


def as_keys(words: jax.Array) -> jax.Array:
    keys: jax.Array = jax.random.wrap_key_data(words, impl="threefry2x32")
    return keys
